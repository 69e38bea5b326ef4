"""What would spoil a result: leaks between splits, missing classes, unreadable files and shortcuts."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict

from spl_uad_hf.data.face_cache import CLAMPED, DISCARDED
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LABELS, LIVE, TRAIN

UNLABELLED = "unlabelled"
TINY_CLASS = 30  # With fewer samples, one error moves a rate by over three points.
_EXAMPLES_IN_A_MESSAGE = 3
_FILES_IN_AN_ERROR = 50
_SHARED = {"subject": "subject(s)", "video": "video(s)", "digest": "identical file(s)"}
MIN_SAMPLES = 10  # For a shortcut.
MIN_GAP = 0.5  # Between the shares of live and of attack samples that a rule picks out: 75% balanced accuracy.

logger = logging.getLogger(__name__)


class Problem(NamedTuple):
    """One finding: a `kind` for programs, a sentence for people, and every file, subject or video concerned."""

    kind: str
    message: str
    items: tuple[str, ...] = ()


def check_for_training(splits: DatasetDict) -> None:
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
    if absent := _absent_classes(table[table["split"] == TRAIN]):
        raise DataError(f"The train split has no {' and no '.join(absent)} samples. Add some with another --data.")
    for problem in find_problems(table):
        logger.warning("%s", problem.message)


def summarise(splits: DatasetDict) -> dict[str, Any]:
    """Return each split's counts by label, attack type and source, and the problems, ready for JSON."""
    table = tabulate(splits)
    by_split = _grouped(table, "split")
    return {
        "splits": {split: _count_labels(rows) for split, rows in by_split.items()},
        "attack_types": {
            split: dict(sorted(Counter(rows["attack_type"].dropna()).items())) for split, rows in by_split.items()
        },
        "sources": {
            split: {source: _count_labels(own) for source, own in _grouped(rows, "source").items()}
            for split, rows in by_split.items()
        },
        "problems": [problem._asdict() for problem in find_problems(table)],
    }


def tabulate(splits: DatasetDict) -> pd.DataFrame:
    """Return the rows of all splits, without their pixels, with a `split` column and with labels by name."""
    return pd.concat([_tabulate_split(rows).assign(split=name) for name, rows in splits.items()], ignore_index=True)


def find_problems(table: pd.DataFrame) -> list[Problem]:
    """Return everything in `tabulate`'s table that would spoil a result, the worst first."""
    readable = table[table["error"].isna()]
    labelled = readable[readable["label"] != UNLABELLED]
    return [
        *_problem("unreadable", "file(s) cannot be read", _unreadable_files(table)),
        *_leaks(readable),
        *_contradictions(labelled),
        *_class_problems(table),
        *(Problem("shortcut", message) for message in _shortcuts(labelled)),
        *_face_problems(readable),
        *_folder_types(readable),
    ]


def _tabulate_split(rows: Dataset) -> pd.DataFrame:
    table = rows.remove_columns(["file", "image", "frames"]).to_pandas()
    return table.assign(label=np.array([*LABELS, UNLABELLED])[table["label"].fillna(len(LABELS)).astype(int)])


def _grouped(table: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in table.groupby(column, sort=False)}


def _count_labels(rows: pd.DataFrame) -> dict[str, int]:
    counts = Counter(rows["label"])
    return {label: counts[label] for label in (*LABELS, UNLABELLED) if counts[label]}


def _problem(kind: str, sentence: str, found: Iterable[str]) -> Iterator[Problem]:
    if items := tuple(found):
        # `repr` keeps a name's control characters from reaching the terminal.
        examples = ", ".join(item if kind == "unreadable" else repr(item) for item in items[:_EXAMPLES_IN_A_MESSAGE])
        more = ", ..." if len(items) > _EXAMPLES_IN_A_MESSAGE else "."
        yield Problem(kind, f"{len(items):,} {sentence}: {examples}{more}", items)


def _unreadable_files(table: pd.DataFrame) -> list[str]:
    rows = table[table["error"].notna()]
    return [f"{path!r} ({repr(error)[1:-1]})" for path, error in zip(rows["path"], rows["error"], strict=True)]


def _leaks(table: pd.DataFrame) -> Iterator[Problem]:
    splits = _grouped(table, "split")
    for (column, things), (first, second) in itertools.product(_SHARED.items(), itertools.combinations(splits, 2)):
        rows = splits[second].dropna(subset=column).drop_duplicates(column)
        shared = rows.loc[rows[column].isin(splits[first][column]), "path" if column == "digest" else column]
        kind = "shared_picture" if column == "digest" else f"shared_{column}"
        yield from _problem(kind, f"{things} in both {first!r} and {second!r}, which flatters results", shared)


