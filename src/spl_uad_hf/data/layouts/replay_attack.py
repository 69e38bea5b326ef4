"""Replay-Attack: `train/real/client001_....mov` and `train/attack/fixed/attack_print_client001_....mov`."""

import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import misnamed, video_paths
from spl_uad_hf.labels import LIVE, PHYSICAL, parse_split

NAME = "Replay-Attack"

_LIVE_NAME = re.compile(r"(client\d+)_session\d+_.*")
_ATTACK_NAME = re.compile(r"attack_(print|mobile|highdef)_(client\d+)_session\d+_.*")


def matches(root: Path) -> bool:
    return any(next(folder.glob("real/client*_session*_webcam_*.mov"), None) for folder, _ in _split_folders(root))


def read(root: Path) -> Iterator[Entry]:
    """`enroll/` is for face recognition, and is left out."""
    for folder, split in _split_folders(root):
        for path in video_paths(root, f"{folder.name}/real"):
            name = _LIVE_NAME.fullmatch(Path(path).stem)
            yield (
                Entry(path, LIVE, split, subject=name[1]) if name else misnamed(path, split, "client001_session01_...")
            )
        for path in video_paths(root, f"{folder.name}/attack"):
            if name := _ATTACK_NAME.fullmatch(Path(path).stem):
                yield Entry(path, PHYSICAL, split, "print" if name[1] == "print" else "replay", subject=name[2])
            else:
                yield misnamed(path, split, "attack_print_client001_session01_...")


def _split_folders(root: Path) -> Iterator[tuple[Path, str]]:
    for folder in sorted(root.iterdir()):
        if split := parse_split(folder.name.removeprefix("replayattack-")):
            yield folder, split
