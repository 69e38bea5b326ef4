"""UniAttackData+, the paper's dataset: `Data-train/00000.png 1_0_2`."""

import re
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import read_list
from spl_uad_hf.labels import FAMILY_OF_TYPE, LIVE, TEST, TRAIN, VALIDATION, split_name

NAME = "UniAttackData+"

_LIVE_CODE = "0_0_0"
_TYPE_OF_CODE = {
    "1_0_0": "print",
    "1_0_1": "replay",
    "1_0_2": "cutout",
    "1_1_0": "transparent_mask",
    "1_1_1": "plaster_mask",
    "1_1_2": "resin_mask",
    "2_0_0": "attribute_edit",
    "2_0_1": "face_swap",
    "2_0_2": "video_driven",
    "2_1_0": "pixel_adversarial",
    "2_1_1": "semantic_adversarial",
    "2_2_0": "id_consistent_generation",
    "2_2_1": "style_generation",
    "2_2_2": "prompt_generation",
}
_LIST_NAME = re.compile(r"protocol-(?:val-(?=test))?(train|val|test)(?:[-_]\w*label\w*)?\.txt", re.IGNORECASE)
_LINE = rf"((?:\./)?Data-(train|val|test)[/\\]\S+)(?: ({'|'.join([_LIVE_CODE, *_TYPE_OF_CODE])}))?"


def matches(root: Path) -> bool:
    return any(_lists(root))


def read(root: Path) -> list[Entry]:
    """Merge the lists: copies name them differently, and one may hold the labels that another lacks."""
    folders = {
        folder.name: folder.parent.relative_to(root) for folder in _in_phases(root, "Data-*") if folder.is_dir()
    }
    entries: dict[str, Entry] = {}
    # The official lists have the shortest names, and a submission keeps their order.
    for file, split in sorted(_lists(root), key=lambda found: (len(found[0].name), found[0])):
        for entry in read_list(file, split, _LINE, "Data-train/00000.png 1_0_2", _entry):
            path = Path(entry.path.replace("\\", "/"))
            entry = entry._replace(file=str(folders.get(path.parent.name, Path()) / path))
            entries[str(path)] = _merge(entries.get(str(path), entry), entry)
    return sorted(entries.values(), key=lambda entry: (TRAIN, VALIDATION, TEST).index(str(entry.split)))


def _lists(root: Path) -> Iterator[tuple[Path, str]]:
    for file in _in_phases(root, "[Pp]rotocol-*.txt"):
        if name := _LIST_NAME.fullmatch(file.name):
            yield file, split_name(name[1])


def _in_phases(root: Path, pattern: str) -> list[Path]:
    return [*sorted(root.glob(f"phase*/{pattern}")), *sorted(root.glob(pattern))]


def _entry(line: re.Match[str]) -> Entry:
    path, split, code = line.groups()
    if code in _TYPE_OF_CODE:
        return Entry(path, FAMILY_OF_TYPE[_TYPE_OF_CODE[code]], split_name(split), _TYPE_OF_CODE[code])
    return Entry(path, LIVE if code == _LIVE_CODE else None, split_name(split))


def _merge(earlier: Entry, later: Entry) -> Entry:
    if earlier.fault or later.label is None:
        return earlier
    if earlier.label and (earlier.label, earlier.attack_type) != (later.label, later.attack_type):
        return later._replace(
            fault=f"{earlier.origin}, line {earlier.line}, gives this file another code. Remove one."
        )
    return later