def _contradictions(table: pd.DataFrame) -> Iterator[Problem]:
    is_live = table["label"] == LIVE
    both = table.loc[is_live & table["digest"].isin(table.loc[~is_live, "digest"]), "path"]
    yield from _problem("contradiction", "live file(s) also listed as an attack", both)


def _absent_classes(rows: pd.DataFrame) -> list[str]:
    labels = set(rows["label"]) - {UNLABELLED}
    return [name for name, present in (("live", LIVE in labels), ("attack", labels - {LIVE})) if not present]


def _class_problems(table: pd.DataFrame) -> Iterator[Problem]:
    for split, rows in _grouped(table, "split").items():
        counts = _count_labels(rows)
        if unlabelled := counts.pop(UNLABELLED, 0):
            yield Problem(
                "unlabelled",
                f"{split!r} has {unlabelled:,} file(s) with no label. A label column gives one, or a folder "
                "named live, physical, digital or attack.",
            )
        if counts:
            for name in _absent_classes(rows):
                yield Problem("absent_class", f"{split!r} has no {name} samples.")
        if tiny := [f"{count} {label}" for label, count in counts.items() if count < TINY_CLASS]:
            yield Problem("tiny_class", f"{split!r} has only {', '.join(tiny)} sample(s): too few to rely on.")


def _folder_types(table: pd.DataFrame) -> Iterator[Problem]:
    from_folders = table["private"].map(lambda columns: "attack_type" in columns).astype(bool)
    people = table.loc[table["label"] == LIVE, "subject"].dropna()
    yield from _problem(
        "folder_type",
        "folder(s) are read as attack types, but may be people or clips, so a carved split does not divide them "
        "(for a type on both sides, give a validation folder, or a manifest with an attack_type column)",
        table.loc[from_folders & ~table["subject"].isin(people), "attack_type"].dropna().unique(),
    )


def _face_problems(table: pd.DataFrame) -> Iterator[Problem]:
    yield from _problem(
        "no_face",
        f"of {len(table):,} files show no face that was found",
        table.loc[~table["face_found"].astype(bool), "path"],
    )
    for repair, sentence in (
        (CLAMPED, "listed box(es) reach past the picture's edge, and are clamped"),
        (DISCARDED, "listed box(es) are empty, tiny or outside the picture, so the face is found anew"),
    ):
        yield from _problem(f"box_{repair}", sentence, table.loc[table["box_repair"] == repair, "path"])


def _shortcuts(table: pd.DataFrame) -> Iterator[str]:
    """Describe each simple rule that tells the attacks of a type, or of a label with no type, from the live files."""
    table = table.assign(
        size=table["width"].astype(int).astype(str) + "x" + table["height"].astype(int).astype(str),
        kind=table["attack_type"].fillna(table["label"]),
        source=table["source"].fillna(""),
    )
    all_live = table[table["label"] == LIVE]
    for (source, kind), attacks in table[table["label"] != LIVE].groupby(["source", "kind"]):
        # A size that tells one source from another is harmless, as long as the source has live files too.
        own_live = all_live[all_live["source"] == source]
        live, whose = (own_live, "its") if source and len(own_live) >= MIN_SAMPLES else (all_live, "all")
        where = f" in {source!r}" if source else ""
        if min(len(live), len(attacks)) < MIN_SAMPLES:
            continue
        rules = {
            "file format": _telling_value(live["format"], attacks["format"]),
            "size": _telling_value(live["size"], attacks["size"])
            or _telling_height(live["height"], attacks["height"]),
        }
        for name, rule in rules.items():
            if rule:
                what, attack_share, live_share = rule
                yield (
                    f"The {name} gives the class away: {attack_share:.0%} of the {kind!r} files{where} are {what}, "
                    f"and {live_share:.0%} of {whose} live ones."
                )


def _telling_value(live: pd.Series, attacks: pd.Series) -> tuple[str, float, float] | None:
    attack_shares, live_shares = attacks.value_counts(normalize=True).align(
        live.value_counts(normalize=True), fill_value=0
    )
    gaps = (attack_shares - live_shares).abs()
    value = gaps.idxmax()
    return (str(value), attack_shares[value], live_shares[value]) if gaps[value] > MIN_GAP else None


def _telling_height(live: pd.Series, attacks: pd.Series) -> tuple[str, float, float] | None:
    heights = np.union1d(live, attacks)
    live_shares, attack_shares = (
        np.searchsorted(np.sort(side), heights, side="right") / len(side) for side in (live, attacks)
    )
    gaps = np.abs(attack_shares - live_shares)
    best = int(gaps.argmax())
    if gaps[best] <= MIN_GAP:
        return None
    return f"at most {heights[best]:.0f} pixels high", attack_shares[best], live_shares[best]
