"""Which of the data's attack types a model may name, and which of them become classes."""

import unicodedata
from collections import Counter
from pathlib import PurePosixPath

from datasets import Dataset

from spl_uad_hf.labels import FAMILIES, LABELS, LIVE, SIMULATED
from spl_uad_hf.model.descriptions import Descriptions

OTHER = "other"
MIN_PRESENTATIONS = 20  # Fewer are too few to teach a class by themselves.
MAX_NEW_CLASSES = 8  # For each family. Every class costs a pass of the text tower in every step.
MAX_NAME_BYTES = 32  # So that a name's sentence fits any text tower.


def public_types(rows: Dataset, descriptions: Descriptions) -> list[str | None]:
    """Return each row's attack type. An undescribed one that is a folder's name may be a person's, and is "other"."""
    described = {name for classes in descriptions.values() for name in classes}

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))

    def is_private(name: str, path: str) -> bool:
        return name not in described and letters(name) in map(letters, PurePosixPath(path).parent.parts)

    pairs = list(zip(rows["attack_type"], rows["path"], strict=True))
    private = {name for name, path in pairs if name and is_private(name, path)}
    return [OTHER if name in private else name for name, _ in pairs]


def with_classes_from(rows: Dataset, descriptions: Descriptions) -> Descriptions:
    """Add the commonest types that have no description, each described by its name.

    Types that share no trace, such as composites and generated faces, are learnt worse as one class.
    """
    counts = Counter(zip((LABELS[label] for label in rows["label"]), public_types(rows, descriptions), strict=True))
    extended = {}
    for family in FAMILIES:
        names = [
            name
            for (label, name), count in counts.most_common()
            if label == family and count >= MIN_PRESENTATIONS and name
            if name not in (LIVE, OTHER, *descriptions[family]) and not name.startswith(SIMULATED)
        ]
        extended[family] = descriptions[family] | {name: [_sentence(name)] for name in names[:MAX_NEW_CLASSES]}
    return extended


def _sentence(name: str) -> str:
    return "a fake face, " + name.replace("_", " ").encode()[:MAX_NAME_BYTES].decode(errors="ignore")
