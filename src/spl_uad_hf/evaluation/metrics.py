"""Error rates after ISO/IEC 30107-3. docs/evaluation.md defines the keys."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.curve import ErrorCurve, finite_scores
from spl_uad_hf.evaluation.intervals import CONFIDENCE, auc_interval, mean_interval, rate_interval
from spl_uad_hf.labels import LABELS, LIVE

FORMAT_VERSION = 1
FIXED_RATES = (0.001, 0.01, 0.05, 0.1)
UNKNOWN = "unknown"  # The source, or the group, of rows that name none.
MAX_NAMES = 1000  # Of attack types, sources, groups and reasons. More is a column of ids under the wrong heading.

_DETAILS = ("attack_types", "subjects", "videos", "sources", "groups", "reasons")
_JUDGED_KEYS = (
    *("num_live", "num_attack", "num_rejected", "num_missed"),
    *("accuracy", "apcer", "apcer_max", "bpcer", "acer", "acer_max", "auc", "eer"),
)

Metrics = dict[str, Any]


def compute_metrics(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    threshold: float | None = None,
    threshold_source: str | None = None,
    attack_types: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    videos: ArrayLike | None = None,
    sources: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    reasons: ArrayLike | None = None,
    intervals: bool = True,
) -> Metrics:
    """Return the content of `metrics.json`.

    Args:
        labels: One of `live`, `physical`, `digital` and `attack` for each presentation.
        scores: Higher means attack.
        threshold: A score above it is an attack. Without it, the figures that need one are None.
        threshold_source: Where the threshold came from, for the record.
        attack_types: An attack with no type is counted under its label. Here and below, "" or None is unknown.
        subjects: Presentations of one subject are resampled together.
        videos: The same, for presentations with no subject.
        sources: Each source gets its own figures, under `by_source`.
        groups: Each group gets its own figures, under `by_group`, and `disparity` sets the worst against the best.
        reasons: Why a presentation was refused. It is then turned away at any threshold, and its score is not read.
        intervals: False leaves `intervals` None, which is quicker.
    """
    if threshold is not None and not math.isfinite(threshold):
        raise SettingsError(f"The threshold is {threshold}. Give a finite number.")
    details = {"attack_types": attack_types, "subjects": subjects, "videos": videos, "sources": sources}
    rows = prepare_rows(labels, scores, **details, groups=groups, reasons=reasons)

    def measure(part: pd.DataFrame, with_intervals: bool) -> Metrics:
        figures = {"threshold": None if threshold is None else float(threshold), "threshold_source": threshold_source}
        ranking, ranking_intervals = _ranking_figures(part, with_intervals)
        decisions, decision_intervals = _decision_figures(part, threshold, with_intervals)
        bounds = {"confidence": CONFIDENCE, "resampled_by": _resampled_by(part)}
        bounds |= ranking_intervals | decision_intervals
        return figures | _counts(part) | ranking | decisions | {"intervals": bounds if with_intervals else None}

    def summarise(part: pd.DataFrame) -> Metrics:
        gate, refused = measure(part, intervals), part["reason"] != ""
        judged = measure(part[~refused], False) if refused.any() else gate
        apart = {"refusals": _refusals(part[refused], gate), "judged": {key: judged[key] for key in _JUDGED_KEYS}}
        return gate | apart | {"by_source": {}}

    def summarise_by(column: str) -> dict[str, Metrics]:
        known = (rows[column] != "").any()
        names = rows[column].map(lambda name: name or UNKNOWN).astype(str) if known else None
        return {name: summarise(part) for name, part in rows.groupby(names)} if known else {}

    metrics = {"format_version": FORMAT_VERSION} | summarise(rows) | {"by_source": summarise_by("source")}
    if groups is not None:
        metrics |= {"by_group": summarise_by("group"), "disparity": _disparity(rows, threshold, intervals)}
    return metrics


def auc(is_attack: ArrayLike, scores: ArrayLike) -> float | None:
    """The area under the ROC curve, or None where a class is absent."""
    curve = two_class_curve(is_attack, scores)
    return curve.auc() if curve else None


def eer(is_attack: ArrayLike, scores: ArrayLike) -> float | None:
    """The equal error rate, or None where a class is absent."""
    curve = two_class_curve(is_attack, scores)
    return curve.eer() if curve else None


def two_class_curve(is_attack: ArrayLike, scores: ArrayLike, refused: ArrayLike | None = None) -> ErrorCurve | None:
    """The error curve, or None where a class is absent."""
    attacks = np.asarray(is_attack, dtype=bool)
    if attacks.all() or not attacks.any():
        return None
    return ErrorCurve.with_refusals(attacks, scores, np.zeros_like(attacks) if refused is None else refused)


def _counts(rows: pd.DataFrame) -> Metrics:
    return {"num_live": int((~rows["is_attack"]).sum()), "num_attack": int(rows["is_attack"].sum())}


def _refusals(refused: pd.DataFrame, totals: Metrics) -> Metrics:
    counts = _counts(refused)
    classes = {"bpnrr": "num_live", "apnrr": "num_attack"}
    rates = {name: counts[key] / totals[key] if totals[key] else None for name, key in classes.items()}
    return counts | rates | {"by_reason": {name: _counts(part) for name, part in refused.groupby("reason")}}


def _disparity(rows: pd.DataFrame, threshold: float | None, with_intervals: bool) -> Metrics:
    named = rows[~rows["group"].isin(["", UNKNOWN])]
    classes = {"bpcer": named[~named["is_attack"]], "apcer": named[named["is_attack"]]}
    return {
        key: None if threshold is None else _worst_against_best(members, threshold, with_intervals)
        for key, members in classes.items()
    }


def _worst_against_best(rows: pd.DataFrame, threshold: float, with_intervals: bool) -> Metrics | None:
    """Among the groups of one class. A ratio, or an end of its interval, is None where it would divide by 0."""
    wrong, units = ((rows["score"] > threshold) != rows["is_attack"]).to_numpy(), rows["unit"].to_numpy()
    groups = rows.groupby("group").indices
    if len(groups) < 2:
        return None
    rates = {name: float(wrong[members].mean()) for name, members in groups.items()}
    best, *_, worst = sorted(rates, key=lambda name: (rates[name], name))
    interval = None
    if with_intervals:
        # Picked from many, the worst and the best differ by chance alone. So all the groups' intervals must hold.
        ends = (rate_interval(wrong[members], units[members], one_of=len(groups)) for members in groups.values())
        lows, highs = zip(*ends, strict=True)
        interval = [max(1.0, max(lows) / min(highs)), max(highs) / min(lows) if min(lows) else None]
    ratio = rates[worst] / rates[best] if rates[best] else None
    return {"worst": worst, "best": best, "ratio": ratio, "interval": interval}


def _bpcer_at_worst_apcer(rows: pd.DataFrame) -> dict[str, float]:
    """The lowest BPCER at which no type's APCER exceeds each of the fixed rates."""
    live = rows.loc[~rows["is_attack"], "score"]
    types = [np.sort(scores) for _, scores in rows[rows["is_attack"]].groupby("type")["score"]]
    # The lowest score of each type that must not pass. The threshold lies just under the lowest of these.
    stopped = {
        rate: min(each[np.searchsorted(np.arange(1, len(each) + 1) / len(each), rate, "right")] for each in types)
        for rate in FIXED_RATES
    }
    return {str(rate): float((live >= score).mean()) for rate, score in stopped.items()}


