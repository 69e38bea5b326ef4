"""Roboflow's COCO export: `_annotations.coco.json` beside the pictures of each split."""

from collections.abc import Sequence
from pathlib import Path

from spl_uad_hf.data.layouts.base import read_json
from spl_uad_hf.data.listing import Entry, Listing
from spl_uad_hf.data.readers.annotations import Annotated, label_words, list_annotated, split_of_folders, with_box
from spl_uad_hf.errors import DataError

_FILE = "_annotations.coco.json"


def find_coco(folder: Path, paths: Sequence[str]) -> Listing | None:
    """List the exports in a folder, if there are any. `paths` are its media."""
    prefixes = dict.fromkeys("".join(path.rpartition("/")[:2]) for path in paths)
    if not (annotated := [prefix for prefix in prefixes if (folder / prefix / _FILE).is_file()]):
        return None
    pictures = {each.path: each for prefix in annotated for each in _read(folder / prefix / _FILE, prefix)}
    pictures |= {path: Annotated(path, []) for path in paths if path not in pictures}
    return list_annotated("COCO", folder, pictures.values(), "Export the dataset with its annotations.")


def _read(file: Path, prefix: str) -> list[Annotated]:
    content = read_json(file)
    try:
        names = {each["id"]: str(each["name"]) for each in content["categories"]}
        images = {each["id"]: each for each in content["images"]}
        pictures = {key: Annotated(prefix + each["file_name"], []) for key, each in images.items()}
        words, split = label_words(names), split_of_folders(prefix)
        for each in content["annotations"]:
            image, picture, number = images[each["image_id"]], pictures[each["image_id"]], each["category_id"]
            sides = (float(image["width"]), float(image["height"])) * 2
            box = tuple(float(value) / side for value, side in zip(each["bbox"], sides, strict=True))
            picture.entries.append(with_box(Entry(picture.path, None, split), names[number], words[number], box))
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise DataError(f"{file} is not in COCO's format ({error!r}). Export it again.") from error
    return list(pictures.values())
