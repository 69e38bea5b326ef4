"""Find a size or a file format that gives the class away, which a model would learn in place of the attack."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spl_uad_hf.labels import LIVE

MIN_SAMPLES = 10
MIN_GAP = 0.5  # Between the shares of live and of attack samples that a rule picks out: 75% balanced accuracy.


def find_shortcuts(table: pd.DataFrame) -> Iterator[str]:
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
