"""Pictures at smaller scales."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Box

MAX_REDUCTION = 8


class Reduction(NamedTuple):
    """How a large JPEG was decoded: `factor` times smaller than its full, upright `width` and `height`."""

    factor: int
    width: int
    height: int

    def enlarge(self, box: Box) -> Box:
        """Return a box of the decoded picture in pixels of the full one."""
        x, y, width, height = (self.factor * each for each in box)
        return Box(x, y, min(width, self.width - x), min(height, self.height - y))

    def reduce(self, box: Box) -> Box:
        """The reverse of `enlarge`."""
        return Box(*(-(-each // self.factor) for each in box))


class Pyramid:
    """A picture and its halvings, each made when first needed. OpenCV averages areas quickly only when it halves."""

    def __init__(self, picture: NDArray[np.uint8]) -> None:
        self._levels = [picture]

    def level(self, scale: float) -> tuple[NDArray[np.uint8], float]:
        """Return the smallest halving that has this scale or more, and its own scale."""
        number = 0
        while scale <= 0.5 ** (number + 1) and min(self._levels[number].shape[:2]) > 1:
            number += 1
            if number == len(self._levels):
                self._levels.append(np.asarray(cv2.resize(self._levels[-1], None, None, 0.5, 0.5, cv2.INTER_AREA)))
        return self._levels[number], 0.5**number

    def scaled(self, scale: float) -> NDArray[np.uint8]:
        level, its_scale = self.level(scale)
        rest = scale / its_scale
        return level if rest == 1 else np.asarray(cv2.resize(level, None, None, rest, rest, cv2.INTER_LINEAR))
