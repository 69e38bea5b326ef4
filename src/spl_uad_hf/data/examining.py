"""Open one file, and find its faces as prediction does."""

import json
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.data.rows import Search
from spl_uad_hf.media.boxes import Box, clamp_box, whole_picture
from spl_uad_hf.media.crops import crop_region
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.gate import Framing, Still, examine
from spl_uad_hf.media.pictures import describe_picture, read_picture
from spl_uad_hf.media.videos import read_frames
from spl_uad_hf.storage import atomic_file

VIDEO = "video"
CLAMPED = "clamped"
DISCARDED = "discarded"
KEPT_FACE_WIDTHS = 9  # Of a video's frame: the face, and four widths on each side.


class StoredFrame(TypedDict):
    """Where a frame's pixels are (None for the listed file itself), the scene in them, and its faces in that."""

    file: str | None
    scene: Box
    boxes: list[Box]


class Findings(TypedDict, total=False):
    """The columns of a row that come from its file's content."""

    face_found: bool
    box_listed: bool
    examination: str
    error: str
    box_repair: str | None
    format: str
    width: int
    height: int
    frames: list[StoredFrame]


def examine_file(file: Path, search: Search, finder: FaceFinder, frames_folder: Path) -> Findings:
    """Find a file's faces, and keep a video's frames in `frames_folder`. `search.box` is as listed."""
    header = None if is_video(file) else describe_picture(file)
    with_face, without = list[StoredFrame](), list[StoredFrame]()
    for number, picture in enumerate([read_picture(file)] if header else read_frames(file, search.num_frames)):
        box = clamp_box(search.box, picture) if search.box else None
        found = examine(Still(picture), Framing(box, search.cropped), finder)
        scene, pixels = found.scene, found.scene.cut(picture)
        listed = box and clamp_box(box.shifted(-scene.x, -scene.y), pixels)
        boxes = [face for face, _ in found.faces] or [listed or whole_picture(pixels)]
        frame = StoredFrame(file=None, scene=scene, boxes=boxes)
        if not header and (found.faces or not with_face):
            frame = _keep_frame(pixels, boxes, frames_folder / f"{number}.png")
        (with_face if found.faces else without).append(frame)
    is_moved = box and search.box and any(abs(kept - given) > 1 for kept, given in zip(box, search.box, strict=True))
    is_one_picture = header and header.num_pictures == 1
    return Findings(
        face_found=len(with_face) >= len(without),
        box_listed=bool(box),
        box_repair=CLAMPED if is_moved else None if box or search.box is None else DISCARDED,
        format=header.format if header else VIDEO,
        width=picture.shape[1],
        height=picture.shape[0],
        examination=json.dumps({"found": found} if is_one_picture else {"search": search._replace(box=box)}),
        frames=with_face or without,
    )


def _keep_frame(picture: NDArray[np.uint8], faces: list[Box], target: Path) -> StoredFrame:
    regions = faces + [crop_region(picture, face, KEPT_FACE_WIDTHS) for face in faces]
    left, top = min(region.x for region in regions), min(region.y for region in regions)
    right = max(region.x + region.width for region in regions)
    bottom = max(region.y + region.height for region in regions)
    with atomic_file(target) as partial:
        Image.fromarray(picture[top:bottom, left:right]).save(partial, "PNG", compress_level=1)
    scene = Box(0, 0, right - left, bottom - top)
    return StoredFrame(file=str(target), scene=scene, boxes=[face.shifted(-left, -top) for face in faces])
