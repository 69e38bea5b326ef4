"""From a row of `load_faces` to pixels."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.gate import Examination, Framing, Still, admit, examine_input
from spl_uad_hf.media.pictures import read_reduced
from spl_uad_hf.media.quality import QualityLimits, Reason

Row = Mapping[str, Any]

_finder = cache(FaceFinder)


class Search(NamedTuple):
    """How a file's faces are looked for. A video's row keeps this, since it is judged on more frames than are kept."""

    detector: str | None
    box: Sequence[float] | None
    cropped: bool
    num_frames: int


class Frame(NamedTuple):
    """A picture, or the part of a video's frame around its faces.

    Attributes:
        picture: Upright RGB pixels, without black bars. A large JPEG is as much reduced as for a verdict.
        boxes: Every face, largest first; or the one that a listed box picks. Where none was found, the listed box
            or else the whole picture.
    """

    picture: NDArray[np.uint8]
    boxes: list[Box]


def frame_count(row: Row) -> int:
    """Return 1 for a picture, the number of kept frames for a video, and 0 for an unreadable file."""
    return len(row["frames"])


def read_frame(row: Row, index: int) -> Frame:
    """Return one frame, without decoding a video. Raises `MediaError` for an unreadable file."""
    if row["error"]:
        raise MediaError(f"{row['path']!r}: {row['error']}")
    frame = row["frames"][index]
    still = _read(row, frame["file"] or row["file"])
    scene, *boxes = (still.from_input(Box(*box)) for box in [frame["scene"], *frame["boxes"]])
    return Frame(scene.cut(still.picture), boxes)


def refusal_of(row: Row, limits: QualityLimits) -> Reason | None:
    """Return why the gate refuses a readable row, as far as that shows without opening its file."""
    if found := json.loads(row["examination"]).get("found"):
        return admit(Examination.from_json(found), limits)[1]
    return None


def examined_stills(row: Row) -> Iterator[tuple[Still, Examination]]:
    """Yield the very pictures and faces that `predict` would judge. Raises `MediaError` for an unreadable file."""
    if row["error"]:
        raise MediaError(row["error"])
    stored = json.loads(row["examination"])
    if "found" in stored:
        yield _read(row, row["file"]), Examination.from_json(stored["found"])
        return
    search = Search(*stored["search"])
    yield from examine_input(
        row["file"], Framing(search.box, search.cropped), _finder(search.detector), search.num_frames
    )


def _read(row: Row, file: str) -> Still:
    factor = json.loads(row.get("examination") or "{}").get("reduction", 1)
    try:
        pixels, _, reduction = read_reduced(file, lambda _: [], factor)  # Hidden faces were looked for at loading.
    except MediaError as error:
        raise MediaError(f"{row['path']!r} has changed since it was loaded: {error}") from error
    return Still(pixels, reduction=reduction)
