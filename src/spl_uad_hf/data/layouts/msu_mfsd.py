"""MSU-MFSD: `scene01/real/real_client001_android_SD_scene01.mp4`, split by two lists of subjects."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import list_lines, misnamed, video_paths
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LIVE, PHYSICAL, TEST, TRAIN

NAME = "MSU-MFSD"

_VIDEO_NAME = re.compile(r"(real|attack)_client(\d+)_[a-z]+_SD_(ipad_video_|iphone_video_|printed_photo_)?scene\d+")

logger = logging.getLogger(__name__)


def matches(root: Path) -> bool:
    return (root / "train_sub_list.txt").is_file() and (root / "test_sub_list.txt").is_file()


def read(root: Path) -> Iterator[Entry]:
    # Test comes last, so that a subject in both lists is never trained on.
    split_of = {subject: split for split in (TRAIN, TEST) for subject in _subjects(root / f"{split}_sub_list.txt")}
    for path in video_paths(root):
        name = _VIDEO_NAME.fullmatch(Path(path).stem)
        if name is None:
            yield misnamed(path, TRAIN, "real_client001_android_SD_scene01.mp4")
        elif (subject := int(name[2])) not in split_of:
            logger.warning("%r is left out: its subject is in neither list.", path)
        elif name[1] == "real":
            yield Entry(path, LIVE, split_of[subject], subject=f"client{subject:03}")
        else:
            attack_type = "print" if name[3] == "printed_photo_" else "replay"
            yield Entry(path, PHYSICAL, split_of[subject], attack_type, f"client{subject:03}")


def _subjects(file: Path) -> Iterator[int]:
    lines = list(list_lines(file))
    if not lines:
        raise DataError(f"{file}, line 1: the list is empty. Download it again.")
    for line, text in lines:
        for number in text.split():
            if not number.isdecimal():
                raise DataError(f"{file}, line {line}: expected a subject's number, but found {text[:80]!r}.")
            yield int(number)
