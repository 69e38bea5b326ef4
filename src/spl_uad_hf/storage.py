"""Write files and folders so that a kill, a full disk or a second run spoils nothing."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spl_uad_hf.errors import SettingsError


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` when the block ends without an error."""
    partial = _partial_path(target)
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `target` when the block ends without an error."""
    require_empty(target)
    target = target.resolve()
    partial = _partial_path(target)
    partial.mkdir()
    try:
        yield partial
        # A rename onto a folder with content fails, so the slower of two runs overwrites nothing.
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def require_empty(folder: Path) -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SettingsError(f"{folder} already exists and is not an empty folder. Choose a new --output_dir.")


def _partial_path(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{target.name}")
