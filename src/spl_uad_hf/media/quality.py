"""Whether a face is large, bright and sharp enough to judge."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class QualityLimits:
    """The poorest face that a model judges. Saved with it. The defaults were measured for the starter.

    Attributes:
        min_size: The side of the face's square, in pixels.
        min_brightness: The level, from 0 to 255, of the face's brightest parts.
        min_sharpness: The face's fine detail, as a share of its coarser detail.
        min_colour: How far the face's pixels are from one tone, in levels.
        max_tilt: How far the face is turned from upright, in degrees.
    """

    min_size: float = 48
    min_brightness: float = 30
    min_sharpness: float = 0.1
    min_colour: float = 1
    max_tilt: float = 30

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> Self:
        return cls(**(stored or {}))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
