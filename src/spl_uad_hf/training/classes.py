"""What a run takes from its data: the rows whose label is sure, the classes, and the names that it may publish."""

import logging
from collections import Counter
from collections.abc import Iterable

from datasets import Dataset, DatasetDict, Value

from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import FAMILIES, FAMILY_OF_TYPE, LABELS, LIVE, SIMULATED
from spl_uad_hf.model.descriptions import Descriptions

OTHER = "other"
MIN_PRESENTATIONS = 20  # Fewer are too few to teach a class by themselves.
MAX_NEW_CLASSES = 8  # For each family. Every class costs a pass of the text tower in every step.
MAX_NAME_BYTES = 32  # So that a name's sentence fits any text tower.

_CROWDED = "show several faces, of which the label may mean any"
_EMPTY = "show no face that was found"

logger = logging.getLogger(__name__)


def rows_to_learn_from(rows: Dataset) -> list[int]:
    """Return the rows whose label surely belongs to their face: a live person may be holding the attack."""
    kept, left_out, labels = [], Counter[tuple[str, str]](), set()
    listed = {LIVE if LABELS[label] == LIVE else "attack" for label in rows.unique("label")}
    for index, row in enumerate(rows.select_columns(["label", "frames", "face_found", "box_listed"])):
        kind = LIVE if LABELS[row["label"]] == LIVE else "attack"
        is_crowded = any(len(frame["boxes"]) > 1 for frame in row["frames"])
        if not row["box_listed"] and (is_crowded or not row["face_found"]):
            left_out[_CROWDED if is_crowded else _EMPTY, kind] += 1
        else:
            kept.append(index)
            labels.add(kind)
    notes = [
        f"{left_out[cause, LIVE]:,} live and {left_out[cause, 'attack']:,} attack files {cause}, and are left out of "
        "training. To keep one, list its face's box in a manifest."
        for cause in dict.fromkeys(cause for cause, _ in left_out)
    ]
    if absent := listed - labels:
        raise DataError(" ".join([f"No {' or '.join(sorted(absent))} file is left to train on.", *notes]))
    for note in notes:
        logger.warning("%s", note)
    return kept


def with_classes_from(rows: Dataset, descriptions: Descriptions) -> Descriptions:
    """Add the commonest types that have no description, each described by its name, or by a private name's alias.

    Types that share no trace, such as composites and generated faces, are learnt worse as one class.
    """
    aliases = _type_aliases(rows, descriptions)
    counts = Counter(zip((LABELS[label] for label in rows["label"]), rows["attack_type"], strict=True))
    extended = {}
    for family in FAMILIES:
        names = [
            aliases.get(name, name)
            for (label, name), count in counts.most_common()
            if label == family and count >= MIN_PRESENTATIONS and name
            if name not in (LIVE, OTHER, *descriptions[family]) and not name.startswith(SIMULATED)
        ]
        extended[family] = descriptions[family] | {name: [_sentence(name)] for name in names[:MAX_NEW_CLASSES]}
    return extended


def with_public_names(splits: DatasetDict, descriptions: Descriptions, origin: Dataset | None) -> DatasetDict:
    """Replace each type and source that came from a path, since it may be a person's name.

    Args:
        splits: The run's data.
        descriptions: The model's. A private type gets the alias of its class there, or else becomes "other".
        origin: The rows that its classes were taken from. None for an earlier run's, whose aliases mean other types.
    """
    described = _class_names(descriptions)
    aliases = {} if origin is None else _type_aliases(origin, descriptions)
    classes = {name: alias for name, alias in aliases.items() if alias in described}
    hidden = _private_names(splits.values(), "attack_type", {*described, *FAMILY_OF_TYPE})
    sources = _aliases(splits.values(), "source", "source", set())
    for name, alias in (classes | sources).items():
        logger.info("The model calls %r %s, since a name from a path is never published.", name, alias)
    types = dict.fromkeys(hidden, OTHER) | classes
    return DatasetDict(
        {split: _renamed(_renamed(rows, "attack_type", types), "source", sources) for split, rows in splits.items()}
    )


def with_types_of(rows: Dataset, descriptions: Descriptions) -> Dataset:
    """Return the rows with no attack types but these classes, so that they give no others."""
    others = set(rows["attack_type"]) - _class_names(descriptions)
    return _renamed(rows, "attack_type", dict.fromkeys(others, OTHER))


def _class_names(descriptions: Descriptions) -> set[str]:
    return {name for classes in descriptions.values() for name in classes}


def _type_aliases(rows: Dataset, descriptions: Descriptions) -> dict[str, str]:
    return _aliases([rows], "attack_type", "unnamed", {OTHER, *_class_names(descriptions), *FAMILY_OF_TYPE})


def _aliases(splits: Iterable[Dataset], column: str, stem: str, public: set[str]) -> dict[str, str]:
    """Number the private names, commonest first. Not a hash, which a list of likely names would undo."""
    splits = list(splits)
    names, taken = _private_names(splits, column, public), {name for rows in splits for name in rows[column][:]}
    free = (alias for number in range(1, 2 * len(taken) + 1) if (alias := f"{stem}_{number}") not in taken)
    return dict(zip(names, free, strict=False))


def _private_names(splits: Iterable[Dataset], column: str, public: set[str]) -> list[str]:
    """Return the names in a column that the user gave nowhere but in a path, commonest first."""
    pairs = [pair for rows in splits for pair in zip(rows[column][:], rows["private"][:], strict=True)]
    given = public | {name for name, private in pairs if column not in private}
    return [name for name, _ in Counter(name for name, _ in pairs if name and name not in given).most_common()]


def _renamed(rows: Dataset, column: str, names: dict[str, str]) -> Dataset:
    values = [name and names.get(name, name) for name in rows[column][:]]
    return rows.remove_columns(column).add_column(column, values, feature=Value("string")) if names else rows


def _sentence(name: str) -> str:
    return "a fake face, " + name.replace("_", " ").encode()[:MAX_NAME_BYTES].decode(errors="ignore")
