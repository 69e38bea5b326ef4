"""From a video to a few upright frames."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.media.containers import is_complete
from spl_uad_hf.media.opening import open_raw
from spl_uad_hf.media.signatures import SIGNATURE_BYTES, video_format

DEFAULT_FRAMES = 8

MAX_VIDEO_BYTES = 32 << 30
MAX_VIDEO_FRAMES = 216_000
MAX_FRAME_PIXELS = 36_000_000

# A seek decodes from the last key frame, which may be 250 frames back. Nearer frames are cheaper to read through.
_SEEK_BEYOND = 125
_DAMAGED = "the video is damaged or truncated; copy or save it again"

_opening = threading.Lock()


def read_frames(path: str | os.PathLike[str], count: int) -> Iterator[NDArray[np.uint8]]:
    """Yield up to `count` evenly spaced, upright RGB frames, one at a time: the middle of each equal part.

    Raises:
        MediaError: While iterating, for a video that is unreadable, truncated or past a limit.
    """
    if count < 1:
        raise SettingsError(f"the number of frames must be at least 1, not {count}")
    with _VideoFile(open_raw(path, MAX_VIDEO_BYTES)) as file:
        container = video_format(file.read(SIGNATURE_BYTES))
        if not container:
            raise MediaError("the file is not an MP4, MOV, AVI, WebM or MKV video")
        if not is_complete(file, container):
            raise MediaError("the video is truncated; copy or save it again")
        total, seek = _survey(file, count)
        with _capture(file) as capture:
            position, last_time = 0, None
            for index in _spaced(total, count):
                if seek:
                    capture.set(cv2.CAP_PROP_POS_FRAMES, index)
                    position = index
                if not all(capture.grab() for _ in range(position, index + 1)):
                    raise MediaError(_DAMAGED)
                position, time = index + 1, capture.get(cv2.CAP_PROP_POS_MSEC)
                # At a variable frame rate, two seeks can end on one frame.
                if not seek or time != last_time:
                    yield _retrieve(capture)
                last_time = time


class _VideoFile(io.BufferedReader):
    """A damaged index asks for impossible positions, and an exception inside OpenCV's callback ends the process."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1


def _spaced(total: int, count: int) -> list[int]:
    count = min(count, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def _survey(file: _VideoFile, count: int) -> tuple[int, bool]:
    """Return the number of frames, and whether to reach them by seeking."""
    with _capture(file, decode=False) as capture:
        declared, packets = capture.get(cv2.CAP_PROP_FRAME_COUNT), _count(capture)
    if packets > _SEEK_BEYOND * count and abs(declared - packets) <= packets / 100:
        with _capture(file) as capture:
            # A clip trimmed on a phone keeps packets that it never shows, and fails this trial.
            if capture.set(cv2.CAP_PROP_POS_FRAMES, packets - packets // 100) and capture.grab():
                return packets, True
    with _capture(file) as capture:
        frames = _count(capture)
        stopped_early = any(capture.grab() for _ in range(_SEEK_BEYOND))
    if not frames or stopped_early or (frames != declared and _ends_in_zeros(file)):
        raise MediaError(_DAMAGED)
    return frames, False


def _count(capture: cv2.VideoCapture) -> int:
    for frames in range(MAX_VIDEO_FRAMES + 1):
        if not capture.grab():
            return frames
    raise MediaError(f"the video has more than {MAX_VIDEO_FRAMES:,} frames; cut it shorter")


def _ends_in_zeros(file: _VideoFile) -> bool:
    """Tell whether this is a download that reserved its whole length and then stopped."""
    file.seek(-1024, os.SEEK_END)
    return not any(file.read(1024))


def _retrieve(capture: cv2.VideoCapture) -> NDArray[np.uint8]:
    decoded, frame = capture.retrieve()
    if not decoded:
        raise MediaError(_DAMAGED)
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


@contextmanager
def _capture(file: _VideoFile, decode: bool = True) -> Iterator[cv2.VideoCapture]:
    """Give FFmpeg the open file and never its name, in which it would find protocols and patterns."""
    file.seek(0)
    stream = cast("cv2.IStreamReader", file)
    with _opening:
        # FFmpeg's only switch, read at its first use. Its complaints become one MediaError.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [] if decode else [cv2.CAP_PROP_FORMAT, -1])
        finally:
            cv2.utils.logging.setLogLevel(level)
    try:
        if not capture.isOpened():
            raise MediaError("the video is damaged or truncated, or has no picture track that can be decoded")
        width, height = (int(capture.get(side)) for side in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        if width * height > MAX_FRAME_PIXELS:
            raise MediaError(
                f"the video is {width} x {height}, and the limit is {MAX_FRAME_PIXELS // 10**6} megapixels; "
                "scale it down"
            )
        yield capture
    finally:
        capture.release()
