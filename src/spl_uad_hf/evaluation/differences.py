"""The difference between two detectors on the same pictures, with a 95% interval.

A Bayesian bootstrap gives each subject a random weight, the same for both detectors, so that what is hard for both
cancels out. Two imagined subjects join at half weight, one that only the first detector fails and one that only the
second does, as in Agresti and Min's interval. Without them, few subjects or few errors would look like certainty.
They are as large as the detectors' disagreements on one subject tend to be.
"""

from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.evaluation.intervals import CONFIDENCE, count_trials, ranked_rightly
from spl_uad_hf.evaluation.joining import join_scores
from spl_uad_hf.evaluation.measuring import metric_columns
from spl_uad_hf.evaluation.metrics import Metrics, prepare_rows

KEYS = ("apcer_max", "bpcer", "acer_max", "apcer", "acer", "accuracy", "auc", "eer")
NUM_DRAWS = 4000
MAX_BLOCKS = 1000  # More units are pooled at random. That keeps the variance, and a draw's cost stops growing.
_CUTS_A_SIDE = 80

Thresholds = tuple[float | None, float | None]
Members = NDArray[np.intp]
Draws = NDArray[np.float64]  # For each detector, a figure on the data as it is, and then in each draw.


def paired_difference(first: pd.DataFrame, second: pd.DataFrame, *, thresholds: Thresholds = (0.5, 0.5)) -> Metrics:
    """Return the first detector's figures minus the second's: for each of `KEYS`, a `difference` and its `interval`.

    A key holds None where its figure needs an absent class or threshold.

    Args:
        first: A table as `read_scores` gives it.
        second: Another with the same paths, in any order.
        thresholds: Each detector's own.
    """
    joined = join_scores({"the first table": first, "the second table": second})
    if len(joined.left_out):
        raise DataError(
            f"{len(joined.left_out):,} pictures are in one table only, such as {joined.left_out['path'].iloc[0]!r}. "
            "Give both the same pictures, or use compare_files, which counts them."
        )
    return aligned_difference(*joined.tables.values(), thresholds=thresholds)


def aligned_difference(first: pd.DataFrame, second: pd.DataFrame, *, thresholds: Thresholds) -> Metrics:
    """As `paired_difference`, for tables of `join_scores`."""
    pair = [prepare_rows(**metric_columns(table)) for table in (first, second)]
    is_attack, scores = pair[0]["is_attack"].to_numpy(), np.array([rows["score"] for rows in pair])
    bootstrap = _Bootstrap(pair[0]["unit"])
    figures: dict[str, Draws] = {}
    if None not in thresholds:
        figures |= _draw_rates(pair[0], (scores > np.array(thresholds)[:, None]) != is_attack, bootstrap)
    if is_attack.any() and not is_attack.all():
        curves = [ErrorCurve.with_refusals(is_attack, rows["score"], rows["reason"] != "") for rows in pair]
        figures["auc"] = _draw_auc(curves, is_attack, scores, bootstrap)
        figures["eer"] = _draw_eer(curves, is_attack, scores, bootstrap)
    return {key: _summarise(np.subtract(*figures[key])) if key in figures else None for key in KEYS}


class _Bootstrap:
    """The weights of every draw. `errors` always holds, for each detector and row, a value from 0 to 1."""

    def __init__(self, units: pd.Series) -> None:
        random = np.random.default_rng(0)
        self.unit, names = units.factorize()
        self.num_blocks = min(len(names), MAX_BLOCKS)
        self.block = (random.permutation(len(names)) % self.num_blocks)[self.unit]
        self.weights = np.vstack([np.ones(self.num_blocks), random.exponential(size=(NUM_DRAWS, self.num_blocks))])
        self.imagined = np.hstack([np.zeros((2, 1)), random.gamma(0.5, size=(2, NUM_DRAWS))])

    def rate(self, members: Members, errors: NDArray) -> Draws:
        """The mean of `errors` over the rows `members`."""
        sums = np.array([np.bincount(self.block[members], own[members], self.num_blocks) for own in errors])
        return self.rates(members, errors, sums[:, :, None])[:, :, 0]

    def rates(self, members: Members, errors: NDArray, sums: NDArray) -> Draws:
        """The same at several thresholds, from `sums` of the shape (detector, block, threshold)."""
        imagined = self.imagined * self._imagined_size(members, errors)
        totals = self.weights @ np.bincount(self.block[members], minlength=self.num_blocks) + imagined.sum(axis=0)
        return (self.weights @ sums + imagined[:, :, None]) / totals[:, None]

    def _imagined_size(self, members: Members, errors: NDArray) -> float:
        """How many of a subject's pictures differ, for the typical one that does. With none to go by, all of them."""
        unit = pd.factorize(self.unit[members])[0]
        apart = np.abs(np.bincount(unit, errors[0, members].astype(float) - errors[1, members]))
        return (apart @ apart + len(members) / count_trials(unit)) / (apart.sum() + 1)


