"""YuNet, a small neural face detector that OpenCV can run."""

import math
import threading
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError
from spl_uad_hf.media.cascades import Square

REPOSITORY = "opencv/face_detection_yunet"
FILE_NAME = "face_detection_yunet_2023mar.onnx"

_MIN_SCORE = 0.8
# YuNet was trained on faces of up to about 300 pixels.
_SHORTER_SIDE = 320


def download_yunet() -> Path:
    """Return the weights in the Hub's cache, downloading them the first time."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, FILE_NAME))
    except Exception as error:  # The Hub's errors and its HTTP client's share no base.
        raise ModelError(
            f"cannot download {FILE_NAME} from {REPOSITORY} ({type(error).__name__}); "
            "give the path of a copy as the face detector, or use 'haar'"
        ) from error


class YuNet:
    """One network, which threads take turns to use."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        try:
            self._network = cv2.FaceDetectorYN.create(str(path), "", (_SHORTER_SIDE, _SHORTER_SIDE), _MIN_SCORE)
            # Another network's file loads as well, and fails only when it runs.
            self.find_squares(np.zeros((_SHORTER_SIDE, _SHORTER_SIDE, 3), np.uint8))
        except cv2.error as error:
            raise ModelError(f"{path} is not a YuNet model; download {FILE_NAME} from {REPOSITORY}") from error

    def find_squares(self, picture: NDArray[np.uint8]) -> list[Square]:
        """Return the faces in an RGB picture. Each is the square of the area of YuNet's tall box, like Haar's."""
        scale = _SHORTER_SIDE / min(picture.shape[:2])
        bgr = cv2.cvtColor(cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
        with self._lock:
            self._network.setInputSize((bgr.shape[1], bgr.shape[0]))
            _, rows = self._network.detect(bgr)
        boxes = [] if rows is None else (rows[:, :4] / scale).tolist()
        return [Square(x + width / 2, y + height / 2, math.sqrt(width * height), 1) for x, y, width, height in boxes]
