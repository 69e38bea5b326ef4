"""Opening a user's file for a decoder."""

import io
import os
import stat
from pathlib import Path

from spl_uad_hf.errors import MediaError


def open_raw(path: str | os.PathLike[str], max_bytes: int) -> io.FileIO:
    """Open a regular file that is neither empty nor too large. A pipe or a device could be read for ever."""
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise MediaError("this is a folder, a pipe or a device; give a file")
        check_length(status.st_size, max_bytes)
        return io.FileIO(path)
    except FileNotFoundError as error:
        advice = "; addresses are not fetched, so download it first" if "://" in str(path) else ""
        raise MediaError(f"no such file{advice}") from error
    except (OSError, ValueError) as error:
        raise MediaError(f"cannot open the file: {getattr(error, 'strerror', error)}") from error


def check_length(length: int, max_bytes: int) -> None:
    """Refuse a file by its length in bytes."""
    if not length:
        raise MediaError("the file is empty")
    if length > max_bytes:
        raise MediaError(f"the file has {length:,} bytes, and the limit is {max_bytes:,}; save a smaller copy")
