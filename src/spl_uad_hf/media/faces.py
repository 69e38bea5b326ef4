"""Finding the faces in a picture, with YuNet where it can be had."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.media.boxes import Box, Detection, distinct
from spl_uad_hf.media.haar import Haar
from spl_uad_hf.media.scaling import Pyramid
from spl_uad_hf.media.yunet import FILE_NAME, REPOSITORY, YuNet, download_yunet

DETECTOR_VARIABLE = "SPL_UAD_FACE_DETECTOR"
FINDER_VERSION = 3
"""Rises whenever the same picture may get other boxes or measures. Caches depend on it."""

MIN_FACE_SHARE = 1 / 12
"""Faces are looked for down to this share of the picture's shorter side."""

MIN_FACE_PIXELS = 16
"""And down to this width."""

WORKING_SIDE = 720
"""A picture is searched with no more pixels than this on its shorter side."""

# The work grows with the ratio of a picture's sides. A longer strip is searched as if it were this wide.
_MAX_ASPECT = 8

logger = logging.getLogger(__name__)


class FaceFinder:
    """Finds every face in a picture, at any rotation. It can be pickled, and shared between threads.

    Args:
        detector: "yunet" (from the Hub), "haar", or the path of a YuNet .onnx file. By default, the value of
            `SPL_UAD_FACE_DETECTOR`, or else YuNet, or Haar where YuNet cannot be had.
        folder: An export, whose own copy of YuNet spares the download.

    Attributes:
        name: "yunet" or "haar".
        weights: The content of YuNet's file, or none for Haar.
        identity: What decides the boxes. Caches depend on it.
    """

    def __init__(self, detector: str | os.PathLike[str] | None = None, folder: Path | None = None) -> None:
        chosen = choose_detector(detector, folder)
        self.detector = _open(chosen) if chosen else _yunet_or_haar()
        self.name, self.weights = self.detector.name, self.detector.weights
        self.identity = (FINDER_VERSION, self.name, hashlib.sha256(self.weights).hexdigest())

    def find(self, picture: NDArray[np.uint8]) -> list[Box]:
        """Return the faces in an upright RGB picture, largest first. Boxes are square unless an edge cuts them."""
        return [face.box_in(picture) for face in self.detect(picture)]

    def detect(self, picture: NDArray[np.uint8]) -> list[Detection]:
        """Like `find`, with each face's tilt."""
        return self._at_working_size(picture, lambda small, _: self.detector.detect(small))

    def follow(self, picture: NDArray[np.uint8], places: Sequence[Detection]) -> list[Detection]:
        """Like `detect`, but look only for upright faces near these places. Those that are lost are left out."""

        def look(small: NDArray[np.uint8], scale: float) -> list[Detection]:
            return distinct(filter(None, (self.detector.follow(small, place.moved(scale)) for place in places)))

        return self._at_working_size(picture, look)

    def _at_working_size(
        self, picture: NDArray[np.uint8], search: Callable[[NDArray[np.uint8], float], list[Detection]]
    ) -> list[Detection]:
        rows, columns = picture.shape[:2]
        shorter, longer = sorted((rows, columns))
        breadth = max(shorter, longer / _MAX_ASPECT)
        if shorter < max(MIN_FACE_PIXELS, MIN_FACE_SHARE * breadth):
            return []
        scale = min(1, WORKING_SIDE / breadth)
        faces = (face.moved(1 / scale) for face in search(_shrink(picture, scale, breadth), scale))
        inside = (
            face for face in faces if 0 < face.x < columns and 0 < face.y < rows and face.side >= MIN_FACE_PIXELS
        )
        level = (face._replace(tilt=(face.tilt + 180) % 360 - 180) for face in inside)
        return sorted(level, key=lambda face: (-face.side, face))


def choose_detector(detector: str | os.PathLike[str] | None, folder: Path | None = None) -> str | None:
    """Return the name or the absolute path that `FaceFinder`'s arguments mean, or None for the default."""
    chosen = os.fspath(detector or os.environ.get(DETECTOR_VARIABLE, ""))
    if chosen in ("", "yunet") and folder and (folder / FILE_NAME).is_file():
        chosen = str(folder / FILE_NAME)
    path = Path(chosen).expanduser()
    return str(path.absolute()) if chosen not in ("haar", "yunet") and path.is_file() else chosen or None


def _shrink(pixels: NDArray[np.uint8], scale: float, breadth: float) -> NDArray[np.uint8]:
    """Scale a picture, and pad a thin strip out to `breadth`."""
    small = Pyramid(pixels).scaled(scale)
    below, beside = (max(0, int(breadth * scale) - side) for side in small.shape[:2])
    return (
        np.asarray(cv2.copyMakeBorder(small, 0, below, 0, beside, cv2.BORDER_REPLICATE)) if below or beside else small
    )


@cache
def _yunet_or_haar() -> YuNet | Haar:
    try:
        return _open("yunet")
    except ModelError as error:
        logger.warning("Finding faces with Haar, which misses more of them: %s", error)
        return Haar()


def _open(detector: str) -> YuNet | Haar:
    if detector == "haar":
        return Haar()
    try:
        path = download_yunet() if detector == "yunet" else Path(detector)
    except ModelError as error:
        raise ModelError(f"{error}. Put the path of a copy in {DETECTOR_VARIABLE}.") from error
    if not path.is_file():
        raise SettingsError(f"the face detector must be 'haar', 'yunet' or a YuNet .onnx file, not {detector!r}")
    weights = path.read_bytes()
    try:
        return YuNet(weights)
    except ImportError:
        raise
    except Exception as error:  # Protobuf's errors and ONNX Runtime's share no base.
        raise ModelError(f"{path} is not a YuNet model; download {FILE_NAME} from {REPOSITORY}") from error
