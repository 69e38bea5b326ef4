"""What tells live from attack without a look at the face: the source, the size or the file format."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spl_uad_hf.data.listing import Problem
from spl_uad_hf.labels import LIVE, TRAIN, parse_label

MIN_SAMPLES = 10
MIN_GAP = 0.5  # Between the shares of live and of attack samples that a rule picks out: 75% balanced accuracy.
MIN_ONE_SIDED = 0.25  # The share of a class that comes from sources which lack the other class.
_SOURCES_IN_A_MESSAGE = 5


class _Rule(NamedTuple):
    """What some files are, and the shares of the attacks and of the live files that are so."""

    what: str
    attack_share: float
    live_share: float

    @property
    def gap(self) -> float:
        return abs(self.attack_share - self.live_share)


class _Files(NamedTuple):
    """A summary of files, against which another is held in a time that depends on that one's size alone."""

    formats: dict[str, float]
    sizes: dict[str, float]
    heights: NDArray[np.int64]


def find_shortcuts(table: pd.DataFrame) -> Iterator[Problem]:
    """Yield the shortcuts in the readable, labelled rows of `tabulate`."""
    if table.empty:
        return
    # What a model learns lies in train. In data that has none, a shortcut flatters the rates.
    split = TRAIN if (table["split"] == TRAIN).any() else table["split"].iloc[0]
    yield from _telling_source(table[table["split"] == split], split)
    yield from (Problem("shortcut", message) for message in _telling_files(table))


def _telling_source(rows: pd.DataFrame, split: str) -> Iterator[Problem]:
    is_live, sources = rows["label"] == LIVE, rows["source"].fillna("")
    counts = pd.DataFrame({"live": is_live, "attack": ~is_live}).groupby(sources).sum()
    if counts.sum().min() < MIN_SAMPLES:
        return
    # A folder named `live` that was given by itself is no source. A tiny one has one class by chance.
    is_source = (counts.sum(axis=1) >= MIN_SAMPLES) & counts.index.map(parse_label).isna()
    shares = (counts / counts.sum())[is_source]
    gaps = shares["live"] - shares["attack"]
    gap = (gaps.abs().sum() + abs(gaps.sum())) / 2  # The others count as one source.
    one_sided = shares[(shares == 0).any(axis=1)]
    if gap <= MIN_GAP and one_sided.sum().max() <= MIN_ONE_SIDED:
        return
    telling = gaps if one_sided.empty else gaps[one_sided.index]
    names = list(telling.abs().sort_values(ascending=False, kind="stable").index)
    examples = ", ".join(
        f"{name!r} {counts['live'][name]:,} / {counts['attack'][name]:,}" for name in names[:_SOURCES_IN_A_MESSAGE]
    )
    yield Problem(
        "source_shortcut",
        f"The source alone predicts the label in {split!r}, with {(1 + gap) / 2:.0%} balanced accuracy, so a model "
        f"can learn the camera in place of the attack. Live / attack: {examples}"
        f"{', ...' if len(names) > _SOURCES_IN_A_MESSAGE else '.'} "
        "Add the missing class to these sources, and evaluate on a source that training lacks.",
        tuple(names),
    )


def _telling_files(table: pd.DataFrame) -> Iterator[str]:
    """Describe each simple rule that tells the attacks of a type, or of a label with no type, from the live files."""
    kinds = table["attack_type"].fillna(table["label"]).mask(table["label"] == LIVE, "")
    columns = [table["source"].fillna(""), kinds, table["format"], table["width"], table["height"]]
    tallies: dict[tuple[str, str], Counter[tuple[str, int, int]]] = defaultdict(Counter)
    all_live = Counter[tuple[str, int, int]]()
    for (source, kind, file_format, width, height), count in table.groupby(columns).size().items():
        for tally in [tallies[source, kind]] if kind else [tallies[source, kind], all_live]:
            tally[file_format, int(width), int(height)] += count
    if all_live.total() < MIN_SAMPLES:
        return
    files = {key: _summarise(tally) for key, tally in tallies.items() if tally.total() >= MIN_SAMPLES}
    every_live = _summarise(all_live)
    for (source, kind), attacks in files.items():
        if not kind:
            continue
        # A size that tells one source from another is harmless, as long as the source has live files too.
        live, whose = (files[source, ""], "its") if source and (source, "") in files else (every_live, "all")
        by_size = _telling_value(live.sizes, attacks.sizes)
        rules = {
            "file format": _telling_value(live.formats, attacks.formats),
            "size": by_size if by_size.gap > MIN_GAP else _telling_height(live.heights, attacks.heights),
        }
        for name, rule in rules.items():
            if rule.gap > MIN_GAP:
                yield (
                    f"The {name} gives the class away: {rule.attack_share:.0%} of the {kind!r} files"
                    f"{f' in {source!r}' if source else ''} are {rule.what}, "
                    f"and {rule.live_share:.0%} of {whose} live ones."
                )


def _summarise(tally: Counter[tuple[str, int, int]]) -> _Files:
    formats, sizes, total = Counter[str](), Counter[str](), tally.total()
    for (file_format, width, height), count in tally.items():
        formats[file_format] += count
        sizes[f"{width}x{height}"] += count
    shares = ({value: count / total for value, count in each.most_common()} for each in (formats, sizes))
    heights = np.sort(np.repeat([height for *_, height in tally], list(tally.values())))
    return _Files(next(shares), next(shares), heights)


def _telling_value(live: dict[str, float], attacks: dict[str, float]) -> _Rule:
    # A gap of over a half needs a value that over half of one side has, which is that side's first.
    commonest = (next(iter(attacks)), next(iter(live)))
    rules = (_Rule(value, attacks.get(value, 0), live.get(value, 0)) for value in commonest)
    return max(rules, key=lambda rule: rule.gap)


def _telling_height(live: NDArray[np.int64], attacks: NDArray[np.int64]) -> _Rule:
    # The gap is widest at an attack's height, or at the live height just below one.
    below = live[np.maximum(np.searchsorted(live, attacks) - 1, 0)]
    heights = np.union1d(attacks, below)
    attack_shares, live_shares = (np.searchsorted(side, heights, side="right") / len(side) for side in (attacks, live))
    best = np.abs(attack_shares - live_shares).argmax()
    return _Rule(f"at most {heights[best]} pixels high", attack_shares[best], live_shares[best])
