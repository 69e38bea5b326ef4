"""The face finder that needs no download, made of OpenCV's Haar cascades.

Coarse sweeps propose candidates, most of which hold no face. Each is then looked at closely, at several tilts
and by several cascades, and is a face only if enough windows agree.
"""

import math
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError
from spl_uad_hf.media.boxes import MAX_FACES, Detection, distinct, turn_about

Grey = NDArray[np.uint8]

ALT2, ALT, DEFAULT, PROFILE = "frontalface_alt2", "frontalface_alt", "frontalface_default", "profileface"

_WINDOW = 20
_PATCH_FACE, _PATCH_SIDE = 40, 72
# A picture has few large windows and thousands of small ones, so a small face needs more evidence.
_LARGE_SHARE = 0.3
_VOTES_FOR_LARGE, _VOTES_FOR_SMALL, _VOTES_FOR_CERTAIN = 12, 24, 34
_PROFILE_VOTES = 10
_TILT_STEP = 12
_TURNED = 45
# A close look's square, in sides of the box that a plain run of alt2 gives.
_LOOK_SCALE = 1.05


class Probe(NamedTuple):
    """A cascade, and how the picture is turned (in degrees), lit and mirrored for it."""

    cascade: str = ALT2
    tilt: float = 0
    equalise: bool = False
    mirror: bool = False


class _Pass(NamedTuple):
    """A sweep for faces between two sizes, in shorter sides of the picture."""

    probe: Probe
    smallest: float
    largest: float = 1.3


# These run even when a face has been found: the second face may be the victim's photo.
_USUAL_PASSES = (
    _Pass(Probe(), 0.22),
    _Pass(Probe(), 0.078, 0.22),
    _Pass(Probe(tilt=22), 0.15),
    _Pass(Probe(tilt=-22), 0.15),
)
_FURTHER_PASSES = (
    _Pass(Probe(equalise=True), 0.1),
    _Pass(Probe(), 0.24),
    _Pass(Probe(ALT), 0.14),
    _Pass(Probe(ALT, equalise=True), 0.25),
    _Pass(Probe(DEFAULT), 0.18),
    _Pass(Probe(PROFILE), 0.2),
    _Pass(Probe(PROFILE, mirror=True), 0.2),
    _Pass(Probe(tilt=40), 0.2),
    _Pass(Probe(tilt=-40), 0.2),
)
_TURNED_PASSES = tuple(_Pass(Probe(tilt=tilt), 0.14, 0.9) for tilt in range(_TURNED, 316, 30))

# A cascade keeps scratch buffers, so threads cannot share one.
_loaded = threading.local()


class Haar:
    """It misses more faces than YuNet, and takes longer."""

    name, weights = "haar", b""

    def __init__(self) -> None:
        if not hasattr(cv2, "CascadeClassifier"):
            raise ModelError(
                "This build of OpenCV has no Haar cascades. Another package has replaced opencv-contrib-python-"
                "headless: install that again, or give the path of YuNet's .onnx file as the face detector."
            )

    def detect(self, picture: NDArray[np.uint8]) -> list[Detection]:
        """Return the faces in an RGB picture, the surest first."""
        grey = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), np.uint8)
        faces = _search(grey, _USUAL_PASSES + _TURNED_PASSES)
        if all(face.score < _VOTES_FOR_SMALL for face in faces):
            # Skin is brightest in red, so eyes stand out there in a dark or shaded face.
            faces += _search(np.ascontiguousarray(picture[..., 0]), _FURTHER_PASSES)
        return [face._replace(side=face.side / _LOOK_SCALE) for face in distinct(faces)]

    def follow(self, picture: NDArray[np.uint8], place: Detection) -> Detection | None:
        """Return the face that is at or near a place, if it is beyond doubt."""
        grey = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), np.uint8)
        face = _frontal(grey, place._replace(side=place.side * _LOOK_SCALE), Probe(), persist=False)
        return face._replace(side=face.side / _LOOK_SCALE) if face.score >= _VOTES_FOR_SMALL else None


