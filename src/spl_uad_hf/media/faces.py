"""Finding the faces in a picture."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Box, clamp_box

FINDER_VERSION = 0


class FaceFinder:
    """Finds every face in a picture."""

    def __init__(self, detector: str = "haar") -> None:
        self.detector = detector

    def find(self, picture: NDArray[np.uint8]) -> list[Box]:
        """Return the faces, largest first."""
        cascade = cv2.CascadeClassifier(str(Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")))
        scale = 320 / max(picture.shape[:2])
        grey = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None, None, scale, scale, cv2.INTER_AREA)
        found = cascade.detectMultiScale(np.pad(grey, 24, mode="edge"), 1.1, 4, minSize=(32, 32))
        boxes = [clamp_box([(x - 24) / scale, (y - 24) / scale, w / scale, h / scale], picture) for x, y, w, h in found]
        return sorted((box for box in boxes if box), key=lambda box: (-box.width * box.height, box))
