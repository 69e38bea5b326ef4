"""YuNet, a small neural face detector, run by ONNX Runtime.

It is made for upright faces, but answers faintly to a turned one. So four sweeps, a quarter turn apart, gather even
faint hints, and each hint gets a glance at eight tilts in tiny patches. What may be a face is then looked at closely
at a fixed size, which confirms it and gives its tilt, and a box that hardly depends on the rest of the picture.
"""

import cmath
import hashlib
import math
from collections.abc import Iterator
from functools import cache, lru_cache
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

_HINTED, _FAINT, _SURE = 0.06, 0.25, 0.9  # Scores in a sweep. A face that is upside down in it can reach 0.89.
_GLIMPSED = 0.25, 0.4  # At a glance: for the likeliest tilt, and for the next.
_PLAUSIBLE, _CONFIRMED, _CONFIRMED_IF_FAINT, _CLEAR, _CERTAIN = 0.6, 0.78, 0.84, 0.89, 0.9  # In a close look.
# The picture's shorter side, by the tilt that is looked for. With fewer sweeps, held photos go unseen.
_SWEEPS = {0: 256, 90: 160, 180: 160, 270: 160}
_LEVELLING = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
_MOST_ENLARGEMENT = 4 / 3
_LEAST_FAINT_SHARE = 1 / 20  # Of that side.
_SAME_OVERLAP = 0.3
_MAX_HINTS = 512  # Far more than clutter gives, or it could crowd out a turned face.
_HINTS_AT_ONCE = 4
_TILTS = range(0, 360, 45)  # YuNet is unsure of a small face that is turned by much over 20 degrees.
_GLANCE, _CLOSE_LOOK = _Patch(32, 26), _Patch(96, 60)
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
            if hint.score >= _SURE:
                faces.append(self._look(pyramid, hint))
        hints, tried = list(filter(is_open, hints)), list[Detection]()
        for hint, glimpses in zip(hints, self._glance(pyramid, hints), strict=True):
            place = glimpses[0] if glimpses else hint
            # Many hints lead to one face.
            if is_open(place) and not any(map(place.is_same, tried)):
                looks = self._confirm(pyramid, hint, glimpses)
                faces += looks
                tried += [face for face in looks if _ranked(face).score >= _CONFIRMED]
        faces = distinct(face for face in map(_ranked, faces) if face.score >= _CONFIRMED)
        # A tiny, unclear face beside a large one is a passer-by's profile, which no matcher could use.
        tiny = min(_TINY, max((face.side for face in faces), default=0) / 2)
        return [face for face in faces if face.side >= tiny or face.score + _TILT_COST * bool(face.tilt) >= _CLEAR]

    def follow(self, picture: NDArray[np.uint8], place: Detection) -> Detection | None:
        """Return the face that is at or near a place, if it is beyond doubt."""
        face = self._look(Pyramid(picture), place)
        return face if face.score >= _CONFIRMED_IF_FAINT else None

    def _sweep(self, pyramid: Pyramid, rows: int, columns: int) -> list[Detection]:
        """Return every place that is faintly like a face, the likeliest first."""
        hints, scaled = [], cache(pyramid.scaled)
        for tilt, side in _SWEEPS.items():
            scale, turn = min(_MOST_ENLARGEMENT, side / min(rows, columns)), cmath.rect(1, math.radians(tilt))
            turned = cv2.rotate(scaled(scale), _LEVELLING[tilt]) if tilt else scaled(scale)
            found = self._run(turned)
            found = found[found[:, 3] >= np.where(found[:, 2] < side * _LEAST_FAINT_SHARE, _FAINT, _HINTED)]
            squares = np.hstack([found[:, :2] - found[:, 2:3] / 2, found[:, [2, 2]]])
            kept = list(cv2.dnn.NMSBoxes(squares.tolist(), found[:, 3].tolist(), 0, _SAME_OVERLAP))
            for x, y, width, score in found[kept].tolist():
                offset = complex(x, y) - complex(*turned.shape[1::-1]) / 2
                centre = complex(columns, rows) / 2 + turn * offset / scale
                hints.append(Detection(centre.real, centre.imag, width / scale, score, tilt))
        return sorted(hints, key=lambda hint: -hint.score)[:_MAX_HINTS]

    def _glance(self, pyramid: Pyramid, hints: list[Detection]) -> Iterator[list[Detection]]:
        """Yield what shows at each hint at its likeliest tilts, if anything does. The likeliest comes first."""
        for start in range(0, len(hints), _HINTS_AT_ONCE):
            grid = [[Detection(*hint[:4], tilt) for tilt in _TILTS] for hint in hints[start : start + _HINTS_AT_ONCE]]
            for row in self._search(pyramid, grid, _GLANCE):
                likeliest = sorted(row, key=lambda face: -face.score)
                yield [face for face, least in zip(likeliest, _GLIMPSED, strict=False) if face.score >= least]

    def _confirm(self, pyramid: Pyramid, hint: Detection, glimpses: list[Detection]) -> list[Detection]:
        """Return the close looks at a hint. Where they leave doubt, they better the place for another try."""
        is_faint = hint.score < _FAINT
        places = {place.tilt: place for place in (glimpses if is_faint else [*glimpses, hint])}
        faces = [self._look(pyramid, place) for place in places.values()]
        best = max(faces, key=lambda face: face.score, default=None)
        if best and best.score >= _PLAUSIBLE and (best.score < _CERTAIN or best.tilt):
            tilts = {0, *(glimpse.tilt for glimpse in next(self._glance(pyramid, [best])))}
            if best.score < _CERTAIN and best.tilt:
                tilts |= {(best.tilt + turn) % 360 for turn in (-_TILTS.step, _TILTS.step)}
            faces += [self._look(pyramid, best._replace(tilt=tilt)) for tilt in sorted(tilts) if tilt or best.tilt]
        # After so many tries, an ear or a fold of cloth passes for a poor face.
        return [face for face in faces if not is_faint or _ranked(face).score >= _CONFIRMED_IF_FAINT]

    def _look(self, pyramid: Pyramid, place: Detection) -> Detection:
        """Look closely, at one patch alone, so that no neighbour moves the box."""
        return self._search(pyramid, [[place]], _CLOSE_LOOK)[0][0]

    def _search(self, pyramid: Pyramid, grid: list[list[Detection]], patch: _Patch) -> list[list[Detection]]:
        """Lay the places' patches out as one picture. Return each one's surest face, or the place with score 0."""
        found = self._run(cv2.vconcat([cv2.hconcat([_cut(pyramid, place, patch) for place in row]) for row in grid]))
        found = found[(found[:, 2] > patch.face / 2) & (found[:, 3] >= min(_GLIMPSED))]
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
        return np.hstack([corners + boxes[:, :2] * strides, sides, np.sqrt((classes * objects).clip(0))])


def _ranked(face: Detection) -> Detection:
    """A hard face scores much the same whichever way up it is, and is far likelier to be upright."""
    return face._replace(score=face.score - _TILT_COST * bool(face.tilt))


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