def _search(grey: Grey, passes: tuple[_Pass, ...]) -> list[Detection]:
    rows, columns = grey.shape
    shorter = min(rows, columns)
    unexplained = grey.copy()
    scaled = cache(partial(_resize, unexplained))  # The turned passes share one.
    faces: list[Detection] = []
    certain: list[Detection] = []
    for probe, smallest, largest in passes:
        for candidate in _sweep(scaled, probe, smallest * shorter, largest * shorter):
            if not (0 < candidate.x < columns and 0 < candidate.y < rows) or any(map(candidate.overlaps, certain)):
                continue
            if face := _confirm(grey, candidate, probe):
                faces.append(face)
                if face.score >= _VOTES_FOR_CERTAIN:
                    certain.append(face)
                    _blank(unexplained, face)
                    scaled.cache_clear()
            if len(certain) > MAX_FACES:
                return faces  # Such a picture is refused, so the rest would be wasted.
    return faces


def _blank(grey: Grey, face: Detection) -> None:
    """Flatten a face, because cascades pass over flat areas at almost no cost."""
    reach = 0.42 * face.side
    grey[max(0, int(face.y - reach)) : int(face.y + reach), max(0, int(face.x - reach)) : int(face.x + reach)] = 128


def _confirm(grey: Grey, candidate: Detection, proposer: Probe) -> Detection | None:
    large = candidate.side >= _LARGE_SHARE * min(grey.shape)
    if proposer.tilt >= _TURNED:
        # Round the whole circle there is far more to mistake for a face.
        face = _frontal(grey, candidate, proposer, persist=candidate.score > 1)
        return face if face.score >= _VOTES_FOR_SMALL else None
    face = _frontal(grey, candidate, Probe(tilt=proposer.tilt), persist=large or candidate.score > 1)
    if face.score < _VOTES_FOR_SMALL and (large or face.score >= _VOTES_FOR_LARGE):
        face = _surest(face, _frontal(grey, face, Probe(tilt=proposer.tilt, equalise=True), persist=large))
    if face.score >= (_VOTES_FOR_LARGE if face.side >= _LARGE_SHARE * min(grey.shape) else _VOTES_FOR_SMALL):
        return face
    if large:
        face = _surest(*(_look(grey, Probe(PROFILE, mirror=mirror), candidate) for mirror in (False, True)))
        if face.score >= _PROFILE_VOTES:
            return face
    return None


def _frontal(grey: Grey, candidate: Detection, probe: Probe, persist: bool) -> Detection:
    """Return alt2's square at its best tilt, with the votes of three cascades, or none unless two of them agree."""
    face = _look(grey, probe, candidate)
    if face.score < 2 and not persist:
        return candidate._replace(score=0)
    if face.score < _VOTES_FOR_CERTAIN / 2:
        probes = [probe._replace(tilt=probe.tilt + step) for step in (-_TILT_STEP, _TILT_STEP)]
        looks = [(face, probe), *((_look(grey, tilted, face), tilted) for tilted in probes)]
        face, probe = max(looks, key=lambda pair: pair[0].score)
    if face.score < 2 or not (second := _look(grey, probe._replace(cascade=ALT), face).score):
        return candidate._replace(score=0)
    votes = face.score + second
    if votes < _VOTES_FOR_CERTAIN:
        # This cascade is the readiest to see a face in a coin or a clock, so it cannot outvote alt.
        votes += min(_look(grey, probe._replace(cascade=DEFAULT), face).score, 2 * second)
    return face._replace(score=votes)


def _surest(*squares: Detection) -> Detection:
    return max(squares, key=lambda square: square.score)


def _sweep(scaled: Callable[[float], Grey], probe: Probe, smallest: float, largest: float) -> list[Detection]:
    """Search the whole picture coarsely for faces between two sizes, in pixels. The best come first."""
    scale = _WINDOW / smallest
    small = scaled(scale)
    if probe.equalise:
        small = np.asarray(cv2.createCLAHE(3.0, (4, 4)).apply(small))
    rows, columns = small.shape
    cos, sin = abs(math.cos(math.radians(probe.tilt))), abs(math.sin(math.radians(probe.tilt)))
    # The margin lets a window hang over the edge, as it does around the face in a tight crop.
    margin = 0 if probe.tilt else 0.25 * min(rows, columns, largest * scale)
    size = (round(columns * cos + rows * sin + margin), round(rows * cos + columns * sin + margin))
    squares = _scan(small, probe, (columns / 2, rows / 2), size, 1.2, (_WINDOW, round(largest * scale)))
    return [square.moved(1 / scale) for square in squares]