def _draw_rates(rows: pd.DataFrame, wrong: NDArray[np.bool_], bootstrap: _Bootstrap) -> dict[str, Draws]:
    attacks, live = np.flatnonzero(rows["is_attack"]), np.flatnonzero(~rows["is_attack"])
    figures = {"accuracy": 1 - bootstrap.rate(np.arange(len(rows)), wrong)}
    if live.size:
        figures["bpcer"] = bootstrap.rate(live, wrong)
    if attacks.size:
        types = (attacks[places] for places in rows.iloc[attacks].groupby("type").indices.values())
        figures["apcer_max"] = reduce(np.maximum, (bootstrap.rate(members, wrong) for members in types))
        figures["apcer"] = bootstrap.rate(attacks, wrong)
    if live.size and attacks.size:
        figures["acer"] = (figures["apcer"] + figures["bpcer"]) / 2
        figures["acer_max"] = (figures["apcer_max"] + figures["bpcer"]) / 2
    return figures


def _draw_auc(curves: list[ErrorCurve], is_attack: NDArray[np.bool_], scores: NDArray, bootstrap: _Bootstrap) -> Draws:
    """To first order, the AUC moves with each class's mean rank against the other (DeLong)."""
    misranked = np.array([1 - ranked_rightly(is_attack, own) for own in scores])
    losses = np.add(*(bootstrap.rate(np.flatnonzero(members), misranked) for members in (is_attack, ~is_attack)))
    return np.array([[curve.auc()] for curve in curves]) - (losses - losses[:, :1])


def _draw_eer(curves: list[ErrorCurve], is_attack: NDArray[np.bool_], scores: NDArray, bootstrap: _Bootstrap) -> Draws:
    """Each draw finds its own equal error, among thresholds that lie densest round the data's."""
    steps = np.unique(np.geomspace(1, len(is_attack), _CUTS_A_SIDE).astype(int))
    offsets = np.r_[-steps[::-1], 0, steps]
    cuts = np.array([curve.thresholds.take(curve.equal_error_index() + offsets, mode="clip") for curve in curves])
    wrong = (scores > cuts[:, [len(steps)]]) != is_attack
    shape = bootstrap.num_blocks, len(offsets) + 1

    def count_passed(members: Members) -> NDArray[np.int64]:
        """For each detector and block, how many pass at each cut, and last how many there are."""
        cells = bootstrap.block[members] * shape[1] + [
            np.searchsorted(cuts[each], scores[each, members]) for each in (0, 1)
        ]
        return np.array([np.bincount(own, minlength=np.prod(shape)).reshape(shape) for own in cells]).cumsum(axis=2)

    attacks, live = np.flatnonzero(is_attack), np.flatnonzero(~is_attack)
    missed, accepted = count_passed(attacks), count_passed(live)
    apcer = bootstrap.rates(attacks, wrong, missed[:, :, :-1])
    bpcer = bootstrap.rates(live, wrong, accepted[:, :, -1:] - accepted[:, :, :-1])
    closest = np.abs(apcer - bpcer).argmin(axis=2, keepdims=True)
    draws = np.take_along_axis(apcer + bpcer, closest, axis=2)[:, :, 0] / 2
    draws[:, 0] = [curve.eer() for curve in curves]  # With its rule for ties.
    return draws


def _summarise(draws: NDArray[np.float64]) -> Metrics:
    low, high = np.quantile(draws[1:].clip(-1, 1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    # The imagined subjects pull toward 0, which must not push the difference out of its own interval.
    return {"difference": float(draws[0]), "interval": [float(min(low, draws[0])), float(max(high, draws[0]))]}
