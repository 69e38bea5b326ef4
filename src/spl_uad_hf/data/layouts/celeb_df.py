"""Celeb-DF v2: three folders of videos, and a test list in which 1 is real: `1 YouTube-real/00170.mp4`."""

import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import read_list, video_paths
from spl_uad_hf.labels import DIGITAL, LIVE, TEST, TRAIN

NAME = "Celeb-DF"

_FAKES = "Celeb-synthesis"
_FOLDERS = ("Celeb-real", "YouTube-real", _FAKES)
_LINE = rf"([01]) ({'|'.join(_FOLDERS)})[/\\](\S+)"


def matches(root: Path) -> bool:
    return (root / _FAKES).is_dir()


def read(root: Path) -> Iterator[Entry]:
    """Train is every video that the test list does not name."""
    example = "1 YouTube-real/00170.mp4"
    test = list(read_list(root / "List_of_testing_videos.txt", TEST, _LINE, example, _listed_entry))
    # A spoilt list may have named a test video, which must not slip into train.
    yield from (entry._replace(split=TRAIN) for entry in test if entry.fault)
    held_out = {entry.path.casefold() for entry in test}
    for folder in _FOLDERS:
        yield from (_entry(path, TRAIN) for path in video_paths(root, folder) if path.casefold() not in held_out)
    yield from test


def _listed_entry(line: re.Match[str]) -> Entry:
    number, folder, name = line.groups()
    entry = _entry(f"{folder}/{name}", TEST)
    if (number == "1") != (entry.label == LIVE):
        return entry._replace(fault=f"the label {number} contradicts the folder {folder}. In this list, 1 is real.")
    return entry


def _entry(path: str, split: str) -> Entry:
    # In `id0_id16_0000`, the first id is the person whose recording was altered.
    subject = Path(path).stem.partition("_")[0]
    if path.casefold().startswith(_FAKES.casefold()):
        return Entry(path, DIGITAL, split, "face_swap", subject)
    return Entry(path, LIVE, split, subject=subject)