def _look(grey: Grey, probe: Probe, candidate: Detection) -> Detection:
    """Search one candidate finely, at a fixed size, so that votes compare between faces and pictures."""
    reach = 1.3 * candidate.side
    left, top = max(0, int(candidate.x - reach)), max(0, int(candidate.y - reach))
    scale = _PATCH_FACE / candidate.side
    region = _resize(grey[top : int(candidate.y + reach) + 1, left : int(candidate.x + reach) + 1], scale)
    centre = ((candidate.x - left) * scale, (candidate.y - top) * scale)
    if probe.equalise:
        region = _equalise_for_face(region, centre)
    squares = _scan(region, probe, centre, (_PATCH_SIDE, _PATCH_SIDE), 1.1, (28, 56))
    found = (square.moved(1 / scale, left, top) for square in squares)
    rows, columns = grey.shape
    return next((face for face in found if 0 < face.x < columns and 0 < face.y < rows), candidate._replace(score=0))


def _resize(grey: Grey, scale: float) -> Grey:
    return np.asarray(cv2.resize(grey, None, None, scale, scale, cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR))


def _equalise_for_face(region: Grey, centre: tuple[float, float]) -> Grey:
    """Spend the grey levels on the face alone: a bright background leaves a dark face very few."""
    face = cv2.getRectSubPix(region, (_PATCH_FACE * 3 // 4,) * 2, centre)
    levels = np.bincount(face.ravel(), minlength=256).cumsum() * 255 // face.size
    return np.asarray(levels[region], dtype=np.uint8)


def _scan(
    grey: Grey, probe: Probe, centre: tuple[float, float], size: tuple[int, int], step: float, sides: tuple[int, int]
) -> list[Detection]:
    """Run a cascade on the `size` pixels around `centre`. The squares are in the coordinates of `grey`."""
    turn = turn_about(centre, probe.tilt, size, probe.mirror)
    turned = cv2.warpAffine(grey, turn, size, borderMode=cv2.BORDER_REPLICATE)
    windows = _cascade(probe.cascade).detectMultiScale(
        turned, step, minNeighbors=0, minSize=(sides[0],) * 2, maxSize=(sides[1],) * 2
    )
    if not len(windows):
        return []
    # OpenCV's threads return windows in any order.
    left, top, side, _ = np.array(sorted(windows.tolist()), dtype=float).T
    x, y = cv2.invertAffineTransform(turn) @ np.stack([left + side / 2, top + side / 2, np.ones_like(side)])
    return [square._replace(tilt=probe.tilt) for square in _group(np.stack([x, y, side], axis=1))]


def _group(windows: NDArray[np.float64]) -> list[Detection]:
    """Average the (x, y, side) rows that agree, the largest group first."""
    sides = windows[:, 2]
    near = np.abs(windows[:, None] - windows).max(axis=2) <= 0.3 * np.minimum(sides[:, None], sides)
    # OpenCV tries small windows at every second pixel only. Unweighted, squares would come out an eighth too large.
    weights = np.where(sides < 2 * _WINDOW, 4, 1)
    squares = []
    while near.any():
        members = near[near.sum(axis=1).argmax()].copy()
        x, y, side = np.average(windows[members], axis=0, weights=weights[members]).tolist()
        squares.append(Detection(x, y, side, int(members.sum())))
        near[members] = near[:, members] = False
    return squares


def _cascade(name: str) -> Any:
    if not hasattr(_loaded, name):
        # As text, since OpenCV on Windows cannot open a path with other letters than ASCII's.
        text = Path(cv2.__file__).with_name("data").joinpath(f"haarcascade_{name}.xml").read_text(encoding="utf-8")
        storage, cascade = (
            cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY),
            cv2.CascadeClassifier(),
        )
        cascade.read(storage.getFirstTopLevelNode())
        setattr(_loaded, name, cascade)
    return getattr(_loaded, name)
