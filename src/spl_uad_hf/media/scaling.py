"""Quick scaling, for looking at a picture. OpenCV averages areas quickly only when it halves."""

import cv2
import numpy as np
from numpy.typing import NDArray


class Pyramid:
    """A picture and its halvings, each made when it is first needed."""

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
