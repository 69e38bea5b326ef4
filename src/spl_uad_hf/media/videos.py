"""From a video to a few upright frames."""

import os
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError

DEFAULT_FRAMES = 8


def read_frames(path: str | os.PathLike[str], count: int) -> Iterator[NDArray[np.uint8]]:
    """Yield up to `count` evenly spaced, upright RGB frames."""
    capture = cv2.VideoCapture(os.fspath(path), cv2.CAP_FFMPEG)
    total = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    if not capture.isOpened() or total < 1:
        raise MediaError("cannot read the video")
    wanted = {(2 * step + 1) * total // (2 * count) for step in range(count)}
    for index in range(total):
        if not capture.grab():
            raise MediaError("the video is truncated")
        if index in wanted:
            yield np.ascontiguousarray(capture.retrieve()[1][..., ::-1], dtype=np.uint8)
