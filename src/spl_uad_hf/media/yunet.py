"""YuNet, a small neural face detector that OpenCV runs.

Eight sweeps, 45 degrees apart, propose faces. Each is then looked at closely at a fixed size, which confirms it and
gives its tilt, and a box that hardly depends on the rest of the picture.
"""

import hashlib
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError
from spl_uad_hf.media.boxes import Detection, distinct, turn_about

REPOSITORY = "opencv/face_detection_yunet"
FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"

_SECONDS_TO_ANSWER = 2
_PROPOSED, _CONFIRMED, _CLEAR, _CERTAIN = 0.25, 0.78, 0.89, 0.9
_SWEEP_SIDE, _MOST_ENLARGEMENT = 256, 4 / 3
_TILTS = range(0, 360, 45)  # YuNet overlooks a small face that is turned by much over 20 degrees.
_PATCH_FACE, _PATCH_SIDE = 60, 96
_TILT_COST = 0.03
_TINY = 64
_MAX_CANDIDATES = 128


def download_yunet() -> Path:
    """Return the makers' file in the Hub's cache. If it is not there, the Hub gets one quick try."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(REPOSITORY, FILE_NAME)
    if isinstance(cached, str) and _is_pinned(Path(cached)):
        return Path(cached)
    try:
        # The download itself would go on retrying where there is no network.
        hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, FILE_NAME), timeout=_SECONDS_TO_ANSWER)
        path = Path(hub.hf_hub_download(REPOSITORY, FILE_NAME, force_download=isinstance(cached, str)))
    except Exception as error:  # The Hub's errors and its HTTP client's share no base.
        raise ModelError(f"cannot download {FILE_NAME} from {REPOSITORY} ({type(error).__name__})") from error
    if not _is_pinned(path):
        raise ModelError(f"{FILE_NAME} from {REPOSITORY} is not the file that this release was tested with")
    return path


def _is_pinned(path: Path) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == SHA256


class YuNet:
    """A network for each thread. It is given the file's bytes, since OpenCV on Windows cannot open every path."""

    name = "yunet"

    def __init__(self, weights: bytes) -> None:
        self.weights, self._local = weights, threading.local()
        # Another network's file loads as well, and fails only when it runs.
        self._run(np.zeros((_PATCH_SIDE, _PATCH_SIDE, 3), np.uint8))

    def __reduce__(self) -> tuple[type["YuNet"], tuple[bytes]]:
        return type(self), (self.weights,)

    def detect(self, picture: NDArray[np.uint8]) -> list[Detection]:
        """Return the faces in an RGB picture, the surest first."""
        scale = min(_MOST_ENLARGEMENT, _SWEEP_SIDE / min(picture.shape[:2]))
        small = _resize(picture, scale)
        candidates = [face.moved(1 / scale) for tilt in _TILTS for face in self._sweep(small, tilt)]
        faces: list[Detection] = []
        for candidate in sorted(candidates, key=lambda face: -face.score)[:_MAX_CANDIDATES]:
            if not any(face.score >= _CERTAIN and face.is_same(candidate) for face in faces):
                faces.append(self._look(picture, candidate))
        # A hard face scores much the same whichever way up it is, and is far likelier to be upright.
        ranked = (face._replace(score=face.score - _TILT_COST * bool(face.tilt)) for face in faces)
        faces = distinct(face for face in ranked if face.score >= _CONFIRMED)
        # A tiny, unclear face beside a large one is a passer-by's profile, which no matcher could use.
        tiny = min(_TINY, max((face.side for face in faces), default=0) / 2)
        return [face for face in faces if face.side >= tiny or face.score + _TILT_COST * bool(face.tilt) >= _CLEAR]

    def _sweep(self, picture: NDArray[np.uint8], tilt: int) -> Iterator[Detection]:
        rows, columns = picture.shape[:2]
        cos, sin = abs(math.cos(math.radians(tilt))), abs(math.sin(math.radians(tilt)))
        size = round(columns * cos + rows * sin), round(rows * cos + columns * sin)
        return self._run_turned(picture, (columns / 2, rows / 2), tilt, size)

    def _look(self, picture: NDArray[np.uint8], candidate: Detection) -> Detection:
        region, scale = candidate.box_in(picture, 2.5), _PATCH_FACE / max(candidate.side, 1)
        if min(region.width, region.height) * scale < _PATCH_FACE / 2:
            return candidate._replace(score=0)
        around = _resize(region.cut(picture), scale)
        centre = (candidate.x - region.x) * scale, (candidate.y - region.y) * scale
        for face in self._run_turned(around, centre, candidate.tilt, (_PATCH_SIDE, _PATCH_SIDE)):
            if math.dist(face[:2], centre) < _PATCH_FACE / 2 < face.side:
                return face.moved(1 / scale, region.x, region.y)
        return candidate._replace(score=0)

    def _run_turned(
        self, picture: NDArray[np.uint8], centre: tuple[float, float], tilt: float, size: tuple[int, int]
    ) -> Iterator[Detection]:
        """Search the `size` pixels around `centre` for faces with this tilt."""
        turn = turn_about(centre, tilt, size)
        back = cv2.invertAffineTransform(turn)
        for face in self._run(cv2.warpAffine(picture, turn, size)):
            x, y = (back @ np.array([face.x, face.y, 1])).tolist()
            yield face._replace(x=x, y=y, tilt=tilt)

    def _run(self, picture: Any) -> list[Detection]:
        """Each face is the square of the area of YuNet's tall box. Its landmarks stay level in a turned face."""
        if not hasattr(self._local, "network"):
            level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # It warns of its own defaults.
            try:
                weights, no_config = np.frombuffer(self.weights, np.uint8), np.zeros(0, np.uint8)
                self._local.network = cv2.FaceDetectorYN.create("onnx", weights, no_config, (32, 32), _PROPOSED)
            finally:
                cv2.utils.logging.setLogLevel(level)
        self._local.network.setInputSize(picture.shape[1::-1])
        _, rows = self._local.network.detect(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        found = [] if rows is None else rows.tolist()
        return [Detection(x + w / 2, y + h / 2, math.sqrt(w * h), score) for x, y, w, h, *_, score in found]


def _resize(picture: NDArray[np.uint8], scale: float) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR))
