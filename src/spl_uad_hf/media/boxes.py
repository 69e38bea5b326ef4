"""Where a face is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError

MIN_BOX_SIDE = 24
"""The shortest side of a usable box, in pixels."""


class Box(NamedTuple):
    """A face's place in the upright picture, in pixels."""

    x: int
    y: int
    width: int
    height: int


def whole_picture(picture: NDArray[np.uint8]) -> Box:
    """Return the box of a picture that is already a crop."""
    return Box(0, 0, picture.shape[1], picture.shape[0])


def clamp_box(box: Sequence[float], picture: NDArray[np.uint8]) -> Box | None:
    """Return the part of a dataset's box that is inside the picture, or None where `check_box` would refuse it."""
    try:
        return check_box(box, picture)
    except MediaError:
        return None


def check_box(box: Sequence[float], picture: NDArray[np.uint8]) -> Box:
    """Return the part of a caller's (x, y, width, height) that is inside the picture.

    Raises:
        MediaError: The box is not four finite numbers, is tiny, or lies mostly outside.
    """
    x, y, width, height = _four_numbers(box)
    rows, columns = picture.shape[:2]
    left, right = (min(max(edge, 0), columns) for edge in (x, x + width))
    top, bottom = (min(max(edge, 0), rows) for edge in (y, y + height))
    inside = Box(round(left), round(top), round(right) - round(left), round(bottom) - round(top))
    name = f"the box ({x:g}, {y:g}, {width:g}, {height:g})"
    if (right - left) * (bottom - top) < width * height / 2 and min(width, height) > 0:
        raise MediaError(
            f"{name} lies mostly outside the {columns} x {rows} picture; "
            "give x, y, width and height in pixels of the upright picture"
        )
    if min(inside.width, inside.height) < MIN_BOX_SIDE:
        raise MediaError(
            f"{name} is too small to judge; give x, y, width and height in pixels, at least {MIN_BOX_SIDE} a side"
        )
    return inside


def _four_numbers(box: Sequence[float]) -> list[float]:
    try:
        if not isinstance(box, str | bytes | set) and len(box) == 4 and all(math.isfinite(value) for value in box):
            return [float(value) for value in box]
    except (TypeError, ValueError, OverflowError):
        pass
    raise MediaError(f"a box must be four finite numbers (x, y, width, height), not {box!r:.80}")
