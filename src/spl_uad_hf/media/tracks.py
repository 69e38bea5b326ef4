"""A video's track before it is decoded: when each frame is shown, and whether all of them are there.

FFmpeg passes over what it cannot parse without a word, and reads a cut file as a shorter video. So what it delivers
is compared with the length, the duration and the number of frames that the file states.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import LimitError, MediaError
from spl_uad_hf.media.files import SIGNATURE_BYTES, open_file, video_format

if TYPE_CHECKING:
    import av

DAMAGED = "the video is damaged or truncated, or has no picture track that can be decoded; copy or save it again"
_TRUNCATED = "the video is truncated or damaged; copy or save it again"

# The most that a sound file has between two packets, and before the first one apart from codecs' settings.
_PACKET_HEADER_BYTES = 64
_FILE_HEADER_BYTES = 1536
_MKV_BLOCK_HEADER_BYTES = 4
_MKV_SEGMENT = b"\x18\x53\x80\x67"
# What follows the last packet of a sound MKV: no block or cluster, but the end of the file, an index or tags.
_MKV_ENDING = re.compile(
    rb"(?![\xa0\xa3\x1f])(.{0,63}\Z|.{0,63}(\x1c\x53\xbb\x6b|\x12\x54\xc3\x67|\x11\x4d\x9b\x74))", re.DOTALL
)
_MP4_BOXES = {b"ftyp", b"moov", b"mdat", b"moof", b"mfra", b"sidx", b"styp", b"free", b"skip", b"wide", b"uuid"}
# What a writer that cannot seek puts for an AVI's number of frames.
_UNKNOWN_COUNT = 1 << 30


@dataclass(frozen=True)
class Timeline:
    """A track's frames, in the order of the screen."""

    tick: Fraction
    """The unit of time stamps, in seconds."""
    start: int
    """The first time stamp, from which `ticks` and `end` count."""
    ticks: NDArray[np.int64]
    end: int
    packets: NDArray[np.int64]
    """Each frame's place in the order of the file."""
    sizes: NDArray[np.int64]
    is_key: NDArray[np.bool_]
    missing: NDArray[np.float64]
    """The seconds that the file has lost beside each frame."""
    num_tracks: int

    @property
    def seconds_shown(self) -> NDArray[np.float64]:
        """How long each frame stays on the screen."""
        return np.diff(self.ticks, append=self.end) * float(self.tick)


def check_frame_size(width: int, height: int, max_pixels: int) -> None:
    """Refuse a frame by its number of pixels."""
    if width * height > max_pixels:
        raise LimitError(
            f"the video is {width} x {height}, and the limit is {max_pixels / 1e6:g} megapixels; scale it down"
        )


