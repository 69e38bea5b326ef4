"""Where a face is."""

from typing import NamedTuple


class Box(NamedTuple):
    """A face's place in the upright picture, in pixels."""

    x: int
    y: int
    width: int
    height: int
