"""LCC-FASD: `LCC_FASD_training/{real,spoof}/..._id12_s0_45.png`, or flat with `real` or `spoof` before each name."""

import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import media_paths, misnamed
from spl_uad_hf.labels import LIVE, PHYSICAL, TEST, TRAIN, VALIDATION

NAME = "LCC-FASD"

_SPLIT_OF_FOLDER = {"LCC_FASD_training": TRAIN, "LCC_FASD_development": VALIDATION, "LCC_FASD_evaluation": TEST}
_LABEL_OF_WORD = {"real": LIVE, "spoof": PHYSICAL}  # The files do not say which physical attack.
_RECORDING = re.compile(r"(.*_(id\d+)_s\d+)_\d+[^/]*")


def matches(root: Path) -> bool:
    return any((root / folder).is_dir() for folder in _SPLIT_OF_FOLDER)


def read(root: Path) -> Iterator[Entry]:
    for folder, split in _SPLIT_OF_FOLDER.items():
        for path in media_paths(root, folder):
            if word := re.search(r"/(real|spoof)", path, re.IGNORECASE):
                recording = _RECORDING.fullmatch(path)
                video, subject = recording.groups() if recording else (None, None)
                yield Entry(path, _LABEL_OF_WORD[word[1].lower()], split, subject=subject, video=video)
            else:
                yield misnamed(path, split, "real/name.png")
