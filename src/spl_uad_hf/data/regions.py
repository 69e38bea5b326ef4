"""Pictures with several labelled faces, and boxes that are drawn around a whole phone or sheet."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.data.layouts.base import has_video_suffix
from spl_uad_hf.data.listing import Entry, Region
from spl_uad_hf.media.boxes import Box, Detection, clamp_box
from spl_uad_hf.media.faces import FaceFinder


def separate_faces(entries: list[Entry]) -> list[Entry]:
    """Number the boxes of one file, as "a.jpg#1" and "a.jpg#2", and let each know the others.

    Where a picture's labels differ, a box that picks no face must not fall back on the face of another.
    """
    by_path = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.box is not None or entry.region:
            by_path[entry.path].append(index)
    entries = entries.copy()
    for path, indices in by_path.items():
        sharing = [entries[index] for index in indices]
        boxes = tuple(dict.fromkeys(entry.region.own if entry.region else entry.box or () for entry in sharing))
        if len(boxes) == 1:
            continue
        is_mixed = len({entry.label for entry in sharing}) > 1 and not has_video_suffix(path)
        for index, entry in zip(indices, sharing, strict=True):
            number = boxes.index(entry.region.own if entry.region else entry.box or ())
            region = Region(boxes, number, in_fractions=bool(entry.region)) if entry.region or is_mixed else None
            file = entry.file or path.replace("\\", "/")
            entries[index] = entry._replace(path=f"{path}#{number + 1}", file=file, region=region)
    return entries


def face_in(region: Region, picture: NDArray[np.uint8], finder: FaceFinder) -> Box | None:
    """Return our own box for the face that a region means, or None. No face is given to two regions."""
    scale = np.tile(picture.shape[1::-1], 2) if region.in_fractions else 1
    boxes = [clamp_box((np.array(box) * scale).tolist(), picture) if box else None for box in region.boxes]
    if not (own := boxes[region.number]):
        return None
    faces = finder.detect(picture)
    if not (face := _assign(boxes, faces, picture).get(region.number)):
        # A face on a distant phone shows only from nearer.
        nearer = [face.moved(1, own.x, own.y) for face in finder.detect(own.cut(picture))]
        faces = faces + [face for face in nearer if not any(map(face.is_same, faces))]
        face = _assign(boxes, faces, picture).get(region.number)
    return clamp_box(face.box_in(picture), picture) if face else None


def _assign(boxes: Sequence[Box | None], faces: list[Detection], picture: NDArray[np.uint8]) -> dict[int, Detection]:
    from scipy.optimize import linear_sum_assignment  # Slow to import, and most data has no regions.

    fits = np.array([[_fit(box, face.box_in(picture)) if box else 0 for face in faces] for box in boxes])
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return {int(number): faces[index] for number, index in pairs if fits[number, index]}


def _fit(box: Box, face: Box) -> float:
    """Return their intersection over their union, or 0 where the face's centre is outside the box."""
    x, y = face.x + face.width / 2, face.y + face.height / 2
    if not (box.x <= x <= box.x + box.width and box.y <= y <= box.y + box.height):
        return 0
    width = min(box.x + box.width, face.x + face.width) - max(box.x, face.x)
    height = min(box.y + box.height, face.y + face.height) - max(box.y, face.y)
    return width * height / (box.width * box.height + face.width * face.height - width * height)
