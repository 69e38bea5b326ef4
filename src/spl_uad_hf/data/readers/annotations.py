"""What the formats of object detection share: a picture has boxes, and each box has a class."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from spl_uad_hf.data.listing import Entry, ListedBox, Listing, Region, problem
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LIVE, parse_label, parse_split

MAX_BOXES = 64  # In one picture. Each costs a search for faces.
# Beside a live class, these are attacks. As the names of folders they could be anything.
_TYPE_OF_CLASS = dict.fromkeys(("photo", "picture", "paper"), "print") | dict.fromkeys(
    ("device", "phone", "mobile", "tablet", "laptop", "monitor", "display", "video"), "replay"
)


class Annotated(NamedTuple):
    """A picture, and an entry for each of its boxes."""

    path: str
    entries: list[Entry]


def label_words(names: Mapping[int, str]) -> dict[int, str]:
    """Return each class's name, as a label word where it means one: "real_face" is "real"."""
    short = {number: re.sub(r"(?i)^faces?[\s_-]*|[\s_-]*faces?$", "", name) for number, name in names.items()}
    words = {
        number: short[number] if parse_label(short[number]) and not parse_label(name) else name
        for number, name in names.items()
    }
    if LIVE not in map(parse_label, words.values()):
        return words
    return {number: _TYPE_OF_CLASS.get(word.casefold(), word) for number, word in words.items()}


def with_box(blank: Entry, name: str, word: str, box: ListedBox) -> Entry:
    """Return the entry of a box in fractions of its picture. A class that we do not know is its own attack type."""
    attack_type = None if word.isdecimal() or parse_label(word) else word
    return blank._replace(label=word, attack_type=attack_type, class_name=name, region=Region((box,), 0, True))


def split_of_folders(path: str) -> str | None:
    return next(filter(None, map(parse_split, path.split("/")[:-1])), None)


def list_annotated(layout: str, root: Path, pictures: Iterable[Annotated], fix: str) -> Listing:
    """List the boxes. A picture with none is a background, which shows neither a live face nor an attack."""
    entries, bare, pictures = [], [], list(pictures)
    folders = [frozenset(path.split("/")[:-1]) for path, _ in pictures]
    # A folder that holds every picture is the dataset's name, whatever else it means.
    shared = frozenset.intersection(*folders) if folders else frozenset()
    for (path, boxes), own in zip(pictures, folders, strict=True):
        if boxes and (fault := _contradiction(own - shared, boxes)):
            boxes = [boxes[0]._replace(fault=fault), *boxes[1:]]
        if len(boxes) > MAX_BOXES:
            fault = f"it has over {MAX_BOXES} boxes. Leave it out with --exclude."
            boxes = [Entry(path, None, boxes[0].split, fault=fault)]
        entries += boxes
        bare += [] if boxes else [path]
    if not entries:
        raise DataError(f"{root}: no picture has a box. {fix}")
    notes = list(problem("left_out", "picture(s) have no box and so no label, and are left out", bare))
    return Listing(layout, str(root), root.resolve().name, root.absolute(), entries, notes=notes)


def _contradiction(folders: Iterable[str], boxes: list[Entry]) -> str | None:
    """A tool that draws boxes by itself gives every face the class 0, also in a folder of attacks."""
    labels = {parse_label(box.label or "") for box in boxes}
    for folder in sorted(folders):
        if (label := parse_label(folder)) and all(each and (each == LIVE) != (label == LIVE) for each in labels):
            return (
                f"the class {boxes[0].class_name!r} contradicts the picture's folder, {folder!r}. "
                "Mend the class or rename the folder."
            )
    return None
