"""Where a face is: as a finder sees it, and as a caller says."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError, SettingsError

BoxFormat = Literal["xywh", "xyxy"]

MAX_FACES = 16
"""The most faces that are judged in one picture."""

MIN_BOX_SIDE = 24
"""The shortest side of a usable box, in pixels."""


class Box(NamedTuple):
    """A face's place in the upright picture, in pixels."""

    x: int
    y: int
    width: int
    height: int

    def cut(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return picture[self.y : self.y + self.height, self.x : self.x + self.width]

    def shifted(self, across: int, down: int) -> Self:
        return self._replace(x=self.x + across, y=self.y + down)


class Detection(NamedTuple):
    """A face's centre and side, how sure its finder is, and how far it is turned clockwise, in degrees."""

    x: float
    y: float
    side: float
    score: float
    tilt: float = 0

    def overlaps(self, other: "Detection") -> bool:
        """Tell whether either holds the other's centre."""
        return max(abs(self.x - other.x), abs(self.y - other.y)) < max(self.side, other.side) / 2

    def is_same(self, other: "Detection") -> bool:
        """Tell whether both are one face. A small photo that is held before a face is another."""
        return self.overlaps(other) and 0.45 < self.side / other.side < 2.2

    def moved(self, scale: float, across: float = 0, down: float = 0) -> Self:
        """Return the face in a picture that is scaled, and then shifted."""
        return self._replace(x=self.x * scale + across, y=self.y * scale + down, side=self.side * scale)

    def box_in(self, picture: NDArray[np.uint8], widths: float = 1) -> Box:
        """Return the part of a square around the face that is inside the picture."""
        side = round(widths * self.side)
        return _inside(round(self.x - side / 2), round(self.y - side / 2), side, side, picture)


def distinct(faces: Iterable[Detection]) -> list[Detection]:
    """Keep the surest detection of each face."""
    kept: list[Detection] = []
    for face in sorted(faces, key=lambda face: -face.score):
        if not any(map(face.is_same, kept)):
            kept.append(face)
    return kept


def turn_about(
    centre: tuple[float, float], tilt: float, size: tuple[int, int], mirror: bool = False
) -> NDArray[np.float64]:
    """Return the affine matrix that levels a face of this tilt, and takes `centre` to the middle of `size`."""
    turn = np.array(cv2.getRotationMatrix2D(centre, tilt, 1), dtype=float)
    if mirror:
        turn[0] *= -1
    turn[:, 2] = np.array(size) / 2 - turn[:, :2] @ centre
    return turn


def whole_picture(picture: NDArray[np.uint8]) -> Box:
    """Return the box of a picture that is already a crop."""
    return Box(0, 0, picture.shape[1], picture.shape[0])


def outline(width: int, height: int) -> NDArray[np.uint8]:
    """Return a picture of this size that takes no memory, to hold a box against."""
    return np.broadcast_to(np.uint8(0), (height, width, 3))


def clamp_box(box: Sequence[float], picture: NDArray[np.uint8]) -> Box | None:
    """Return the part of a dataset's box that is inside the picture, or None where `check_box` would refuse it."""
    try:
        return check_box(box, picture)
    except MediaError:
        return None


def parse_box(text: str) -> list[float]:
    """Read a box as it is typed, such as "180,70,95,95"."""
    try:
        x, y, third, fourth = map(float, text.strip(" []()").split(","))
    except ValueError as error:
        raise MediaError("a box must be four numbers with commas between, such as 180,70,95,95") from error
    return [x, y, third, fourth]


def check_box_format(box_format: str) -> None:
    if box_format not in get_args(BoxFormat):
        raise SettingsError(f'box_format is {box_format!r}. Choose "xywh" or "xyxy".')


def check_box(box: Sequence[float], picture: NDArray[np.uint8], box_format: BoxFormat = "xywh") -> Box:
    """Return the part of a caller's box that is inside the picture.

    Raises:
        MediaError: The box is not four finite numbers, is tiny, or lies mostly outside.
    """
    check_box_format(box_format)
    form = "x1, y1, x2 and y2" if box_format == "xyxy" else "x, y, width and height"
    x, y, width, height = numbers = _four_numbers(box, form)
    if box_format == "xyxy":
        width, height = width - x, height - y
    inside, name = _inside(x, y, width, height, picture), f"the box ({', '.join(f'{each:g}' for each in numbers)})"
    if inside.width * inside.height < width * height / 2 and min(width, height) >= MIN_BOX_SIDE:
        raise MediaError(
            f"{name} lies mostly outside the {picture.shape[1]} x {picture.shape[0]} picture; "
            f"give {form} in pixels of the upright picture, or another box_format"
        )
    if min(inside.width, inside.height) < MIN_BOX_SIDE:
        raise MediaError(f"{name} is too small to judge; give {form} in pixels, at least {MIN_BOX_SIDE} a side")
    return inside


def _inside(x: float, y: float, width: float, height: float, picture: NDArray[np.uint8]) -> Box:
    rows, columns = picture.shape[:2]
    left, right = (round(min(max(edge, 0), columns)) for edge in (x, x + width))
    top, bottom = (round(min(max(edge, 0), rows)) for edge in (y, y + height))
    return Box(left, top, right - left, bottom - top)


def _four_numbers(box: Sequence[float], form: str) -> list[float]:
    try:
        if not isinstance(box, str | bytes | set) and len(box) == 4 and all(math.isfinite(value) for value in box):
            return [float(value) for value in box]
    except (TypeError, ValueError, OverflowError):
        pass
    raise MediaError(f"a box must be four finite numbers ({form}), not {box!r:.80}")
