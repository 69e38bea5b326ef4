"""Whether a video file is all there.

OpenCV reports a cut file as a shorter video, and the frame count in a header is wrong for many whole files. But
each container is a row of parts that state their own length, so a cut file ends inside a part.
"""

import os
from typing import BinaryIO

_MKV_SEGMENT = b"\x18\x53\x80\x67"
_LONGEST_HEADER = 16


def is_complete(file: BinaryIO, container: str) -> bool:
    """Tell whether an MP4, AVI or MKV file is as long as its parts say."""
    next_part = {"MP4": _mp4_step, "AVI": _avi_step, "MKV": _mkv_step}[container]
    length, position = file.seek(0, os.SEEK_END), 0
    while position < length:
        file.seek(position)
        header = file.read(_LONGEST_HEADER)
        step = next_part(header)
        if step is None:
            return True  # Cameras append padding and data of their own.
        position += step
        if header.startswith(_MKV_SEGMENT) and step > _LONGEST_HEADER:
            return position <= length
    return position == length


def _mp4_step(header: bytes) -> int | None:
    size, kind = int.from_bytes(header[:4]), header[4:8]
    if kind not in {b"ftyp", b"moov", b"mdat", b"moof", b"sidx", b"styp", b"free", b"skip", b"wide", b"uuid", b"meta"}:
        return None
    if size == 1:
        return max(int.from_bytes(header[8:16]), 16)
    return max(size, 8) if size else None


def _avi_step(header: bytes) -> int | None:
    kind, size = header[:4], int.from_bytes(header[4:8], "little")
    if not kind.isalnum():
        return None
    if kind in {b"RIFF", b"LIST"} and size in {0, 0xFFFFFFFF}:
        return 12  # Written to a stream, with no length: step inside.
    return 8 + size + size % 2


def _mkv_step(header: bytes) -> int | None:
    # A name and a size, each as many bytes long as its first byte has leading zeros, plus one.
    header = header.ljust(_LONGEST_HEADER, b"\x80")
    name_length = 9 - header[0].bit_length()
    size_length = 9 - header[name_length].bit_length()
    if name_length > 4 or size_length > 8:
        return None
    unknown = (1 << 7 * size_length) - 1
    size = int.from_bytes(header[name_length : name_length + size_length]) & unknown
    # A browser records with no lengths: step inside.
    return name_length + size_length + (0 if size == unknown else size)
