"""An attempt's frames, from a burst of pictures or from one clip: their limits, and the way to the gate."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.errors import LimitError, MediaError, SettingsError
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import SIGNATURE_BYTES, is_video, picture_format
from spl_uad_hf.media.following import Follower
from spl_uad_hf.media.gate import Examination, Framing, Still, examine_pictures
from spl_uad_hf.media.pictures import (
    Find,
    PictureSource,
    as_many,
    describe_picture,
    find_by_default,
    read_pictures,
    undecoded,
)
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.media.tracks import VideoFile
from spl_uad_hf.media.videos import (
    MAX_CLIP_SECONDS,
    MAX_FRAME_PIXELS,
    MAX_VIDEO_BYTES,
    MAX_VIDEO_FRAMES,
    ClipLimits,
    read_clip_frame,
    sample_clip,
)

Frames = PictureSource | Iterable[PictureSource]


@dataclass(frozen=True)
class AttemptLimits:
    """The largest attempt that is judged.

    Attributes:
        max_frames: Of a burst.
        max_seconds: Of a clip.
        max_clip_frames: Of a clip. All are decoded, though few are judged.
        max_megapixels: Of each frame.
    """

    max_frames: int = 64
    max_seconds: float = MAX_CLIP_SECONDS
    max_clip_frames: int = MAX_VIDEO_FRAMES
    max_megapixels: float = MAX_FRAME_PIXELS / 1e6

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise SettingsError(f"{name} is {value}. Give a number above 0.")

    @property
    def of_clip(self) -> ClipLimits:
        pixels = min(round(self.max_megapixels * 1e6), MAX_FRAME_PIXELS)
        return ClipLimits(self.max_seconds, self.max_clip_frames, pixels)


DEFAULT_LIMITS = AttemptLimits()


def check_attempt(frames: Sequence[PictureSource], limits: AttemptLimits = DEFAULT_LIMITS) -> None:
    """Hold a burst, or a list of one clip, to the limits. Nothing is decoded, so a few codecs' frame size shows later.

    Raises:
        LimitError: It is past a limit.
        MediaError: Its headers show that it cannot be read.
    """
    if (clip := _clip_of(frames)) is not None:
        with VideoFile(clip, MAX_VIDEO_BYTES, limits.of_clip.pixels) as file:
            file.survey(limits.max_clip_frames, limits.max_seconds)
        return
    _check_count(len(frames), limits)
    for number, frame in enumerate(frames):
        with _naming(number):
            _check_pixels(frame, limits)


def examine_attempt(
    frames: Frames, framing: Framing, finder: FaceFinder, quality: QualityLimits, limits: AttemptLimits, least: int
) -> tuple[Any, Iterator[tuple[Still, Examination]]]:
    """Return the clip, or None for a burst, and the frames, which raise `MediaError` as they are examined.

    `least` is the fewest frames to sample of a clip.
    """
    given, follower = as_many(frames), Follower(quality)
    sources = map(undecoded, given)
    # A camera may fill one buffer or file again and again, so an iterator's frames are examined as they come.
    listed = list(islice(sources, int(limits.max_frames) + 1)) if isinstance(given, Sized) else []
    clip = _clip_of(listed)

    def of_clip() -> Iterator[tuple[Still, Examination]]:
        for still in map(Still.of_clip, sample_clip(clip, least, limits.of_clip)):
            examination = follower.examine(still, framing, finder)
            yield still._replace(is_followed=follower.has_followed), examination

    def of_burst() -> Iterator[tuple[Still, Examination]]:
        check_attempt(listed, limits)
        for number, source in enumerate(listed or sources):
            _check_count(number + 1, limits)
            with _naming(number):
                _check_pixels(source, limits)
                pictures = examine_pictures(source, framing, finder, follower.examine)
                still, examination = next(pictures)
                still = still._replace(number=number, is_followed=follower.has_followed)
                if next(pictures, None):
                    raise MediaError("the file holds several pictures; give each as a frame of its own")
            yield still, examination

    return clip, of_burst() if clip is None else of_clip()


def read_frame(frames: Frames, number: int, find: Find = find_by_default) -> NDArray[np.uint8]:
    """Return the upright pixels of a row's `best_frame` or `frame`, from what was judged.

    They are RGB, except that an array comes back as it was given. `find` is `detector.finder.find`, which only a
    picture with transparency or attachments needs.
    """
    sources = [undecoded(each) for each in as_many(frames)]
    if not isinstance(number, int | np.integer) or number < 0:
        raise SettingsError(f"The frame's number is {number}. Only a live attempt or video has a best_frame.")
    if (clip := _clip_of(sources)) is not None:
        return read_clip_frame(clip, number)
    pictures = islice(read_pictures(sources[0], find), number, None) if len(sources) == 1 else iter(())
    if len(sources) > max(1, number):
        pictures = read_pictures(sources[number], find)
    if not (picture := next(pictures, None)):
        raise MediaError(f"there is no frame {number}")
    return picture.pixels


def _clip_of(frames: Sequence[Any]) -> Any:
    lone = frames[0] if len(frames) == 1 else None
    if isinstance(lone, bytes | bytearray):
        # One picture is no attempt, so bytes of an unknown format were meant as a clip.
        return None if picture_format(bytes(lone[:SIGNATURE_BYTES])) else lone
    return lone if isinstance(lone, str | os.PathLike) and is_video(lone) else None


def _check_count(count: int, limits: AttemptLimits) -> None:
    if count > limits.max_frames:
        raise LimitError(f"the attempt has more than {limits.max_frames} frames; give fewer")


def _check_pixels(frame: PictureSource, limits: AttemptLimits) -> None:
    if isinstance(frame, np.ndarray):
        pixels = math.prod(frame.shape[:2])
    else:
        pixels = math.prod(frame.size) if isinstance(frame, Image.Image) else describe_picture(frame).total_pixels
    if pixels > limits.max_megapixels * 1e6:
        raise LimitError(
            f"it has {pixels / 1e6:.3g} megapixels, and the limit is {limits.max_megapixels:g}; scale it down"
        )


@contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        raise type(error)(f"frame {number}: {error}") from error
