"""What would spoil a result: leaks between splits, missing classes, unreadable files and shortcuts."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict

from spl_uad_hf.data.face_cache import CLAMPED, DISCARDED, FACELESS
from spl_uad_hf.data.listing import Problem, problem
from spl_uad_hf.data.shortcuts import find_shortcuts
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LABELS, LIVE, TRAIN

UNLABELLED = "unlabelled"
TINY_CLASS = 30  # With fewer samples, one error moves a rate by over three points.
_FILES_IN_AN_ERROR = 50
_SHARED = {
    "subject": "subject(s)",
    "video": "video(s), or original(s) by Roboflow's file names,",
    "digest": "identical file(s)",
}

logger = logging.getLogger(__name__)


def check_for_training(splits: DatasetDict, live_only: bool = False) -> None:
    """Stop for unreadable files, or for want of live or attack samples in train. Log every other problem."""
    if TRAIN not in splits:
        raise DataError(f"The data has no train split, only {', '.join(map(repr, splits))}.")
    table = tabulate(splits)
    unreadable = _unreadable_files(table)
    if unreadable:
        lines = [f"{len(unreadable):,} file(s) cannot be read. Repair them, or take them out of the data:"]
        lines += unreadable[:_FILES_IN_AN_ERROR]
        if len(unreadable) > _FILES_IN_AN_ERROR:
            lines.append("... `spl-uad inspect --format json` lists them all.")
        raise DataError("\n  ".join(lines))
    if live_only and (table["label"] != LIVE).any():
        raise DataError("--assume_live takes live captures alone, and this data has others. Leave the option out.")
    if not live_only and (absent := _absent_classes(table[table["split"] == TRAIN])):
        remedy = ", or tune a trained model with --init_from and --assume_live" * (absent == ["attack"])
        raise DataError(
            f"The train split has no {' and no '.join(absent)} samples. Add some with another --data{remedy}."
        )
    for found in find_problems(table):
        if not (live_only and found.kind in ("absent_class", "tiny_class")):
            logger.warning("%s", found.message)


def summarise(splits: DatasetDict, notes: Iterable[Problem] = ()) -> dict[str, Any]:
    """Return each split's counts by label, attack type and source, and the problems, ready for JSON."""
    table = tabulate(splits)
    by_split = _grouped(table, "split")
    return {
        "splits": {split: _count_labels(rows) for split, rows in by_split.items()},
        "attack_types": {
            split: dict(sorted(Counter(rows["attack_type"].dropna()).items())) for split, rows in by_split.items()
        },
        "sources": {split: _count_by_source(rows) for split, rows in by_split.items()},
        "problems": [found._asdict() for found in [*notes, *find_problems(table)]],
    }


def tabulate(splits: DatasetDict) -> pd.DataFrame:
    """Return the rows of all splits, without their pixels, with a `split` column and with labels by name."""
    return pd.concat([_tabulate_split(rows).assign(split=name) for name, rows in splits.items()], ignore_index=True)


def find_problems(table: pd.DataFrame) -> list[Problem]:
    """Return everything in `tabulate`'s table that would spoil a result, the worst first."""
    readable = table[table["error"].isna()]
    labelled = readable[readable["label"] != UNLABELLED]
    return [
        *problem("unreadable", "file(s) cannot be read", _unreadable_files(table)),
        *_leaks(readable),
        *_contradictions(labelled),
        *_class_problems(table),
        *find_shortcuts(labelled),
        *_face_problems(readable),
        *_folder_types(readable),
    ]


def _tabulate_split(rows: Dataset) -> pd.DataFrame:
    table = rows.remove_columns(["file", "image", "frames"]).to_pandas()
    return table.assign(label=np.array([*LABELS, UNLABELLED])[table["label"].fillna(len(LABELS)).astype(int)])


def _grouped(table: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in table.groupby(column, sort=False)}


def _count_labels(rows: pd.DataFrame) -> dict[str, int]:
    return _in_order(rows["label"].value_counts().to_dict())


def _count_by_source(rows: pd.DataFrame) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for (source, label), count in rows.groupby(["source", "label"], sort=False).size().items():
        counts[source][label] = count
    return {source: _in_order(own) for source, own in counts.items()}


