"""From a row of `load_faces` to pixels."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.pictures import read_picture

Row = Mapping[str, Any]


class Frame(NamedTuple):
    """A picture, or the part of a video's frame around its faces.

    Attributes:
        picture: Upright RGB pixels.
        boxes: Every face, largest first; or the listed box alone; or the whole picture where no face was found.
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
    try:
        picture = read_picture(frame["file"] or row["file"])
    except MediaError as error:
        raise MediaError(f"{row['path']!r} has changed since it was loaded: {error}") from error
    return Frame(picture, [Box(*box) for box in frame["boxes"]])


def read_frames(row: Row) -> Iterator[Frame]:
    """Yield a row's frames one at a time. An unreadable file raises `MediaError`; it never just has no frames."""
    for index in range(max(frame_count(row), 1)):
        yield read_frame(row, index)
