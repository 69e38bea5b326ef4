"""CelebA-Spoof: `Data/train/<subject>/spoof/000001.jpg`, labelled in `metas/`, with a box beside each picture."""

from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import list_lines, read_json, read_list
from spl_uad_hf.errors import DataError, MediaError
from spl_uad_hf.labels import LIVE, PHYSICAL, TEST, TRAIN
from spl_uad_hf.media.pictures import describe_picture

NAME = "CelebA-Spoof"

_BOX_GRID = 224
_TYPE_INDEX, _LABEL_INDEX = 40, 43
# Photo, poster and A4; three cuts of paper; a PC, a tablet and a phone; a mask of no stated material.
_TYPE_OF_CODE = dict(enumerate(["print"] * 3 + ["cutout"] * 3 + ["replay"] * 3 + ["mask"], start=1))


def matches(root: Path) -> bool:
    return (root / "Data").is_dir() and bool(protocols(root))


def protocols(root: Path) -> set[str]:
    return {file.parent.relative_to(root / "metas").as_posix() for file in (root / "metas").rglob("t*_label.*")}


def read(root: Path, protocol: str) -> Iterator[Entry]:
    for split in (TRAIN, TEST):
        annotations = root / "metas" / protocol / f"{split}_label.json"
        if annotations.is_file():
            yield from _read_annotations(annotations, split)
        elif (plain := annotations.with_suffix(".txt")).is_file():
            example = "Data/train/1/live/000001.jpg 0"
            yield from read_list(plain, split, r"(\S+) ([01])", example, lambda line: _entry(line[1], line[2] == "1"))


def complete(root: Path, entry: Entry) -> Entry:
    """Add the box, which is stored on a 224 x 224 grid whatever the picture's size."""
    picture = root / entry.path.replace("\\", "/")
    box_file = picture.with_name(f"{picture.stem}_BB.txt")
    if not box_file.is_file():
        return entry
    try:
        _, first_line = next(list_lines(box_file), (0, ""))
        x, y, width, height = (float(value) / _BOX_GRID for value in first_line.split()[:4])
        _, columns, rows = describe_picture(picture)
    except (ValueError, DataError, MediaError):
        return entry._replace(box=())
    return entry._replace(box=(x * columns, y * rows, width * columns, height * rows))


def _read_annotations(file: Path, split: str) -> Iterator[Entry]:
    annotations = read_json(file)
    if not isinstance(annotations, dict):
        raise DataError(f"{file} should map each picture to 44 numbers. Download it again.")
    for path, values in annotations.items():
        if isinstance(values, list) and len(values) == _LABEL_INDEX + 1 and values[_LABEL_INDEX] in (0, 1):
            attack_type = _TYPE_OF_CODE.get(values[_TYPE_INDEX])
            # Some spoofs are filed as live, so either sign of an attack counts.
            entry = _entry(path, bool(values[_LABEL_INDEX] or attack_type))
            yield entry._replace(split=split, attack_type=attack_type)
        else:
            yield Entry(
                path, None, split, fault=f"{file.name} should give it 44 numbers, of which the last is 0 or 1."
            )


def _entry(path: str, is_attack: bool) -> Entry:
    folders = path.replace("\\", "/").split("/")
    return Entry(path, PHYSICAL if is_attack else LIVE, subject=folders[-3] if len(folders) > 2 else None)
