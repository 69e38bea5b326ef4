"""Whether a face is large, bright and sharp enough to judge."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Detection

Reason = Literal["none_found", "too_small", "too_dark", "blurred", "no_colour", "turned", "too_few_frames"]

_SIDE = 64  # Every face is measured at this size, so that a measure does not depend on the camera's resolution.


class Quality(NamedTuple):
    """What is measured of a face. Each is taken within the face, so that no background counts.

    Attributes:
        size: The side of its square, in pixels that are not copies of their neighbours.
        brightness: The level of its brightest parts, from 0 to 255. Unlike the mean, it hardly follows skin tone.
        sharpness: Its fine detail, as a share of its coarse detail, in the direction that has least.
        colour: How far it is from a picture in one tone, such as grey or sepia, in levels.
        warmth: How red it is, as a share of its level. Skin in swapped channels is below 0.
        tilt: How far it is turned from upright, in degrees.
    """

    size: float
    brightness: float
    sharpness: float
    colour: float
    warmth: float
    tilt: float


@dataclass(frozen=True)
class QualityLimits:
    """The poorest `Quality` that a model judges. Saved with it. The defaults were measured for the starter."""

    min_size: float = 64
    min_brightness: float = 70
    min_sharpness: float = 2.1
    min_colour: float = 0.8
    min_warmth: float = -0.03
    max_tilt: float = 45

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> Self:
        return cls(**(stored or {}))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def refusal(self, quality: Quality) -> Reason | None:
        """Return why a face cannot be judged, or None. A small or dark face is also soft, so those come first."""
        checks: dict[Reason, bool] = {
            "too_small": quality.size >= self.min_size,
            "too_dark": quality.brightness >= self.min_brightness,
            "turned": quality.tilt <= self.max_tilt,
            "no_colour": quality.colour >= self.min_colour and quality.warmth >= self.min_warmth,
            "blurred": quality.sharpness >= self.min_sharpness,
        }
        return next((reason for reason, passes in checks.items() if not passes), None)


def measure_quality(picture: NDArray[np.uint8], face: Detection) -> Quality:
    inner = face.box_in(picture, 0.7).cut(picture)
    how = cv2.INTER_AREA if min(inner.shape[:2]) > _SIDE else cv2.INTER_CUBIC
    pixels = cv2.resize(inner, (_SIDE, _SIDE), interpolation=how).astype(np.float32)
    smooth = np.asarray(cv2.GaussianBlur(pixels, (0, 0), 1), np.float32)
    planes = np.ascontiguousarray(smooth.transpose(2, 0, 1))  # NumPy is slow along an axis of three.
    channels, grey = planes.reshape(3, -1), planes.mean(0)
    red, green, blue = _quantile(channels, 0.5)
    measures = (
        face.side * _distinct_share(inner),
        _quantile(channels.max(0), 0.95),
        _sharpness(grey),
        _colour(channels, grey.ravel()),
        (red - min(blue, (green + blue) / 2)) / (red + blue + 1),  # Under blue light, skin is still redder than green.
        abs(face.tilt),
    )
    return Quality(*(round(float(measure), 4) for measure in measures))


def _distinct_share(face: NDArray[np.uint8]) -> float:
    """A tiny face that was enlarged by repeating its pixels has sharp edges, and no more detail than before."""
    shares = []
    for green in (face[..., 1], face[..., 1].T):
        steps = np.abs(np.diff(green[:: max(1, len(green) // _SIDE)].astype(np.float32))).mean(0, keepdims=True)
        # Compression blurs the copies, so a step counts by the largest one near it.
        shares.append(
            np.mean(steps >= 0.25 * cv2.dilate(steps, np.ones((1, 2 * (steps.size // 24) + 3)))) if steps.size else 1
        )
    # Stripes or a hard shadow make many small steps in one direction alone.
    return float(max(shares)) if max(shares) < 0.7 else 1.0


def _sharpness(grey: NDArray[np.floating]) -> float:
    """`grey` is smoothed already, or a camera's noise would pass for detail. Motion blurs one direction alone."""
    coarse = np.asarray(cv2.GaussianBlur(grey, (0, 0), 3), np.float32)

    def curvature(pixels: NDArray[np.floating], down: int, across: int) -> float:
        before, here, after = (
            pixels[2 + step * down : step * down - 2, 2 + step * across : step * across - 2] for step in (-1, 0, 1)
        )
        return float(cv2.meanStdDev(before + after - 2 * here)[1].item())

    directions = ((0, 1), (1, 0), (1, 1), (1, -1))
    return min(curvature(grey, *way) / (curvature(coarse, *way) + 1e-3) for way in directions)


def _colour(channels: NDArray[np.floating], grey: NDArray[np.floating]) -> float:
    """In a picture of one tone, each pixel's colour follows from its grey level."""
    level = (grey - grey.mean(dtype=float)) / (grey.std(dtype=float) + 1e-6)
    square = level * level
    powers = np.stack([np.ones_like(level), level, square, square * level, square * square])
    curves = np.linalg.lstsq(powers @ powers.T, powers @ channels.T)[0].T @ powers
    # One spot of colour is not enough, though it bends the curve.
    return float(min(_quantile(each.std(0), 0.7) for each in (channels - curves.astype(np.float32), channels)))


def _quantile(values: NDArray[np.floating], share: float) -> NDArray[np.floating]:
    """`np.quantile` along the last axis, which takes several times as long."""
    place, rest = divmod(share * (values.shape[-1] - 1), 1)
    ordered = np.sort(values)
    return (1 - rest) * ordered[..., int(place)] + rest * ordered[..., int(place) + 1]