def _tpr_at_fpr(curve: ErrorCurve, rate: float) -> float | None:
    """None where the refusals alone exceed the rate."""
    return 1 - float(curve.apcer[curve.bpcer_index(rate)]) if curve.bpcer[-1] <= rate else None


def _ranking_figures(rows: pd.DataFrame, with_intervals: bool) -> tuple[Metrics, Metrics]:
    is_attack, scores, units = (rows[name].to_numpy() for name in ("is_attack", "score", "unit"))
    curve = two_class_curve(is_attack, scores, rows["reason"] != "")
    figures: Metrics = {
        "auc": curve and curve.auc(),
        "eer": curve and curve.eer(),
        "bpcer_at_apcer": {str(rate): curve and float(curve.bpcer[curve.apcer_index(rate)]) for rate in FIXED_RATES},
        "bpcer_at_apcer_max": _bpcer_at_worst_apcer(rows) if curve else dict.fromkeys(map(str, FIXED_RATES)),
        "tpr_at_fpr": {str(rate): curve and _tpr_at_fpr(curve, rate) for rate in FIXED_RATES},
    }
    if curve is None or not with_intervals:
        return figures, {"auc": None, "eer": None}
    wrong = (scores > curve.thresholds[curve.equal_error_index()]) != is_attack
    both = [rate_interval(wrong[members], units[members]) for members in (is_attack, ~is_attack)]
    return figures, {"auc": auc_interval(is_attack, scores, units), "eer": mean_interval(*both)}


