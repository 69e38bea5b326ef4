"""CASIA-FASD: `train_release/<subject>/HR_1.avi`."""

from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import misnamed, video_paths
from spl_uad_hf.labels import LIVE, PHYSICAL, TEST, TRAIN

NAME = "CASIA-FASD"

_NAMES_OF_TYPE = {None: "1 2 HR_1", "print": "3 4 HR_2", "cutout": "5 6 HR_3", "replay": "7 8 HR_4"}
_TYPE_OF_NAME = {name: attack_type for attack_type, names in _NAMES_OF_TYPE.items() for name in names.split()}


def matches(root: Path) -> bool:
    return any(next(root.glob(f"{split}_release/**/*.avi"), None) for split in (TRAIN, TEST))


def read(root: Path) -> Iterator[Entry]:
    for split in (TRAIN, TEST):
        for path in video_paths(root, f"{split}_release"):
            name = Path(path).stem.upper()
            if name in _TYPE_OF_NAME:
                attack_type = _TYPE_OF_NAME[name]
                # Both splits number their people from 1.
                subject = f"{split}-{Path(path).parent.name}"
                yield Entry(path, PHYSICAL if attack_type else LIVE, split, attack_type, subject)
            else:
                yield misnamed(path, split, "HR_1.avi")
