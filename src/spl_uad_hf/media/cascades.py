"""OpenCV's Haar cascades, run over a whole picture or over one place in it."""

import math
import threading
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from cv2.data import haarcascades
from numpy.typing import NDArray

Grey = NDArray[np.uint8]

ALT2, ALT, DEFAULT, PROFILE = "frontalface_alt2", "frontalface_alt", "frontalface_default", "profileface"

_WINDOW = 20
_PATCH_FACE, _PATCH_SIDE = 40, 72

# A cascade keeps scratch buffers, so threads cannot share one.
_loaded = threading.local()


class Square(NamedTuple):
    """A face's centre and side, and the number of windows that agree on it."""

    x: float
    y: float
    side: float
    votes: int

    def overlaps(self, other: "Square") -> bool:
        """Tell whether either holds the other's centre."""
        return max(abs(self.x - other.x), abs(self.y - other.y)) < max(self.side, other.side) / 2


class View(NamedTuple):
    """A cascade, and how the picture is turned (in degrees), lit and mirrored for it."""

    cascade: str = ALT2
    tilt: float = 0
    equalise: bool = False
    mirror: bool = False


def sweep(grey: Grey, view: View, smallest: float, largest: float) -> list[Square]:
    """Search the whole picture coarsely for faces between two sizes, in pixels. The best come first."""
    scale = _WINDOW / smallest
    small = _resize(grey, scale)
    if view.equalise:
        small = np.asarray(cv2.createCLAHE(3.0, (4, 4)).apply(small))
    rows, columns = small.shape
    cos, sin = math.cos(math.radians(view.tilt)), abs(math.sin(math.radians(view.tilt)))
    # The margin lets a window hang over the edge, as it does around the face in a tight crop.
    margin = 0 if view.tilt else 0.25 * min(rows, columns, largest * scale)
    size = (round(columns * cos + rows * sin + margin), round(rows * cos + columns * sin + margin))
    squares = _scan(small, view, (columns / 2, rows / 2), size, 1.2, (_WINDOW, round(largest * scale)))
    return [Square(x / scale, y / scale, side / scale, votes) for x, y, side, votes in squares]


def look(grey: Grey, view: View, place: Square) -> Square:
    """Search one place finely, at a fixed size, so that votes compare between faces and pictures."""
    reach = 1.3 * place.side
    left, top = max(0, int(place.x - reach)), max(0, int(place.y - reach))
    scale = _PATCH_FACE / place.side
    region = _resize(grey[top : int(place.y + reach) + 1, left : int(place.x + reach) + 1], scale)
    centre = ((place.x - left) * scale, (place.y - top) * scale)
    if view.equalise:
        region = _equalise_for_face(region, centre)
    squares = _scan(region, view, centre, (_PATCH_SIDE, _PATCH_SIDE), 1.1, (28, 56))
    found = (Square(left + x / scale, top + y / scale, side / scale, votes) for x, y, side, votes in squares)
    rows, columns = grey.shape
    return next((face for face in found if 0 < face.x < columns and 0 < face.y < rows), place._replace(votes=0))


def _resize(grey: Grey, scale: float) -> Grey:
    return np.asarray(cv2.resize(grey, None, None, scale, scale, cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR))


def _equalise_for_face(region: Grey, centre: tuple[float, float]) -> Grey:
    """Spend the grey levels on the face alone: a bright background leaves a dark face very few."""
    face = cv2.getRectSubPix(region, (_PATCH_FACE * 3 // 4,) * 2, centre)
    levels = np.bincount(face.ravel(), minlength=256).cumsum() * 255 // face.size
    return np.asarray(levels[region], dtype=np.uint8)


def _scan(
    grey: Grey, view: View, centre: tuple[float, float], size: tuple[int, int], step: float, sides: tuple[int, int]
) -> list[Square]:
    """Run a cascade on the `size` pixels around `centre`. The squares are in the coordinates of `grey`."""
    turn = np.array(cv2.getRotationMatrix2D(centre, view.tilt, 1), dtype=float)
    if view.mirror:
        turn[0] *= -1
    turn[:, 2] = np.array(size) / 2 - turn[:, :2] @ centre
    turned = cv2.warpAffine(grey, turn, size, borderMode=cv2.BORDER_REPLICATE)
    windows = _cascade(view.cascade).detectMultiScale(
        turned, step, minNeighbors=0, minSize=(sides[0],) * 2, maxSize=(sides[1],) * 2
    )
    if not len(windows):
        return []
    # OpenCV's threads return windows in any order.
    left, top, side, _ = np.array(sorted(windows.tolist()), dtype=float).T
    x, y = cv2.invertAffineTransform(turn) @ np.stack([left + side / 2, top + side / 2, np.ones_like(side)])
    return _group(np.stack([x, y, side], axis=1))


def _group(windows: NDArray[np.float64]) -> list[Square]:
    """Average the (x, y, side) rows that agree, the largest group first."""
    sides = windows[:, 2]
    near = np.abs(windows[:, None] - windows).max(axis=2) <= 0.3 * np.minimum(sides[:, None], sides)
    # OpenCV tries small windows at every second pixel only. Unweighted, squares would come out an eighth too large.
    weights = np.where(sides < 2 * _WINDOW, 4, 1)
    squares = []
    while near.any():
        members = near[near.sum(axis=1).argmax()].copy()
        x, y, side = np.average(windows[members], axis=0, weights=weights[members]).tolist()
        squares.append(Square(x, y, side, int(members.sum())))
        near[members] = near[:, members] = False
    return squares


def _cascade(name: str) -> Any:
    if not hasattr(_loaded, name):
        setattr(_loaded, name, cv2.CascadeClassifier(str(Path(haarcascades, f"haarcascade_{name}.xml"))))
    return getattr(_loaded, name)