class VideoFile:
    """An open video as FFmpeg gets it: without its name, in which FFmpeg would find protocols and patterns."""

    def __init__(self, source: str | os.PathLike[str] | bytes, max_bytes: int, max_pixels: int) -> None:
        self._file, self.max_pixels = open_file(source, max_bytes), max_pixels
        self.read, self.tell = self._file.read, self._file.tell
        self._length = self._file.seek(0, os.SEEK_END)
        self.container = video_format(self._read_at(0, SIGNATURE_BYTES))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Fail as FFmpeg expects at the impossible positions of a damaged index. PyAV would print an exception."""
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1

    def _read_at(self, position: int, length: int) -> bytes:
        return self.read(length) if self.seek(position) >= 0 else b""

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn FFmpeg's complaints into a MediaError."""
        import av

        try:
            yield
        except (av.FFmpegError, OSError, ValueError) as error:
            raise MediaError(DAMAGED) from error

    @contextmanager
    def open_track(self) -> Iterator[av.VideoStream]:
        """Open the first video track, from its start."""
        import av

        if not self.container:
            raise MediaError("the file is not an MP4, MOV, AVI, WebM or MKV video")
        self.seek(0)
        # Opening decodes a frame, unless no decoder is allowed.
        options = {"codec_whitelist": "none"}
        with (
            self.errors(),
            av.open(cast(Any, self), "r", self.container, container_options=options, metadata_errors="ignore") as file,
        ):
            tracks = _video_tracks(file)
            if not tracks or tracks[0].codec_context is None or not tracks[0].time_base:
                raise MediaError(DAMAGED)
            check_frame_size(tracks[0].width, tracks[0].height, self.max_pixels)
            yield tracks[0]

    def packets(self, track: av.VideoStream) -> Iterator[av.Packet[Any]]:
        """Yield the packets of all tracks."""
        return cast("av.container.InputContainer", track.container).demux()

    def survey(self, max_frames: int, max_seconds: float = math.inf) -> Timeline:
        """Read the track's packets without decoding them.

        Raises:
            MediaError: The file is no video, is truncated, or is past a limit.
        """
        if self._stated_length() > self._length:
            raise MediaError(_TRUNCATED)
        with self.open_track() as track:
            tick = cast(Fraction, track.time_base)
            rows: list[tuple[int, int, int, bool, int]] = []
            covered, ends_in_zeros = _Coverage(), False
            for packet in self.packets(track):
                if not packet.size or packet.stream.disposition & packet.stream.disposition.attached_pic:
                    continue
                covered.add(packet)
                if packet.stream is not track or packet.is_discard:
                    continue
                stamp = packet.dts if self.container == "avi" or packet.pts is None else packet.pts
                stamp = stamp if stamp is not None else rows[-1][0] if rows else 0
                rows.append((stamp, packet.duration or 0, packet.size, packet.is_keyframe, covered.take_skipped()))
                ends_in_zeros = not any(memoryview(packet)[-_PACKET_HEADER_BYTES:])
                if len(rows) > max_frames:
                    raise LimitError(f"the video has more than {max_frames:,} frames; cut it shorter")
                _check_seconds(abs(stamp - rows[0][0]) * float(tick), max_seconds)
            if not rows:
                raise MediaError(DAMAGED)
            order = np.argsort([row[0] for row in rows], kind="stable")
            stamps, durations, sizes, is_key, skipped = np.array(rows, np.int64)[order].T
            ticks = stamps - stamps[0]
            period = int(np.median(np.diff(ticks))) if len(ticks) > 1 else 0
            end = int(ticks[-1]) + max(int(durations[-1]), period, 1)
            _check_seconds(float((end - period) * tick), max_seconds)
            missing = np.zeros(len(ticks))
            if self.container == "matroska":
                missing = self._missing_from_mkv(track, covered, ticks * float(tick), period * float(tick), skipped)
            elif self.container == "avi" and 0 < track.frames < _UNKNOWN_COUNT:
                # Frames are timed by counting them, so a loss anywhere shows as an early end.
                missing[-1] = max(0, track.frames - end) * tick
            elif self.container == "avi":
                missing = skipped // sizes.mean() * period * float(tick)
            # A download reserves its whole length, and then stops.
            is_unfinished = (missing[-1] or ends_in_zeros) and not any(self._read_at(max(0, self._length - 256), 256))
            is_cut = self.container == "mp4" and any(e.pos + e.size > self._length for e in track.index_entries)
            if is_unfinished or is_cut or covered.ends_early:
                raise MediaError(_TRUNCATED)
            return Timeline(
                tick=tick,
                start=int(stamps[0]),
                ticks=ticks,
                end=end,
                packets=order,
                sizes=sizes,
                is_key=is_key.astype(bool),
                missing=missing,
                num_tracks=len(_video_tracks(track.container)),
            )

    def _missing_from_mkv(
        self,
        track: av.VideoStream,
        covered: _Coverage,
        times: NDArray[np.float64],
        period: float,
        skipped: NDArray[np.int64],
    ) -> NDArray[np.float64]:
        """Time without frames is a held frame, unless FFmpeg passed over bytes there."""
        file = cast("av.container.InputContainer", track.container)
        # The first packet after a loss need not be the first on the screen.
        near_skip = np.convolve(skipped > 0, np.ones(9))[4:-4] > 0
        missing = np.maximum(np.diff(times, append=times[-1]) - period, 0) * near_skip
        codecs = [stream.codec_context for stream in file.streams]
        settings = sum(codec.extradata_size for codec in codecs if codec is not None)
        if covered.first_byte > _FILE_HEADER_BYTES + settings:
            missing[0] += max(0, covered.first_time)
        if not _MKV_ENDING.match(self._read_at(covered.last_byte + _MKV_BLOCK_HEADER_BYTES, 128)):
            if not file.duration:
                raise MediaError(_TRUNCATED)
            missing[-1] += max(0, file.duration / 1e6 - covered.last_time)
        return missing

    def _stated_length(self) -> float:
        """Return the length that the outermost headers state, or 0 where a recording was streamed without one."""
        start = self._read_at(0, 256)
        if self.container == "avi":
            return (int.from_bytes(start[4:8], "little") + 8) % ((1 << 32) + 7)
        if self.container == "matroska":
            # A size is as many bytes long as its first byte has leading zeros, plus one. All ones is "unknown".
            before, _, rest = start.partition(_MKV_SEGMENT)
            width = 9 - int.from_bytes(rest[:1]).bit_length()
            unknown = (1 << 7 * width) - 1
            return len(before) + 4 + width + (int.from_bytes(rest[:width]) & unknown) % unknown if rest else 0
        position, is_fragmented = 0, False
        while self.container and (box := self._read_at(position, 16)):
            size = int.from_bytes(box[8:] if box.startswith(b"\0\0\0\1") else box[:4])
            if size < 8 or not (box[4:8] in _MP4_BOXES or (is_fragmented and box[4:8].isalpha())):
                # Cameras append data of their own. Between fragments, FFmpeg would take it for the end.
                return math.inf if is_fragmented and box[4:8] != b"mdat" else 0
            position, is_fragmented = position + size, is_fragmented or box[4:8] == b"moof"
        return position


class _Coverage:
    """Which bytes and seconds of a file the packets of all its tracks account for."""

    def __init__(self) -> None:
        self.first_byte = self.last_byte = self._position = self._skipped = 0
        self.first_time, self.last_time = math.inf, 0.0
        self.ends_early = False

    def add(self, packet: av.Packet[Any]) -> None:
        # Several packets of sound can share one position.
        if packet.pos is not None and packet.pos != self._position:
            if self.last_byte and packet.pos - self.last_byte > _PACKET_HEADER_BYTES:
                self._skipped += packet.pos - self.last_byte
            self._position = self.last_byte = packet.pos
            self.first_byte = self.first_byte or packet.pos
        # A browser stores transparency beside the packet.
        self.last_byte += packet.size + packet.get_sidedata("matroska_block_additional").data_size
        self.ends_early = packet.is_corrupt
        if packet.pts is not None:
            self.first_time = min(self.first_time, float(packet.pts * packet.time_base))
            self.last_time = max(self.last_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))

    def take_skipped(self) -> int:
        """Return the bytes that FFmpeg passed over since the last call."""
        skipped, self._skipped = self._skipped, 0
        return skipped


def _video_tracks(file: av.container.Container) -> list[av.VideoStream]:
    return [track for track in file.streams.video if not track.disposition & track.disposition.attached_pic]


def _check_seconds(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise LimitError(f"the video is longer than the limit of {max_seconds:g} seconds; cut it shorter")
