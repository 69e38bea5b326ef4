"""Users' files: write them so that a kill, a full disk or a second run spoils nothing, and keep caches private."""

import errno
import functools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from spl_uad_hf.errors import SettingsError, SPLUADError

_PREFIX = ".partial-{}-"
_PARTIAL = _PREFIX.format("[0-9a-f]" * 8) + "*"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MARKS_A_MODEL = "config.json"


class WriteError(SPLUADError, OSError):
    """An output cannot be written."""


def output_path(path: str | os.PathLike[str]) -> Path:
    """Return where an output goes, with `~` expanded. Call it before the work: it refuses what cannot be written."""
    path = Path(path).expanduser()
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest != path and not nearest.is_dir():
        raise WriteError(f"{path} cannot be written: {nearest} is a file. Choose another place.")
    if not os.access(nearest, os.W_OK):
        raise WriteError(f"{path} cannot be written: you may not write to {nearest}. Choose another place.")
    return path


def require_empty(folder: str | os.PathLike[str]) -> Path:
    """Return `output_path(folder)`, and refuse a folder that already holds something."""
    folder = output_path(folder)
    if folder.is_dir():
        clear_leftovers(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise _taken(folder)
    return folder


def private_folder(folder: Path) -> Path:
    """Make a folder that its owner alone can enter, or close the one that is there."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        folder.chmod(0o700)
    except PermissionError as error:
        raise WriteError(f"The cache {folder} holds faces, and is not yours alone. Choose another folder.") from error
    return folder


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` when the block ends without an error."""
    _clear_leftovers_once(target.parent)
    with _partial(target.parent, target) as partial:
        yield partial
        partial.replace(target)


@contextmanager
def atomic_folder(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary folder, whose content becomes `target`'s when the block ends without an error."""
    target = require_empty(target).resolve()
    clear_leftovers(target.parent)
    # A folder that is there already is filled and not replaced: it may be a mount point.
    is_there = target.exists()
    with _partial(target if is_there else target.parent, target) as partial:
        partial.mkdir()
        yield partial
        # The slower of two runs overwrites nothing.
        if target.exists() and any(not path.name.startswith(_prefix_of(partial)) for path in target.iterdir()):
            raise _taken(target)
        if is_there:
            move_content(partial, target)
        else:
            partial.rename(target)


def move_content(source: Path, target: Path) -> None:
    """Move all that a folder holds. A config comes last, so that half a model is never taken for a whole one."""
    for path in sorted(source.iterdir(), key=lambda path: path.name == _MARKS_A_MODEL):
        path.rename(target / path.name)


def clear_leftovers(folder: Path) -> None:
    """Remove what killed runs left half written. A run that still writes holds its lock."""
    for path in folder.glob(_PARTIAL):
        with suppress(OSError), _held(path):  # `Timeout` is one, and so is a leftover of another user's.
            _remove(path)


def read_yaml(path: Path) -> Any:
    """Read a user's YAML file, and refuse a key that stands twice, of which YAML would keep the last."""
    try:
        return yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise SettingsError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.") from error


class UniqueKeys(yaml.composer.Composer):
    """Makes a YAML loader refuse a key that stands twice."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, lines = super().compose_mapping_node(anchor), dict[str, int]()
        for key, _ in node.value:
            if (name := str(key.value)) in lines:
                problem = f"{name} is given again, after line {lines[name]}. Keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
        return node


class _UniqueKeyLoader(UniqueKeys, yaml.SafeLoader):
    pass


# A cache writes thousands of files to one folder.
_clear_leftovers_once = functools.lru_cache(maxsize=4096)(clear_leftovers)


@contextmanager
def _partial(folder: Path, target: Path) -> Iterator[Path]:
    partial = folder / (_PREFIX.format(uuid.uuid4().hex[:8]) + target.name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _held(partial):
            try:
                yield partial
            finally:
                _remove(partial)
    except Exception as error:
        # Libraries that are written in Rust, such as safetensors, give the number in their text alone.
        for number in _NO_ROOM:
            if getattr(error, "errno", None) == number or f"(os error {number})" in str(error):
                raise WriteError(f"{target} cannot be written: {os.strerror(number)}. Free some space.") from error
        raise


@contextmanager
def _held(partial: Path) -> Iterator[None]:
    lock = partial.with_name(_prefix_of(partial) + ".lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            _remove(lock)


def _prefix_of(partial: Path) -> str:
    return partial.name[: len(_PREFIX.format("0" * 8))]


def _remove(path: Path) -> None:
    with suppress(OSError):  # It has been renamed, or Windows cannot remove a file that is held.
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _taken(folder: Path) -> SettingsError:
    return SettingsError(f"{folder} already exists and is not an empty folder. Choose a new --output_dir.")
