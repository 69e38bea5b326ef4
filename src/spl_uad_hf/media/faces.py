"""Finding the faces in a picture."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.media import haar
from spl_uad_hf.media.boxes import MIN_BOX_SIDE, Box, clamp_box
from spl_uad_hf.media.yunet import YuNet, download_yunet

FINDER_VERSION = 1
"""Rises whenever the same picture may get other boxes. Caches of boxes depend on it."""

MIN_FACE_SHARE = 1 / 12
"""Faces are looked for down to this share of the picture's shorter side."""

MIN_FACE_PIXELS = MIN_BOX_SIDE
"""And down to this width."""

_WORKING_SIDE = 720
# The work grows with the ratio of a picture's sides. A longer strip is searched as if it were this wide.
_MAX_ASPECT = 8


class FaceFinder:
    """Finds every face in a picture. It can be pickled, and shared between threads.

    Args:
        detector: "haar", "yunet" (downloaded from the Hub), or the path of a YuNet .onnx file.
    """

    def __init__(self, detector: str = "haar") -> None:
        self.detector = detector
        self._yunet = None if detector == "haar" else YuNet(_yunet_file(detector))

    def __reduce__(self) -> tuple[type["FaceFinder"], tuple[str]]:
        return type(self), (self.detector,)

    def find(self, picture: NDArray[np.uint8]) -> list[Box]:
        """Return the faces in an upright RGB picture, largest first. Boxes are square unless an edge cuts them."""
        shorter, longer = sorted(picture.shape[:2])
        breadth = max(shorter, longer / _MAX_ASPECT)
        if shorter < max(MIN_FACE_PIXELS, MIN_FACE_SHARE * breadth):
            return []
        scale = min(1, _WORKING_SIDE / breadth)
        small = _shrink(picture, scale, breadth)
        squares = self._yunet.find_squares(small) if self._yunet else haar.find_squares(small)
        corners = (np.array([x - side / 2, y - side / 2, side, side]) / scale for x, y, side, _ in squares)
        boxes = (clamp_box(corner.round().tolist(), picture) for corner in corners)
        return sorted((box for box in boxes if box), key=lambda box: (-box.width * box.height, box))


def _shrink(pixels: NDArray[np.uint8], scale: float, breadth: float) -> NDArray[np.uint8]:
    """Scale a picture, and pad a thin strip out to `breadth`."""
    small = cv2.resize(pixels, None, None, scale, scale, cv2.INTER_AREA)
    below, beside = (max(0, int(breadth * scale) - side) for side in small.shape[:2])
    return np.asarray(cv2.copyMakeBorder(small, 0, below, 0, beside, cv2.BORDER_REPLICATE))


def _yunet_file(detector: str) -> Path:
    if detector == "yunet":
        return download_yunet()
    if not Path(detector).is_file():
        raise SettingsError(f"the face detector must be 'haar', 'yunet' or a YuNet .onnx file, not {detector!r}")
    return Path(detector)
