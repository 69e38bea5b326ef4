"""YuNet, a small neural face detector, run by ONNX Runtime.

It is made for upright faces, but answers faintly to a turned one. So one sweep gathers even the faintest hints, and
each gets a glance at eight tilts, in a tiny patch. What may be a face is then looked at closely at a fixed size, which
confirms it and gives its tilt, and a box that hardly depends on the rest of the picture.
"""

import cmath
import hashlib
import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError
from spl_uad_hf.media.boxes import Detection, distinct
from spl_uad_hf.media.scaling import Pyramid
from spl_uad_hf.media.sessions import open_with_free_sizes

REPOSITORY = "opencv/face_detection_yunet"
FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"


class _Patch(NamedTuple):
    """A square that is cut around a place: its side and the face's, in pixels."""

    side: int
    face: int


_SECONDS_TO_ANSWER = 2
_STRIDES, _CELL = (8, 16, 32), 32
_OUTPUTS = [f"{head}_{stride}" for head in ("cls", "obj", "bbox") for stride in _STRIDES]

_HINTED, _FAINT, _UPRIGHT = 0.02, 0.25, 0.9  # Scores in the sweep. A face that is upside down can reach 0.89.
_GLIMPSED, _GLIMPSED_AGAIN = 0.25, 0.4  # At a glance.
_PLAUSIBLE, _CONFIRMED, _CONFIRMED_IF_FAINT, _CLEAR, _CERTAIN = 0.5, 0.78, 0.87, 0.89, 0.9  # In a close look.
_SWEEP_SIDE, _MOST_ENLARGEMENT = 256, 4 / 3
_SAME_OVERLAP = 0.3
_MAX_HINTS, _HINTS_AT_ONCE = 128, 4
_TILTS = range(0, 360, 45)  # YuNet is unsure of a small face that is turned by much over 20 degrees.
_MOST_TILTS = 2
_FIRST_GLANCE, _SECOND_GLANCE, _CLOSE_LOOK = _Patch(24, 21), _Patch(32, 28), _Patch(96, 60)
_TILT_COST = 0.03
_TINY = 64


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
    """One network for all threads."""

    name = "yunet"

    def __init__(self, weights: bytes) -> None:
        self.weights, self._session = weights, open_with_free_sizes(weights)
        # Another network's file loads as well, and fails only when it runs.
        self._run(np.zeros((_CELL, _CELL, 3), np.uint8))

    def __reduce__(self) -> tuple[type["YuNet"], tuple[bytes]]:
        return type(self), (self.weights,)

    def detect(self, picture: NDArray[np.uint8]) -> list[Detection]:
        """Return the faces in an RGB picture, the surest first."""
        pyramid, faces = Pyramid(picture), list[Detection]()

        def is_open(place: Detection) -> bool:
            return not any(face.score >= _CERTAIN and face.is_same(place) for face in faces)

        hints = self._sweep(pyramid, *picture.shape[:2])
        for hint in filter(is_open, hints):
            if hint.score >= _UPRIGHT:
                faces.append(self._look(pyramid, hint))
        hints = list(filter(is_open, hints))
        for hint, (glimpse, *_) in zip(hints, self._glance(pyramid, hints, _FIRST_GLANCE), strict=True):
            if is_open(hint) and max(hint.score, glimpse.score) >= _GLIMPSED:
                faces += self._confirm(pyramid, hint, glimpse)
        # A hard face scores much the same whichever way up it is, and is far likelier to be upright.
        ranked = (face._replace(score=face.score - _TILT_COST * bool(face.tilt)) for face in faces)
        faces = distinct(face for face in ranked if face.score >= _CONFIRMED)
        # A tiny, unclear face beside a large one is a passer-by's profile, which no matcher could use.
        tiny = min(_TINY, max((face.side for face in faces), default=0) / 2)
        return [face for face in faces if face.side >= tiny or face.score + _TILT_COST * bool(face.tilt) >= _CLEAR]

    def _sweep(self, pyramid: Pyramid, rows: int, columns: int) -> list[Detection]:
        """Return every place that is faintly like a face, the likeliest first."""
        scale = min(_MOST_ENLARGEMENT, _SWEEP_SIDE / min(rows, columns))
        found = self._run(pyramid.scaled(scale))
        found = found[found[:, 3] >= _HINTED]
        squares = np.hstack([found[:, :2] - found[:, 2:3] / 2, found[:, [2, 2]]])
        kept = cv2.dnn.NMSBoxes(squares.tolist(), found[:, 3].tolist(), 0, _SAME_OVERLAP)[:_MAX_HINTS]
        return [Detection(*found[index].tolist()).moved(1 / scale) for index in kept]

    def _glance(self, pyramid: Pyramid, hints: list[Detection], patch: _Patch) -> Iterator[list[Detection]]:
        """Yield what shows at each hint at every tilt, the likeliest first."""
        for start in range(0, len(hints), _HINTS_AT_ONCE):
            grid = [[Detection(*hint[:4], tilt) for tilt in _TILTS] for hint in hints[start : start + _HINTS_AT_ONCE]]
            yield from (sorted(row, key=lambda face: -face.score) for row in self._search(pyramid, grid, patch))

    def _confirm(self, pyramid: Pyramid, hint: Detection, glimpse: Detection) -> list[Detection]:
        """Return the close looks at a glimpse. Each step betters the place and the tilt, or drops a faint hint."""
        is_faint = hint.score < _FAINT
        (glimpses,) = self._glance(pyramid, [glimpse], _SECOND_GLANCE)
        places = {each.tilt: each for each in glimpses[:_MOST_TILTS] if each.score >= _GLIMPSED_AGAIN}
        faces = [self._look(pyramid, place) for place in (places if is_faint else places | {0: hint}).values()]
        best = max(faces, key=lambda face: face.score, default=None)
        if best and _PLAUSIBLE <= best.score < _CERTAIN:
            nearby = {0, *((best.tilt + turn) % 360 for turn in (-_TILTS.step, 0, _TILTS.step))}
            faces += [self._look(pyramid, best._replace(tilt=tilt)) for tilt in sorted(nearby) if tilt or best.tilt]
        # After so many tries, an ear or a fold of cloth passes for a poor face.
        return [] if is_faint and all(face.score < _CONFIRMED_IF_FAINT for face in faces) else faces

    def _look(self, pyramid: Pyramid, place: Detection) -> Detection:
        """Look closely, at one patch alone, so that no neighbour moves the box."""
        return self._search(pyramid, [[place]], _CLOSE_LOOK)[0][0]

    def _search(self, pyramid: Pyramid, grid: list[list[Detection]], patch: _Patch) -> list[list[Detection]]:
        """Lay the places' patches out as one picture, and return each one's surest face, or a score of 0."""
        found = self._run(cv2.vconcat([cv2.hconcat([_cut(pyramid, place, patch) for place in row]) for row in grid]))
        found = found[(found[:, 2] > patch.face / 2) & (found[:, 3] >= _HINTED)]
        faces = [[Detection(place.x, place.y, place.side, 0, place.tilt) for place in row] for row in grid]
        for x, y, side, score in found.tolist():
            row, column = int(y // patch.side), int(x // patch.side)
            offset = complex(x % patch.side - patch.side / 2, y % patch.side - patch.side / 2)
            is_inside = 0 <= row < len(grid) and 0 <= column < len(grid[0]) and abs(offset) < patch.face / 2
            if is_inside and score > faces[row][column].score:
                place = grid[row][column]
                step = _step(place, patch)
                centre = complex(place.x, place.y) + step * offset
                faces[row][column] = Detection(centre.real, centre.imag, abs(step) * side, score, place.tilt)
        return faces

    def _run(self, picture: Any) -> NDArray[np.float32]:
        """Return each anchor's x, y, side and score. The square has the area of YuNet's tall box."""
        rows, columns = (side + -side % _CELL for side in picture.shape[:2])
        planes = np.zeros((1, 3, rows, columns), np.float32)
        planes[0, ::-1, : len(picture), : picture.shape[1]] = cv2.split(picture)  # It takes BGR.
        outputs = self._session.run(_OUTPUTS, {"input": planes})
        classes, objects, boxes = (np.hstack(outputs[start : start + len(_STRIDES)])[0] for start in (0, 3, 6))
        corners, strides = _anchors(rows, columns)
        sides = np.exp((boxes[:, 2:3] + boxes[:, 3:]) / 2) * strides
        return np.hstack([corners + boxes[:, :2] * strides, sides, np.sqrt(classes * objects)])


def _step(place: Detection, patch: _Patch) -> complex:
    """Return how far, and which way, a step to the right in a place's patch goes in the picture."""
    return cmath.rect(place.side / patch.face, math.radians(place.tilt))


def _cut(pyramid: Pyramid, place: Detection, patch: _Patch) -> NDArray[np.uint8]:
    """Return the patch around a place, turned so that a face of its tilt is level."""
    level, scale = pyramid.level(patch.face / place.side)
    step = _step(place, patch) * scale
    # OpenCV counts from the middle of a pixel, and a box from its corner.
    first = complex(place.x, place.y) * scale - (step * (patch.side - 1) + 1) * (0.5 + 0.5j)
    back = np.array([[step.real, -step.imag, first.real], [step.imag, step.real, first.imag]])
    return np.asarray(cv2.warpAffine(level, back, (patch.side,) * 2, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))


@lru_cache(16)
def _anchors(rows: int, columns: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return each anchor's x and y, and its stride, in the order of the outputs."""
    grids = [np.mgrid[:rows:stride, :columns:stride][::-1].reshape(2, -1).T for stride in _STRIDES]
    strides = np.repeat(_STRIDES, [len(grid) for grid in grids])[:, None]
    return np.vstack(grids).astype(np.float32), strides.astype(np.float32)
