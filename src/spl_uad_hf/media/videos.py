"""From a video to upright frames, as a player shows them.

A video is read twice: once without decoding, for the times of its frames, and once to decode.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.media.tracks import DAMAGED, Timeline, VideoFile, check_frame_size

if TYPE_CHECKING:
    import av

DEFAULT_FRAMES = 8

MAX_CLIP_SECONDS = 120
MAX_VIDEO_BYTES = 32 << 30
MAX_VIDEO_FRAMES = 216_000
MAX_FRAME_PIXELS = 36_000_000
# Some streams show their size only when decoded. Up to this one, the message can name it.
_MAX_DECODED_PIXELS = 2 * MAX_FRAME_PIXELS

_LONGEST_STEP = Fraction(1, 3)
_SHORTEST_GAP = 0.7  # Between two samples, in steps.
# Whatever the time stamps say, one of this many frames is sampled. No camera takes them within the instant.
_LONGEST_STRIDE = 30
_INSTANT_SECONDS = 0.05
# A second, less the rounding of time stamps, within a window of this many seconds.
_LOST_SECONDS = 0.95
_LOSS_WINDOW = 2.5
# A codec stores a frame at most this far from its place on the screen.
_REORDERING = 16
_SKIP_BEYOND = 125
# A packet this short holds no picture, and only says "as before".
_EMPTY_PACKET_BYTES = 8
# These decoders take a packet whose end was wiped for a valid picture.
_BLIND_TO_ZEROS = {"mjpeg", "vp8", "vp9"}


class ClipLimits(NamedTuple):
    """The longest clip that is read, and its largest frame."""

    seconds: float
    frames: int
    pixels: int


class ClipFrame(NamedTuple):
    """A sampled frame: its upright RGB pixels, and its number in the clip.

    It is on the screen at `repeats` of the sample times, which are at most `step` seconds apart.
    """

    picture: NDArray[np.uint8]
    index: int  # type: ignore[assignment]
    repeats: int
    step: float


def read_frames(path: str | os.PathLike[str], count: int) -> Iterator[NDArray[np.uint8]]:
    """Yield up to `count` evenly spaced, upright RGB frames, one at a time: the middle of each equal part.

    Raises:
        MediaError: While iterating, for a video that is unreadable, truncated or past a limit.
    """
    _check_count(count)
    with VideoFile(path, MAX_VIDEO_BYTES, MAX_FRAME_PIXELS) as file:
        timeline = file.survey(MAX_VIDEO_FRAMES)
        total = len(timeline.ticks)
        count = min(count, total)
        wanted = (2 * np.arange(count) + 1) * total // (2 * count)
        decoder, taken = _Decoder(file, timeline), 0
        for index, frame in decoder.frames(_needed_packets(timeline, wanted)):
            if index >= wanted[taken]:
                yield decoder.picture(frame)
                taken = int(np.searchsorted(wanted, index, "right"))
                if taken == count:
                    return
        if not taken:
            raise MediaError(DAMAGED)


def read_clip_frame(source: str | os.PathLike[str] | bytes, number: int) -> NDArray[np.uint8]:
    """Return the frame to which `sample_clip` gives this number. A player may count or seek otherwise."""
    with VideoFile(source, MAX_VIDEO_BYTES, MAX_FRAME_PIXELS) as file:
        decoder = _Decoder(file, file.survey(MAX_VIDEO_FRAMES))
        for index, frame in decoder.frames():
            if index == number:
                return decoder.picture(frame)
    raise MediaError(f"the video has no frame {number}")


def sample_clip(
    source: str | os.PathLike[str] | bytes, least: int = DEFAULT_FRAMES, limits: ClipLimits | None = None
) -> Iterator[ClipFrame]:
    """Yield the frames on the screen at uneven times: three or four a second, and no fewer than `least` in all.

    Where more than 30 frames lie between two samples, frames between them are yielded too.

    Raises:
        MediaError: While iterating, for a video that is unreadable, truncated or past a limit, or of which a second
            is missing or cannot be decoded. That may show only at the end, so judge nothing before it.
    """
    _check_count(least)
    limits = limits or ClipLimits(MAX_CLIP_SECONDS, MAX_VIDEO_FRAMES, MAX_FRAME_PIXELS)
    with VideoFile(source, MAX_VIDEO_BYTES, limits.pixels) as file:
        timeline = file.survey(limits.frames, limits.seconds)
        if timeline.num_tracks > 1:
            raise MediaError(f"the video has {timeline.num_tracks} video tracks; save it with the one to judge")
        _check_losses(timeline, timeline.missing)
        step, repeats = _plan_samples(timeline, least)
        decoder = _Decoder(file, timeline)
        # A frame stays on the screen until the next one that can be decoded.
        held, start = None, 0
        for index, frame in decoder.frames():
            if held:
                if shown := int(repeats[start:index].sum()):
                    yield ClipFrame(decoder.picture(held[1]), held[0], shown, step)
                start = index
            held = index, frame
        if not held:
            raise MediaError(DAMAGED)
        _check_losses(timeline, timeline.missing + decoder.lost() * timeline.seconds_shown)
        if shown := int(repeats[start:].sum()):
            yield ClipFrame(decoder.picture(held[1]), held[0], shown, step)


def _check_count(count: int) -> None:
    if count < 1:
        raise SettingsError(f"the number of frames must be at least 1, not {count}")


def _needed_packets(timeline: Timeline, wanted: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the packets from each wanted frame back to its key frame, and the short stretches between."""
    needed, end = np.zeros(len(timeline.ticks), bool), 0
    keys = np.flatnonzero(timeline.is_key)
    for index in wanted:
        earlier = keys[keys <= index]
        start = timeline.packets[earlier[-1]] if len(earlier) else 0
        start, end = start if start > end + _SKIP_BEYOND else end, max(end, timeline.packets[index] + _REORDERING)
        needed[start:end] = True
    return needed


