"""A face detector made of Haar cascades.

Coarse sweeps propose places, most of which hold no face. Each place is then looked at closely, at several tilts
and by several cascades, and is a face only if enough windows agree.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.cascades import ALT, DEFAULT, PROFILE, Grey, Square, View, look, sweep

# A picture has few large windows and thousands of small ones, so a small face needs more evidence.
_LARGE_SHARE = 0.3
_VOTES_FOR_LARGE, _VOTES_FOR_SMALL, _VOTES_FOR_CERTAIN = 12, 24, 34
_PROFILE_VOTES = 10
_TILT_STEP = 12
# A close look's square, in sides of the box that a plain run of alt2 gives.
_LOOK_SCALE = 1.05


class _Pass(NamedTuple):
    """A sweep for faces between two sizes, in shorter sides of the picture."""

    view: View
    smallest: float
    largest: float = 1.3


# These run even when a face has been found: the second face may be the victim's photo.
_USUAL_PASSES = (
    _Pass(View(), 0.22),
    _Pass(View(), 0.078, 0.22),
    _Pass(View(tilt=22), 0.15),
    _Pass(View(tilt=-22), 0.15),
)
_FURTHER_PASSES = (
    _Pass(View(equalise=True), 0.1),
    _Pass(View(), 0.24),
    _Pass(View(ALT), 0.14),
    _Pass(View(ALT, equalise=True), 0.25),
    _Pass(View(DEFAULT), 0.18),
    _Pass(View(PROFILE), 0.2),
    _Pass(View(PROFILE, mirror=True), 0.2),
    _Pass(View(tilt=40), 0.2),
    _Pass(View(tilt=-40), 0.2),
)


def find_squares(picture: NDArray[np.uint8]) -> list[Square]:
    """Return the faces in an RGB picture, the surest first."""
    faces = _search(np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)), _USUAL_PASSES)
    if all(face.votes < _VOTES_FOR_SMALL for face in faces):
        # Skin is brightest in red, so eyes stand out there in a dark or shaded face.
        faces += _search(np.ascontiguousarray(picture[..., 0]), _FURTHER_PASSES)
    distinct: list[Square] = []
    for face in sorted(faces, key=lambda face: -face.votes):
        if not any(face.overlaps(other) for other in distinct):
            distinct.append(face)
    return [face._replace(side=face.side / _LOOK_SCALE) for face in distinct]


def _search(grey: Grey, passes: tuple[_Pass, ...]) -> list[Square]:
    rows, columns = grey.shape
    shorter = min(rows, columns)
    unexplained = grey.copy()
    faces: list[Square] = []
    certain: list[Square] = []
    for view, smallest, largest in passes:
        for place in sweep(unexplained, view, smallest * shorter, largest * shorter):
            if not (0 < place.x < columns and 0 < place.y < rows) or any(map(place.overlaps, certain)):
                continue
            if face := _confirm(grey, place, view):
                faces.append(face)
                if face.votes >= _VOTES_FOR_CERTAIN:
                    certain.append(face)
                    _blank(unexplained, face)
    return faces


def _blank(grey: Grey, face: Square) -> None:
    """Flatten a face, because cascades pass over flat areas at almost no cost."""
    reach = 0.42 * face.side
    grey[max(0, int(face.y - reach)) : int(face.y + reach), max(0, int(face.x - reach)) : int(face.x + reach)] = 128


def _confirm(grey: Grey, place: Square, proposer: View) -> Square | None:
    large = place.side >= _LARGE_SHARE * min(grey.shape)
    face = _frontal(grey, place, View(tilt=proposer.tilt), persist=large or place.votes > 1)
    if face.votes < _VOTES_FOR_SMALL and (large or face.votes >= _VOTES_FOR_LARGE):
        face = _surest(face, _frontal(grey, face, View(tilt=proposer.tilt, equalise=True), persist=large))
    if face.votes >= (_VOTES_FOR_LARGE if face.side >= _LARGE_SHARE * min(grey.shape) else _VOTES_FOR_SMALL):
        return face
    if large:
        face = _surest(*(look(grey, View(PROFILE, mirror=mirror), place) for mirror in (False, True)))
        if face.votes >= _PROFILE_VOTES:
            return face
    return None


def _frontal(grey: Grey, place: Square, view: View, persist: bool) -> Square:
    """Return alt2's square at its best tilt, with the votes of three cascades, or none unless two of them agree."""
    face = look(grey, view, place)
    if face.votes < 2 and not persist:
        return place._replace(votes=0)
    if face.votes < _VOTES_FOR_CERTAIN / 2:
        views = [view._replace(tilt=view.tilt + step) for step in (-_TILT_STEP, _TILT_STEP)]
        looks = [(face, view), *((look(grey, tilted, face), tilted) for tilted in views)]
        face, view = max(looks, key=lambda pair: pair[0].votes)
    if face.votes < 2 or not (second := look(grey, view._replace(cascade=ALT), face).votes):
        return place._replace(votes=0)
    votes = face.votes + second
    if votes < _VOTES_FOR_CERTAIN:
        # This cascade is the readiest to see a face in a coin or a clock, so it cannot outvote alt.
        votes += min(look(grey, view._replace(cascade=DEFAULT), face).votes, 2 * second)
    return face._replace(votes=votes)


def _surest(*squares: Square) -> Square:
    return max(squares, key=lambda square: square.votes)
