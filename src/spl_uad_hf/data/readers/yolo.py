"""YOLO's format, as Roboflow, Ultralytics and labelling tools export it: a text file of boxes for each picture."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from spl_uad_hf.data.layouts.base import has_video_suffix, media_paths
from spl_uad_hf.data.listing import Entry, ListedBox, Listing, files_outside, problem
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers.annotations import Annotated, label_words, list_annotated, split_of_folders, with_box
from spl_uad_hf.data.tables import read_text
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import TEST, TRAIN, VALIDATION, parse_label, parse_split
from spl_uad_hf.storage import UniqueKeys

YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LISTS = ("classes.txt", "labels/classes.txt", "labels/*/classes.txt", "*.names", "_darknet.labels")
_LEVELS_BELOW, _LEVELS_ABOVE = 4, 2  # How far from the given folder a description is looked for.
_PICTURES_TO_TRY = 200  # For a file of boxes.
_MAX_FRACTION = 2  # A box may reach past the edge. Beyond this, the numbers are pixels.
_EXAMPLE = "'0 0.5 0.4 0.2 0.3': a class, and then a box's centre and size or a polygon, in fractions of the picture"


class _Description(NamedTuple):
    """A `data.yaml` or a list of classes: the name of each class by its number, and all that the file holds."""

    file: Path
    names: dict[int, str]
    fields: Mapping[str, Any]


def read_yolo_file(file: Path) -> Listing:
    """List the dataset that a `data.yaml` describes."""
    if not (description := _read_yaml(file)):
        raise DataError(f"{file} describes no YOLO dataset. It needs `names`, and `train`, `val` or `test`.")
    return dataclasses.replace(_read_described(description, file.parent), origin=str(file))


def find_yolo(folder: Path, paths: Sequence[str], options: DataOptions) -> Listing | None:
    """List the one YOLO dataset that a folder is, holds or is a part of, if any. `paths` are its media."""
    pictures = [path for path in paths if not has_video_suffix(path)]
    if not _has_boxes(folder, pictures):
        return None
    parents = {tuple(path.split("/")[:-1]) for path in pictures}
    levels = sorted({parts[:depth] for parts in parents for depth in range(_LEVELS_BELOW + 1)})
    inner = ["".join(f"{name}/" for name in parts) for parts in levels]
    description = _find_description(folder, inner, pictures)
    # Folders that are named after the labels say more than bare numbers, or than a class such as "face".
    live, names = str(options.live_label).casefold(), {folder.resolve().name}.union(*parents)
    if any(parse_label(name) or name.casefold() == live for name in names):
        named = description or _agreeing(_class_lists(folder))
        if not named or not any(map(parse_label, label_words(named.names).values())):
            return None
    if description:
        listing = _read_described(description, folder)
        listed = {entry.path for entry in listing.entries}.union(*(note.items for note in listing.notes))
        listing.notes += files_outside(str(description.file), [path for path in paths if path not in listed])
        return listing
    found = _agreeing([each for prefix in inner for each in _class_lists(folder / prefix)])
    for above in folder.resolve().parents[:_LEVELS_ABOVE]:
        found = found or _describe(above) or _agreeing(_class_lists(above))
    return _read_pictures({path: split_of_folders(path) for path in pictures}, found, folder)


def _find_description(folder: Path, inner: Sequence[str], pictures: Sequence[str]) -> _Description | None:
    found = []
    for prefix in inner:
        # A project's other YAML files, such as those of a copy of YOLO itself, have no boxes below them.
        is_likely = _yaml_files(folder / prefix) and _has_boxes(folder, [p for p in pictures if p.startswith(prefix)])
        if is_likely and (description := _describe(folder / prefix)):
            if not prefix:
                return description
            found.append(description)
    if len(found) > 1:
        files = ", ".join(str(each.file) for each in found[:20])
        raise DataError(f"{folder} holds several YOLO datasets. Give one of these, or several to mix them: {files}.")
    return found[0] if found else None


def _yaml_files(folder: Path) -> list[Path]:
    files = (file for suffix in YAML_SUFFIXES for file in folder.glob(f"[!.]*{suffix}"))
    return sorted(files, key=lambda file: (file.stem.casefold() != "data", file))


def _describe(folder: Path) -> _Description | None:
    """Read a folder's `data.yaml`. Projects often keep a second one for another machine, which serves as well."""
    found: list[_Description] = []
    broken = []
    for file in _yaml_files(folder):
        try:
            found += filter(None, [_read_yaml(file)])
        except DataError as error:
            broken += [error] if file.stem.casefold().startswith("data") else []
    if broken and not found:
        raise broken[0]
    return _agreeing(found)