def _plan_samples(timeline: Timeline, least: int) -> tuple[float, NDArray[np.int64]]:
    """Return the step, and how many samples fall on each frame."""
    ticks, total = timeline.ticks, len(timeline.ticks)
    if ((ticks[_LONGEST_STRIDE:] - ticks[:-_LONGEST_STRIDE]) * float(timeline.tick) < _INSTANT_SECONDS).any():
        raise MediaError("the video's time stamps squeeze many frames into an instant; record or encode it again")
    # Fractions, because a sample often falls on the very start of a frame.
    duration = timeline.end * timeline.tick
    step = min(_LONGEST_STEP, duration / least, _LONGEST_STRIDE * duration / total)
    count = math.ceil(duration / step)
    first = (duration - (count - 1) * step) / 2
    times: Any = [(first + number * step) // timeline.tick for number in range(count)]
    if duration / total < _SHORTEST_GAP * step:
        # Even gaps would let a live frame at just those times hide all the others. The same file gets the same gaps.
        gaps = np.random.default_rng(timeline.sizes).uniform(_SHORTEST_GAP, 1, 2 * count)
        times = (np.cumsum(gaps) - _SHORTEST_GAP) * float(step / timeline.tick)
        times = times[times < timeline.end]
    repeats = np.bincount(np.searchsorted(ticks, times, "right") - 1, minlength=total)
    for before, after in pairwise([-1, *np.flatnonzero(repeats), total]):
        parts = math.ceil((after - before) / _LONGEST_STRIDE)
        repeats[before + np.arange(1, parts) * (after - before) // parts] = 1
    return float(step), repeats


def _check_losses(timeline: Timeline, lost: NDArray[np.float64]) -> None:
    """Refuse a clip by the seconds that are lost at each frame."""
    times = timeline.ticks * float(timeline.tick)
    before = np.concatenate([[0], np.cumsum(lost)])
    in_window = before[np.searchsorted(times, times + _LOSS_WINDOW)] - before[:-1]
    if in_window.max() >= min(_LOST_SECONDS, timeline.seconds_shown.sum() / 2):
        raise MediaError(
            f"the video is damaged: {lost.sum():.1f} seconds are missing or cannot be decoded; copy or record it again"
        )


def _is_wiped(packet: bytes) -> bool:
    # Webcams pad a JPEG with zeros after its end mark.
    return packet.endswith(bytes(64)) and not packet.rstrip(b"\0").endswith(b"\xff\xd9")


class _Decoder:
    """Decodes a track, gives each frame its number on the timeline, and notes which frames were whole."""

    def __init__(self, file: VideoFile, timeline: Timeline) -> None:
        self._file, self._timeline = file, timeline
        self._whole = np.zeros(len(timeline.ticks), bool)
        self._failed = np.zeros(len(timeline.ticks), bool)  # In the order of the file.
        self._saw_corrupt, self._delay = False, 0
        self._pixel_aspect = Fraction(1)
        self._matrix: NDArray[np.int32] | None = None

    def frames(self, needed: NDArray[np.bool_] | None = None) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield frames in the order of the screen, from all packets or from the needed ones."""
        timeline, index = self._timeline, -1
        for num_packets, frame in self._decode(needed):
            check_frame_size(frame.width, frame.height, self._file.max_pixels)
            # Time stamps only show where frames were lost. They can neither reorder frames nor skip any.
            stamp = frame.dts if self._file.container == "avi" else frame.pts
            stamped = 0 if stamp is None else int(np.searchsorted(timeline.ticks, stamp - timeline.start))
            index = max(index + 1, min(stamped, num_packets - 1) - self._delay)
            if index >= len(self._whole) + _REORDERING:
                raise MediaError("the video holds more frames than time stamps; encode it again")
            self._whole[index : index + 1] = not frame.is_corrupt
            self._saw_corrupt |= frame.is_corrupt
            yield index, frame

    def _decode(self, needed: NDArray[np.bool_] | None) -> Iterator[tuple[int, av.VideoFrame]]:
        import av

        with self._file.open_track() as track:
            codec, num_packets, is_running = track.codec_context, 0, False
            # With threads, what is concealed and flagged would depend on the machine.
            codec.thread_count = 1
            # H.264 and MPEG-4 flag the frames that they patch up. The others must be told to fail instead.
            strictness = {} if codec.name in {"h264", "mpeg4"} else {"err_detect": "explode"}
            codec.options = {"max_pixels": str(_MAX_DECODED_PIXELS), **strictness}
            for packet in self._file.packets(track):
                if packet.stream is not track or not packet.size:
                    continue
                place = min(num_packets, len(self._failed) - 1)
                is_needed = needed is None or needed[place]
                self._failed[place] |= codec.name in _BLIND_TO_ZEROS and _is_wiped(bytes(packet))
                num_packets += not packet.is_discard
                if is_needed or is_running:
                    try:
                        frames = codec.decode(packet if is_needed else None)
                    except av.FFmpegError:
                        frames, self._failed[place] = [], True
                    self._pixel_aspect = track.sample_aspect_ratio or codec.sample_aspect_ratio or Fraction(1)
                    # An AVI's stamps are those of its packets, which run ahead of its frames.
                    self._delay = codec.reorder_depth if self._file.container == "avi" else 0
                    yield from ((num_packets, frame) for frame in frames)
                    if not is_needed:
                        codec.flush_buffers()
                is_running = is_needed
            with suppress(av.FFmpegError):
                yield from ((num_packets, frame) for frame in codec.decode(None))

    def lost(self) -> NDArray[np.bool_]:
        """Mark the frames that came out corrupt, patched up or not at all."""
        lost, sizes = ~self._whole | self._failed[self._timeline.packets], self._timeline.sizes
        lost_neighbours = np.convolve(lost, [1, 0, 1])[1:-1]
        if not (self._saw_corrupt or self._failed.any()):
            # A sound stream has packets that show nothing: a hidden reference, a second field, an unchanged picture.
            return lost & (lost_neighbours > 0) & (sizes > _EMPTY_PACKET_BYTES)
        # A frame has nothing to build on between two lost frames, or after a lost key frame or change of scene.
        # Those are told by their size, since damage changes flags.
        is_key = self._timeline.is_key & ~lost
        key_size = np.median(sizes[is_key]) if is_key.any() else sizes.max()
        is_base = is_key | (lost & (sizes > max(key_size / 2, 1.5 * np.median(sizes))))
        base = np.maximum.accumulate(np.where(is_base, np.arange(len(lost)), 0))
        return lost | lost[base] | ((lost_neighbours == 2) & ~is_key)

    def picture(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        """Return RGB with square pixels, turned and mirrored by the track's display matrix."""
        width = max(1, round(frame.width * self._pixel_aspect))
        check_frame_size(width, frame.height, self._file.max_pixels)
        with self._file.errors():
            pixels = frame.to_ndarray(width=width, format="rgb24", interpolation="BICUBIC", threads=1)
        if self._matrix is None:
            stored = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = np.frombuffer(bytes(stored), np.int32) if stored else np.eye(3, dtype=np.int32).ravel()
        across, x_to_y, _, y_to_x, down = self._matrix[:5].tolist()
        if abs(x_to_y) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), y_to_x, x_to_y
        return np.ascontiguousarray(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1], np.uint8)