def _in_order(counts: Mapping[Any, int]) -> dict[str, int]:
    return {label: counts[label] for label in (*LABELS, UNLABELLED) if label in counts}


def _unreadable_files(table: pd.DataFrame) -> list[str]:
    rows = table[table["error"].notna()]
    return [f"{path!r} ({repr(error)[1:-1]})" for path, error in zip(rows["path"], rows["error"], strict=True)]


def _leaks(table: pd.DataFrame) -> Iterator[Problem]:
    # As numbers, which pandas looks up far faster than Arrow's strings.
    codes = {f"{column}_code": table[column].factorize()[0] for column in _SHARED}
    splits = _grouped(table[["split", "path", *_SHARED]].assign(**codes), "split")
    for (column, things), (first, second) in itertools.product(_SHARED.items(), itertools.combinations(splits, 2)):
        rows = splits[second].dropna(subset=column).drop_duplicates(code := f"{column}_code")
        shared = rows.loc[rows[code].isin(splits[first][code]), "path" if column == "digest" else column]
        kind = "shared_picture" if column == "digest" else f"shared_{column}"
        yield from problem(kind, f"{things} in both {first!r} and {second!r}, which flatters results", shared)


def _contradictions(table: pd.DataFrame) -> Iterator[Problem]:
    table = table[table["digest"].duplicated(keep=False) & (table["box_repair"] != FACELESS)]
    # One picture may hold a live face and an attack, each with its own box.
    is_live, faces = table["label"] == LIVE, table.groupby(["digest", "examination"], dropna=False).ngroup()
    both = table.loc[is_live & faces.isin(faces[~is_live]), "path"]
    yield from problem("contradiction", "live file(s) also listed as an attack", both)


def _absent_classes(rows: pd.DataFrame) -> list[str]:
    labels = set(rows["label"]) - {UNLABELLED}
    return [name for name, present in (("live", LIVE in labels), ("attack", labels - {LIVE})) if not present]


def _class_problems(table: pd.DataFrame) -> Iterator[Problem]:
    for split, rows in _grouped(table, "split").items():
        counts = _count_labels(rows)
        counts.pop(UNLABELLED, None)
        yield from problem(
            "unlabelled",
            f"file(s) in {split!r} have no label (a label column gives one, or a folder named live, physical, "
            "digital or attack)",
            rows.loc[rows["label"] == UNLABELLED, "path"],
        )
        if counts:
            for name in _absent_classes(rows):
                yield Problem("absent_class", f"{split!r} has no {name} samples.")
        if tiny := [f"{count} {label}" for label, count in counts.items() if count < TINY_CLASS]:
            yield Problem("tiny_class", f"{split!r} has only {', '.join(tiny)} sample(s): too few to rely on.")


def _folder_types(table: pd.DataFrame) -> Iterator[Problem]:
    from_folders = table["private"].map(lambda columns: "attack_type" in columns).astype(bool)
    people = table.loc[table["label"] == LIVE, "subject"].dropna()
    yield from problem(
        "folder_type",
        "folder(s) are read as attack types, but may be people or clips, so a carved split does not divide them "
        "(for a type on both sides, give a validation folder, or a manifest with an attack_type column)",
        table.loc[from_folders & ~table["subject"].isin(people), "attack_type"].dropna().unique(),
    )


def _face_problems(table: pd.DataFrame) -> Iterator[Problem]:
    yield from problem(
        "no_face",
        f"of {len(table):,} files show no face that was found",
        table.loc[~table["face_found"].astype(bool) & (table["box_repair"] != FACELESS), "path"],
    )
    for repair, sentence in (
        (CLAMPED, "listed box(es) reach past the picture's edge, and are clamped"),
        (DISCARDED, "listed box(es) are empty, tiny or outside the picture, so the face is found anew"),
        (FACELESS, "listed box(es) hold no face that was found, so they are not trained on, and count as refused"),
    ):
        yield from problem(f"box_{repair}", sentence, table.loc[table["box_repair"] == repair, "path"])
