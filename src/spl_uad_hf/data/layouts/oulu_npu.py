"""OULU-NPU: `Train_files/<phone>_<session>_<user>_<access>.avi`, with lists in `Protocols/`."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import misnamed, read_list, video_paths
from spl_uad_hf.labels import LIVE, PHYSICAL, split_name

NAME = "OULU-NPU"

_PARTS = ("Train", "Dev", "Test")
_VIDEO_NAME = r"[1-6]_[1-3]_\d\d_[1-5]"
_TYPE_OF_ACCESS = {"2": "print", "3": "print", "4": "replay", "5": "replay"}


def matches(root: Path) -> bool:
    return any(next(root.glob(f"{part}_files/**/?_?_??_?.avi"), None) for part in _PARTS)


def protocols(root: Path) -> dict[str, dict[str, Path]]:
    """Return each protocol's lists. The second fold of protocol 3 is "3.2"."""
    lists: dict[str, dict[str, Path]] = {}
    for part in _PARTS:
        for file in root.glob(f"Protocols/**/Protocol_*/{part}*.txt"):
            if name := re.fullmatch(rf"Protocol_(\d+)/{part}(?:_(\d+))?", f"{file.parent.name}/{file.stem}"):
                lists.setdefault(".".join(filter(None, name.groups())), {})[part] = file
    return lists


def read(root: Path, protocol: str | None = None) -> Iterator[Entry]:
    """With no lists on disk, the three folders are the splits."""
    for part in _PARTS:
        split, paths = split_name(part), video_paths(root, f"{part}_files")
        if protocol is None:
            yield from (_entry(path)._replace(split=split) for path in paths)
        elif file := protocols(root)[protocol].get(part):
            make_entry = functools.partial(_listed_entry, part, {Path(path).stem: path for path in paths})
            yield from read_list(file, split, rf"(\+?1|-[12]) ({_VIDEO_NAME})", "+1,1_1_01_1", make_entry)


def _listed_entry(part: str, paths: dict[str, str], line: re.Match[str]) -> Entry:
    sign, name = line.groups()
    entry = _entry(paths.get(name, f"{part}_files/{name}.avi"))
    if sign.startswith("-") == (entry.label == LIVE):
        return entry._replace(fault=f"the label {sign} contradicts the name {name}. Download the list again.")
    return entry


def _entry(path: str) -> Entry:
    name = Path(path).stem
    if not re.fullmatch(_VIDEO_NAME, name):
        return misnamed(path, None, "1_1_01_1.avi")
    _, _, user, access = name.split("_")
    return Entry(path, LIVE if access == "1" else PHYSICAL, attack_type=_TYPE_OF_ACCESS.get(access), subject=user)
