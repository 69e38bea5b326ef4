"""Which files are pictures and videos."""

import os
from pathlib import Path

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.signatures import SIGNATURE_BYTES, picture_format, video_format

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".hif"}
)
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".webm", ".mkv"})


def is_video(path: str | os.PathLike[str]) -> bool:
    """Tell a video from a picture by its first bytes, or by its suffix where those say nothing."""
    path = Path(path)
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


def list_media(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the pictures and videos at any depth of a folder, sorted, without hidden files and system litter.

    Links are followed, except those that lead back up. A broken link is listed, so that reading it reports it.

    Raises:
        MediaError: A folder cannot be listed.
    """
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    found = []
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
        except OSError as error:
            raise MediaError(f"cannot list the folder {current}: {error.strerror}") from error
    return sorted(found)
