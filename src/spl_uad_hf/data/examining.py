"""Open one file, and find its faces as prediction does."""

from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.data.listing import ListedBox
from spl_uad_hf.media.boxes import Box, clamp_box, whole_picture
from spl_uad_hf.media.crops import crop_region
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.pictures import describe_picture, read_picture
from spl_uad_hf.media.videos import read_frames
from spl_uad_hf.storage import atomic_file

VIDEO = "video"
CLAMPED = "clamped"
DISCARDED = "discarded"
KEPT_FACE_WIDTHS = 9  # Of a video's frame: the face, and four widths on each side.


class StoredFrame(TypedDict):
    """Where a frame's pixels are (None for the listed file itself), and its faces in those pixels."""

    file: str | None
    boxes: list[Box]


class Findings(TypedDict, total=False):
    """The columns of a row that come from its file's content."""

    face_found: bool
    error: str
    box_repair: str | None
    format: str
    width: int
    height: int
    frames: list[StoredFrame]


def examine(
    file: Path, box: ListedBox | None, finder: FaceFinder | None, num_frames: int, frames_folder: Path
) -> Findings:
    """Find a file's faces, and keep a video's frames in `frames_folder`. With no finder, the file is a crop."""
    if is_video(file):
        return _examine_video(file, box, finder, num_frames, frames_folder)
    picture = read_picture(file)
    faces, repair = _locate_faces(picture, box, finder)
    return Findings(
        face_found=bool(faces),
        box_repair=repair,
        format=describe_picture(file)[0],
        width=picture.shape[1],
        height=picture.shape[0],
        frames=[StoredFrame(file=None, boxes=faces or [whole_picture(picture)])],
    )


def _examine_video(
    file: Path, box: ListedBox | None, finder: FaceFinder | None, num_frames: int, folder: Path
) -> Findings:
    frames, sampled = [], 0
    for picture in read_frames(file, num_frames):
        faces, repair = _locate_faces(picture, box, finder)
        if faces:
            frames.append(_keep_frame(picture, faces, folder / f"{sampled}.png"))
        sampled += 1
    return Findings(
        face_found=2 * len(frames) >= sampled,  # Prediction's rule for `no_face`.
        box_repair=repair,
        format=VIDEO,
        width=picture.shape[1],
        height=picture.shape[0],
        frames=frames or _keep_whole_frames(file, num_frames, folder),
    )


def _locate_faces(
    picture: NDArray[np.uint8], box: ListedBox | None, finder: FaceFinder | None
) -> tuple[list[Box], str | None]:
    """Return the faces, and what had to be done about the listed box."""
    if box and (inside := clamp_box(box, picture)):
        moved = any(abs(kept - listed) > 1 for kept, listed in zip(inside, box, strict=True))
        return [inside], CLAMPED if moved else None
    return finder.find(picture) if finder else [whole_picture(picture)], None if box is None else DISCARDED


def _keep_whole_frames(file: Path, num_frames: int, folder: Path) -> list[StoredFrame]:
    return [
        _keep_frame(picture, [whole_picture(picture)], folder / f"{index}.png")
        for index, picture in enumerate(read_frames(file, num_frames))
    ]


def _keep_frame(picture: NDArray[np.uint8], faces: list[Box], target: Path) -> StoredFrame:
    regions = faces + [crop_region(picture, face, KEPT_FACE_WIDTHS) for face in faces]
    left, top = min(region.x for region in regions), min(region.y for region in regions)
    right = max(region.x + region.width for region in regions)
    bottom = max(region.y + region.height for region in regions)
    with atomic_file(target) as partial:
        Image.fromarray(picture[top:bottom, left:right]).save(partial, "PNG", compress_level=1)
    return StoredFrame(file=str(target), boxes=[face._replace(x=face.x - left, y=face.y - top) for face in faces])
