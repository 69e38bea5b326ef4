"""The square of a picture that cues and damage are drawn on, and the strokes that cues share."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.data.rows import Row, read_frame
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import cut_square

Pixels = NDArray[np.floating]  # (height, width, 3) RGB from 0 to 255, or a (height, width, 1) mask.

# At any intensity a cue has this share of its full strength, so that it always differs from its source.
STRENGTH_FLOOR = 0.3


class Scene(NamedTuple):
    """A picture or a square of one, and where the face lies in it."""

    pixels: NDArray[np.uint8]
    face: Box


def first_scene(row: Row) -> Scene:
    """Return a row's first frame, with its largest face."""
    picture, boxes = read_frame(row, 0)
    return Scene(picture, boxes[0])


def cut_scene(picture: NDArray[np.uint8], face: Box, region: Box, side: int) -> Scene:
    """Scale a square region to `side`. Past the picture it is mirrored: an edge would look like a sheet."""
    scale, (height, width) = side / region.width, picture.shape[:2]
    x, y = round((face.x - region.x) * scale), round((face.y - region.y) * scale)
    located = Box(x, y, max(1, round(face.width * scale)), max(1, round(face.height * scale)))
    if 0 <= region.x <= width - region.width and 0 <= region.y <= height - region.height:
        return Scene(cut_square(picture, region, side), located)
    shape = max(1, round(width * scale)), max(1, round(height * scale))
    scaled = np.asarray(Image.fromarray(picture).resize(shape, Image.Resampling.BICUBIC))
    shift = np.column_stack([np.eye(2), -np.rint(np.multiply(region[:2], scale))])
    pixels = cv2.warpAffine(scaled, shift, (side, side), borderMode=cv2.BORDER_REFLECT)
    return Scene(np.asarray(pixels, dtype=np.uint8), located)


def centred_region(box: Box, crop_width: float) -> Box:
    """Return the square around a face, whether or not the picture reaches that far."""
    side = max(1, round(crop_width * box.width))
    return Box(box.x + (box.width - side) // 2, box.y + (box.height - side) // 2, side, side)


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