def _decision_figures(rows: pd.DataFrame, threshold: float | None, with_intervals: bool) -> tuple[Metrics, Metrics]:
    is_attack, scores, units = (rows[name].to_numpy() for name in ("is_attack", "score", "unit"))
    wrong = None if threshold is None else (scores > threshold) != is_attack
    attacks, live = np.flatnonzero(is_attack), np.flatnonzero(~is_attack)
    types = {name: attacks[places] for name, places in sorted(rows.iloc[attacks].groupby("type").indices.items())}

    def count(members: np.ndarray) -> int | None:
        return None if wrong is None else int(wrong[members].sum())

    def rate(members: np.ndarray) -> float | None:
        return None if wrong is None or not members.size else float(wrong[members].mean())

    def interval(members: np.ndarray) -> list[float] | None:
        if wrong is None or not members.size or not with_intervals:
            return None
        return rate_interval(wrong[members], units[members])

    figures: Metrics = {"accuracy": None, "apcer": rate(attacks), "apcer_max": None, "bpcer": rate(live)}
    bounds: Metrics = {"accuracy": None, "apcer": interval(attacks), "apcer_max": None, "bpcer": interval(live)}
    figures["apcer_by_type"] = {name: rate(members) for name, members in types.items()}
    bounds["apcer_by_type"] = {name: interval(members) for name, members in types.items()}
    if wrong is not None and wrong.size:
        figures["accuracy"] = float((~wrong).mean())
        figures["apcer_max"] = max(figures["apcer_by_type"].values(), default=None)
        bounds["accuracy"] = rate_interval(~wrong, units) if with_intervals else None
    if bounds["apcer"]:
        bounds["apcer_max"] = [max(ends) for ends in zip(*bounds["apcer_by_type"].values(), strict=True)]
    for name, attack_rate in (("acer", "apcer"), ("acer_max", "apcer_max"), ("hter", "apcer")):
        known = figures[attack_rate] is not None and figures["bpcer"] is not None
        figures[name] = (figures[attack_rate] + figures["bpcer"]) / 2 if known else None
        bounds[name] = mean_interval(bounds[attack_rate], bounds["bpcer"]) if known and with_intervals else None
    counts = {
        "num_rejected": count(live),
        "num_missed": count(attacks),
        "num_attack_by_type": {name: len(members) for name, members in types.items()},
        "num_missed_by_type": {name: count(members) for name, members in types.items()},
    }
    return figures | counts, bounds


def prepare_rows(labels: ArrayLike, scores: ArrayLike, **details: ArrayLike | None) -> pd.DataFrame:
    """Check the columns that `compute_metrics` takes, and number the units that are resampled."""
    values = np.atleast_1d(np.asarray(scores, dtype=np.float64))
    given = dict.fromkeys(_DETAILS) | details | {"labels": labels}
    text = {name: _text(name, column, len(values)) for name, column in given.items()}
    refused = (text["reasons"] != "").to_numpy()
    # A refusal ranks above every score and threshold.
    values = np.where(refused, np.inf, finite_scores(np.where(refused, 0, values) if values.ndim == 1 else values))
    unknown = text["labels"][~text["labels"].isin(LABELS)]
    if len(unknown):
        raise DataError(f"The label at index {unknown.index[0]} is {unknown.iloc[0]!r}. Use {', '.join(LABELS)}.")
    is_attack = text["labels"] != LIVE
    types = text["attack_types"].where(text["attack_types"] != "", text["labels"])
    has_subject = (text["subjects"] != "").to_numpy()
    has_video = (text["videos"] != "").to_numpy() & ~has_subject
    # Three ranges of numbers that cannot meet: subjects, videos, and rows that stand alone.
    unit = np.select(
        [has_subject, has_video],
        [text["subjects"].factorize()[0], text["videos"].factorize()[0] + len(values)],
        np.arange(len(values)) + 2 * len(values),
    )
    columns = {"is_attack": is_attack, "score": values, "unit": unit, "subject": has_subject, "video": has_video}
    names = {
        "type": few_names("attack types", types.where(is_attack, "")),
        "source": few_names("sources", text["sources"]),
        "group": few_names("groups", text["groups"]),
        "reason": few_names("reasons", text["reasons"]),
    }
    return pd.DataFrame(columns | names)


def _text(name: str, column: ArrayLike | None, length: int) -> pd.Series:
    if column is None:
        return pd.Series("", index=range(length), dtype=str)
    text = pd.Series(column).astype(str).fillna("").reset_index(drop=True)
    if len(text) != length:
        raise DataError(f"There are {length} scores but {len(text)} {name}. Give one of each for every presentation.")
    return text


def few_names(what: str, names: pd.Series) -> pd.Series:
    """Return names as categories, and refuse more than `MAX_NAMES`."""
    categories = names.astype("category")
    if (count := (categories.cat.categories != "").sum()) > MAX_NAMES:
        raise DataError(f"There are {count:,} {what}, and the limit is {MAX_NAMES:,}. Does that column hold ids?")
    return categories


def _resampled_by(rows: pd.DataFrame) -> list[str]:
    alone = ~(rows["subject"] | rows["video"])
    used = {"subject": rows["subject"], "video": rows["video"], "presentation": alone}
    return [name for name, members in used.items() if members.any()]
