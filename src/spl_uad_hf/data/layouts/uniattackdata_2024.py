"""UniAttackData, as given out for the 2024 challenge: `p1/dev/000001.jpg 0`."""

import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import read_list
from spl_uad_hf.labels import split_name

NAME = "UniAttackData"
LIVE_LABEL = "0"  # A later release is reported to have it the other way round.

_PARTS = ("train", "dev", "test")
_LINE = r"(\S+\.[a-z]+)(?: ([01]))?"


def matches(root: Path) -> bool:
    return bool(_protocol_folders(root))


def protocols(root: Path) -> set[str]:
    return {folder.name for folder in _protocol_folders(root)}


def read(root: Path, protocol: str) -> Iterator[Entry]:
    folders = [folder for folder in _protocol_folders(root) if folder.name == protocol]
    for part in _PARTS:
        # The dev labels came with phase 2, and their pictures with phase 1.
        lists = [folder / name for name in (f"{part}_label.txt", f"{part}.txt") for folder in folders]
        if file := next(filter(Path.is_file, lists), None):
            phase = next((folder for folder in folders if (folder / part).is_dir()), file.parent).parent
            for entry in read_list(file, split_name(part), _LINE, "p1/dev/000001.jpg 0", _entry):
                yield entry._replace(file=str(phase / entry.path.replace("\\", "/")))


def _protocol_folders(root: Path) -> list[Path]:
    """The user may give the whole download, one phase, or one protocol's folder."""
    root = root.resolve()
    return [
        folder
        for folder in (root, *sorted(root.glob("p*")), *sorted(root.glob("phase*/p*")))
        if re.fullmatch(r"p\d(\.\d)?", folder.name)
        and any((folder / f"{part}{ending}.txt").is_file() for part in _PARTS for ending in ("", "_label"))
    ]


def _entry(line: re.Match[str]) -> Entry:
    return Entry(line[1], line[2])
