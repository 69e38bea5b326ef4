"""A face that a cue is being drawn on, and the strokes that cues share."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.training.scenes import Scene

Pixels = NDArray[np.floating]  # (height, width, 3) RGB from 0 to 255, or a (height, width, 1) mask.

# At any intensity a cue has this share of its full strength, so that it always differs from its source.
STRENGTH_FLOOR = 0.3


@dataclass(frozen=True)
class Canvas:
    """A live crop, where its face is, the source of every random choice, and someone else's picture to borrow from."""

    pixels: Pixels
    face: Box
    intensity: float
    rng: np.random.Generator
    donor: Scene

    @property
    def side(self) -> int:
        return len(self.pixels)

    def strength(self) -> float:
        """Draw how strong one effect is, between the floor and 1."""
        return STRENGTH_FLOOR + (1 - STRENGTH_FLOOR) * self.intensity * self.rng.random()

    def signed_strength(self) -> float:
        return self.strength() * (1 if self.chance(0.5) else -1)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def on_face(self, across: float, down: float) -> tuple[float, float]:
        """Return the point at these shares of the face's width and height."""
        return self.face.x + across * self.face.width, self.face.y + down * self.face.height

    def smooth_noise(self, cells: int) -> Pixels:
        """Draw a (side, side, 1) field of unit variance, with about `cells` bumps across."""
        coarse = self.rng.standard_normal((cells, cells), dtype=np.float32)
        return resize(coarse, self.side, cv2.INTER_CUBIC)[..., None]

    def wave(self, period: float, angle: float) -> Pixels:
        """Draw a (side, side, 1) plane wave from -1 to 1."""
        down, across = np.ogrid[: self.side, : self.side]
        phase = (across * np.cos(angle) + down * np.sin(angle)) / period + self.rng.random()
        return np.sin(2 * np.pi * phase.astype(np.float32))[..., None]

    def tinted(self, pixels: Pixels, amount: float) -> Pixels:
        """Shift brightness, and each colour by less."""
        gains = 1 + amount * (self.signed_strength() + 0.4 * self.rng.uniform(-1, 1, 3))
        return pixels * gains.astype(np.float32)


def resize(pixels: Pixels, side: int, interpolation: int) -> Pixels:
    return np.asarray(cv2.resize(pixels, (side, side), interpolation=interpolation), dtype=np.float32)


def blur(pixels: Pixels, sigma: float) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), dtype=np.float32).reshape(pixels.shape)


def resample(pixels: Pixels, scale: float) -> Pixels:
    """Lose the detail that a picture of `scale` times the size would lack."""
    small = resize(pixels, max(4, round(len(pixels) * scale)), cv2.INTER_AREA)
    return resize(small, len(pixels), cv2.INTER_CUBIC)


def mix(under: Pixels, over: Pixels, share: Pixels | float) -> Pixels:
    return under + (over - under) * share


def to_bytes(pixels: Pixels) -> NDArray[np.uint8]:
    return np.clip(np.rint(pixels), 0, 255).astype(np.uint8)
