"""Users' files: which are pictures and videos, by their first bytes, and opening them for a decoder."""

import io
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from spl_uad_hf.errors import MediaError

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".tif", ".tiff"}
    | {".heic", ".heif", ".hif", ".avif"}
)
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".webm", ".mkv"})

SIGNATURE_BYTES = 64

_PICTURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(m[is]f1(....)+)?avi[fs]",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
}
_VIDEOS = {
    # MP4 shares its container with still pictures. Old QuickTime files have no ftyp box.
    "mp4": rb"\0\0..ftyp(?!hei|hev|mif1|msf1|avi[fs]|crx)|\0...(moov|wide|free|skip)|....mdat",
    "avi": rb"RIFF....AVI ",
    "matroska": rb"\x1a\x45\xdf\xa3",
}
_BASE64 = re.compile(r"""\s*(b?["'])?(data:[\w/+.;=-]*,|[A-Za-z0-9+/_\r\n-]{200,}={0,2}["']?\s*$)""")
_BASE64_CHECKED = 4096
_DECODE_IT = "this is base64 text or a data URL; decode it with base64.b64decode, and give the bytes"


class Listing(NamedTuple):
    """A folder's pictures and videos, and the number of its other files, which are skipped for their suffix."""

    files: list[Path]
    num_skipped: int


def picture_format(start: bytes) -> str | None:
    """Return JPEG, PNG, WEBP, BMP, TIFF, AVIF or HEIF, or None for anything else."""
    return _match(_PICTURES, start)


def video_format(start: bytes) -> str | None:
    """Return FFmpeg's name for the container: mp4 (for MOV too), avi or matroska (for WebM too). Else None."""
    return _match(_VIDEOS, start)


def _match(signatures: dict[str, bytes], start: bytes) -> str | None:
    return next((name for name, pattern in signatures.items() if re.match(pattern, start, re.DOTALL)), None)


def is_video(source: str | os.PathLike[str] | bytes) -> bool:
    """Tell a video from a picture by its first bytes, or by its suffix where those say nothing."""
    if isinstance(source, bytes | bytearray):
        return not picture_format(source[:SIGNATURE_BYTES]) and bool(video_format(source[:SIGNATURE_BYTES]))
    path = Path(source)
    try:
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(SIGNATURE_BYTES)
            if picture_format(start):
                return False
            if video_format(start):
                return True
    except (OSError, ValueError):
        pass  # The reader that the suffix chooses reports the cause.
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_base64(source: str | os.PathLike[str] | bytes) -> bool:
    """Tell whether this is a file's content as base64 text or a data URL, which is too long to repeat as a name."""
    if isinstance(source, bytes | bytearray):
        return bool(_BASE64.match(source[:_BASE64_CHECKED].decode("latin-1")))
    text = os.fspath(source)
    # Unlike a long path, base64 has about as many capitals as small letters.
    start = text[:_BASE64_CHECKED]
    is_mixed = "data:" in start[:10] or sum(map(str.isupper, start)) > len(start) / 4
    return bool(_BASE64.match(start)) and is_mixed and not os.path.lexists(text)


def open_file(source: str | os.PathLike[str] | bytes, max_bytes: int) -> io.FileIO | io.BytesIO:
    """Open bytes or a regular file, if neither empty nor too large. A pipe or a device could be read for ever."""
    if is_base64(source):
        raise MediaError(_DECODE_IT)
    if isinstance(source, bytes | bytearray):
        _check_length(len(source), max_bytes)
        return io.BytesIO(source)
    try:
        status = Path(source).stat()
        if not stat.S_ISREG(status.st_mode):
            raise MediaError("this is a folder, a pipe or a device; give a file")
        _check_length(status.st_size, max_bytes)
        return io.FileIO(source)
    except FileNotFoundError as error:
        advice = "; addresses are not fetched, so download it first" if "://" in str(source) else ""
        raise MediaError(f"no such file{advice}") from error
    except (OSError, ValueError) as error:
        raise MediaError(f"cannot open the file: {getattr(error, 'strerror', error)}") from None


def _check_length(length: int, max_bytes: int) -> None:
    if not length:
        raise MediaError("the file is empty")
    if length > max_bytes:
        raise MediaError(f"the file has {length:,} bytes, and the limit is {max_bytes:,}; save a smaller copy")


def list_media(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the files of `scan_folder`."""
    return scan_folder(folder).files


def scan_folder(folder: str | os.PathLike[str]) -> Listing:
    """Return the pictures and videos at any depth of a folder, sorted, without hidden files and system litter.

    Links are followed, except those that lead back up. A broken link is listed, so that reading it reports it.

    Raises:
        MediaError: A folder cannot be listed.
    """
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    found, num_skipped = [], 0
    pending: list[tuple[Path, tuple[Path, ...]]] = [(Path(folder), ())]
    while pending:
        current, route = pending.pop()
        real = Path(os.path.realpath(current))
        if any(visited.is_relative_to(real) for visited in route):
            continue
        try:
            with os.scandir(current) as entries:
                paths = [current / entry.name for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
            for path in paths:
                if path.is_dir():
                    pending.append((path, (*route, real)))
                elif path.suffix.lower() in suffixes:
                    found.append(path)
                elif path.name.lower() not in {"thumbs.db", "desktop.ini"}:
                    num_skipped += 1
        except OSError as error:
            raise MediaError(f"cannot list the folder {current}: {error.strerror}") from error
    return Listing(sorted(found), num_skipped)
