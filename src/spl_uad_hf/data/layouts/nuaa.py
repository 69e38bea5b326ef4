"""NUAA: `raw/ClientRaw/<subject>/<subject>_<glasses>_<position>_<session>_<frame>.jpg`, with four lists."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import read_list
from spl_uad_hf.labels import LIVE, PHYSICAL, TEST, TRAIN

NAME = "NUAA"

# Mirrors put their own folders in front, and the cropped variants put eye positions behind.
_LINE = r"(?:.*[/\\])?(\d+)[/\\]((\w+)_\d+\.(?:jpg|bmp|png))(?: [-\d. ]+)?"


def matches(root: Path) -> bool:
    return bool(protocols(root))


def protocols(root: Path) -> dict[str, Path]:
    """Return the folder of each variant on disk: raw, face or normalized."""
    clients = [*root.glob("*/Client*"), *root.glob("Client*")]
    return {
        variant.lower(): folder.parent
        for folder in clients
        if (variant := folder.name.removeprefix("Client")) in ("Raw", "Face", "Normalized")
    }


def read(root: Path, variant: str) -> Iterator[Entry]:
    parent = protocols(root)[variant]
    for split in (TRAIN, TEST):
        for role, label in (("Client", LIVE), ("Imposter", PHYSICAL)):
            name = f"{role.lower()}_{split}_{variant}.txt"
            file = root / name if (root / name).is_file() else parent / name
            folder = (parent / f"{role}{variant.title()}").relative_to(root).as_posix()
            make_entry = functools.partial(_entry, folder, label)
            yield from read_list(file, split, _LINE, r"0001\0001_00_00_01_2.jpg", make_entry)


def _entry(folder: str, label: str, line: re.Match[str]) -> Entry:
    subject, name, recording = line.groups()
    attack_type = None if label == LIVE else "print"
    return Entry(f"{folder}/{subject}/{name}", label, None, attack_type, subject, video=f"{folder}/{recording}")