def _class_lists(folder: Path) -> list[_Description]:
    files = sorted(file for pattern in _CLASS_LISTS for file in folder.glob(pattern))
    lines = {file: read_text(file).strip().split("\n") for file in files}
    return [_Description(file, dict(enumerate(map(str.strip, lines[file]))), {}) for file in files]


def _agreeing(found: Sequence[_Description]) -> _Description | None:
    for other in found:
        if other.names != found[0].names:
            raise DataError(
                f"{found[0].file} and {other.file} name the classes differently. "
                "Give the YAML file that applies, or each list's folder by itself."
            )
    return found[0] if found else None


class _TextLoader(UniqueKeys, yaml.BaseLoader):
    """Text alone: a class may be called "no"."""


def _read_yaml(file: Path) -> _Description | None:
    try:
        fields = yaml.load(read_text(file), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        raise DataError(
            f"{file}{f', line {mark.line + 1}' if mark else ''}: not valid YAML. "
            "Write each setting and class once, as in names: [fake, real], with a space after the colon."
        ) from error
    if not isinstance(fields, dict) or "names" not in fields or not any(map(parse_split, fields)):
        return None
    names = fields["names"]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(key.isdecimal() and isinstance(names[key], str) for key in names):
        raise DataError(f"{file}: `names` must list the classes, once, as in names: [fake, real].")
    return _Description(file, {int(number): name.strip() for number, name in names.items()}, fields)


def _read_described(description: _Description, root: Path) -> Listing:
    split_of: dict[str, str | None] = {}
    absent, repeated = [], []
    for split in (TRAIN, VALIDATION, TEST):
        values = [value for key, value in description.fields.items() if parse_split(key) == split]
        for place in itertools.chain.from_iterable(each if isinstance(each, list) else [each] for each in values):
            if not isinstance(place, str) or place in ("", "null", "~"):
                continue
            pictures = _pictures_at(place, description, root)
            absent += [] if pictures else [place]
            repeated += [place] if any(split_of.get(path, split) != split for path in pictures) else []
            split_of |= {path: split for path in pictures if path not in split_of}
    if not split_of:
        raise DataError(f"{description.file}: there are no pictures at {absent}. Give the paths from its own folder.")
    _check_order(description, root, split_of)
    listing = _read_pictures(split_of, description, root)
    listing.notes += problem("absent_folder", f"place(s) in {description.file.name!r} hold no pictures", absent)
    listing.notes += problem("left_out", "place(s) repeat pictures of an earlier split, which keeps them", repeated)
    return listing


def _check_order(description: _Description, root: Path, pictures: Iterable[str]) -> None:
    """A labelling tool keeps its own list beside the boxes. A YAML file in another order would swap the classes."""
    names = {number: name.casefold() for number, name in description.names.items()}
    one_a_folder = {path.rpartition("/")[0]: path for path in pictures}.values()
    for file in filter(None, (_label_file(root / path) for path in one_a_folder)):
        for other in _class_lists(file.parent):
            theirs = {number: name.casefold() for number, name in other.names.items()}
            if theirs != names and set(theirs.values()) == set(names.values()):
                raise DataError(
                    f"{description.file} and {other.file} list the classes in different orders. "
                    "Give both the order that the boxes were drawn with."
                )


def _pictures_at(place: str, description: _Description, root: Path) -> list[str]:
    """Return the pictures of a folder, or of a text file that lists them, relative to `root`."""
    if not (found := _locate(place, description)):
        return []
    if found.is_dir():
        return [path for path in _below(found, root) if not has_video_suffix(path)]
    lines = filter(None, map(str.strip, read_text(found).splitlines()))
    beside = description._replace(file=found, fields={"path": str(description.file.parent.absolute())})
    return [_relative(_locate(line, beside) or found.parent / line, root) for line in lines]


def _below(folder: Path, root: Path) -> list[str]:
    prefix = _relative(folder, root)
    return [path if prefix == "." else f"{prefix}/{path}" for path in media_paths(folder)]


def _locate(place: str, description: _Description) -> Path | None:
    """Find a path that was written on another machine, or from inside a split's folder as Roboflow does."""
    folder, base = description.file.parent, description.fields.get("path")
    path = Path(place.replace("\\", "/"))
    parts = [part for part in path.parts if part != ".."]
    candidates = [folder / base.replace("\\", "/") / path] if base and isinstance(base, str) else []
    candidates += [folder.joinpath(*parts), folder / path]
    # The last name alone, such as "images", could be another split's.
    candidates += [folder.joinpath(*parts[start:]) for start in range(1, len(parts)) if parts[start:] != ["images"]]
    return next((each for each in candidates if os.path.exists(each)), None)  # noqa: PTH110, for too long a name.


def _relative(path: Path, root: Path) -> str:
    path, root = Path(os.path.abspath(path)), Path(os.path.abspath(root))  # noqa: PTH100, which keeps links.
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _label_file(picture: Path) -> Path | None:
    """Return the boxes' file: in `labels` where the picture is in `images`, or else beside it."""
    parts = picture.absolute().with_suffix(".txt").parts
    last = max((level for level, name in enumerate(parts) if name.casefold() == "images"), default=None)
    apart = [Path(*parts[:last], name, *parts[last + 1 :]) for name in ("labels", "Labels")] if last else []
    return next((file for file in [*apart, Path(*parts)] if file.is_file()), None)


def _has_boxes(folder: Path, pictures: Sequence[str]) -> bool:
    for path in pictures[:: max(1, len(pictures) // _PICTURES_TO_TRY)]:
        with contextlib.suppress(DataError, ValueError):
            if (file := _label_file(folder / path)) and _parse(read_text(file).strip().partition("\n")[0], False):
                return True
    return False


def _read_pictures(split_of: Mapping[str, str | None], description: _Description | None, root: Path) -> Listing:
    words = label_words(description.names) if description else {}
    pictures = (
        Annotated(path, list(_read_boxes(root, Entry(path, None, split), description, words)))
        for path, split in split_of.items()
    )
    fix = "Each needs a .txt file of its name: beside it, or in `labels` where the picture is in `images`."
    return list_annotated("YOLO", root, pictures, fix)


def _read_boxes(
    root: Path, picture: Entry, description: _Description | None, words: Mapping[int, str]
) -> Iterator[Entry]:
    if not (file := _label_file(root / picture.path)):
        return
    lines = {text: number for number, line in enumerate(read_text(file).split("\n"), 1) if (text := line.strip())}
    for text, line in lines.items():
        blank = picture._replace(origin=str(file), line=line)
        try:
            number, box = _parse(text, has_keypoints=bool(description and "kpt_shape" in description.fields))
        except ValueError:
            yield blank._replace(fault=f"expected a line like {_EXAMPLE}. Found {text[:80]!r}.")
            continue
        if not description:
            yield with_box(blank, str(number), str(number), box)
        elif number in words:
            yield with_box(blank, description.names[number], words[number], box)
        else:
            yield blank._replace(fault=f"the class {number} has no name. Add it to {description.file}.")


def _parse(line: str, has_keypoints: bool) -> tuple[int, ListedBox]:
    """Return a line's class, and its box from the top left corner. Raises `ValueError`."""
    number, *values = map(float, line.split())
    if has_keypoints or len(values) == 5:  # The fifth is a detector's confidence.
        values = values[:4]
    is_fractions = all(abs(value) <= _MAX_FRACTION for value in values)
    if not (number.is_integer() and is_fractions and len(values) >= 4) or len(values) % 2:
        raise ValueError(line)
    if len(values) == 4:
        x, y, width, height = values
        return int(number), (x - width / 2, y - height / 2, width, height)
    across, down = values[::2], values[1::2]
    return int(number), (min(across), min(down), max(across) - min(across), max(down) - min(down))
