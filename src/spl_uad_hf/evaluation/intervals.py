"""95% intervals that know that pictures of one person are not independent trials.

A unit is a subject, else a video, else a lone picture. A jackknife, which leaves out one unit at a time, gives a
figure's variance. That variance says how many independent trials the data is worth, and the interval is Clopper and
Pearson's for that many.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2

Interval = list[float]  # Low and high. A list, so that it equals what JSON gives back.


def rate_interval(counted: NDArray[np.bool_], units: NDArray[np.int64], *, one_of: int = 1) -> Interval:
    """The interval of the share of True in `counted`. Rows with the same number in `units` are resampled together.

    With `one_of`, it is so wide that this many intervals hold all at once (Bonferroni).
    """
    tail = _TAIL / one_of
    _, unit = np.unique(units, return_inverse=True)
    sizes, rate = np.bincount(unit), float(counted.mean())
    if len(sizes) == len(counted):
        return _exact(rate, len(counted), tail)
    shifts = _shifts(counted - rate, unit, len(sizes))
    return _interval(rate, shifts, fewest_trials=count_trials(unit), most_trials=len(counted), tail=tail)


def auc_interval(is_attack: NDArray[np.bool_], scores: NDArray[np.float64], units: NDArray[np.int64]) -> Interval:
    """The interval of the AUC, which is each class's mean of `ranked_rightly`."""
    names, unit = np.unique(units, return_inverse=True)
    wins = ranked_rightly(is_attack, scores)
    attack_wins, live_wins = wins[is_attack], wins[~is_attack]
    auc = float(attack_wins.mean())
    shifts = _shifts(attack_wins - auc, unit[is_attack], len(names))
    shifts += _shifts(live_wins - auc, unit[~is_attack], len(names))
    fewest_trials = min(count_trials(unit[is_attack]), count_trials(unit[~is_attack]))
    return _interval(auc, shifts, fewest_trials=fewest_trials, most_trials=len(attack_wins) * len(live_wins))


def ranked_rightly(is_attack: NDArray[np.bool_], scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row, the share of the other class that it is ranked rightly against. A tie counts half."""
    order = np.argsort(scores)
    attacks, live = order[is_attack[order]], order[~is_attack[order]]
    wins = np.empty(len(scores))
    wins[attacks] = _share_below(scores[attacks], scores[live])
    wins[live] = 1 - _share_below(scores[live], scores[attacks])
    return wins


def mean_interval(first: Interval, second: Interval) -> Interval:
    """The interval of the mean of two rates. It errs on the wide side, since the two may share subjects."""
    return [(first[0] + second[0]) / 2, (first[1] + second[1]) / 2]


def _interval(
    value: float, shifts: NDArray[np.float64], *, fewest_trials: float, most_trials: float, tail: float = _TAIL
) -> Interval:
    num_units = len(shifts)
    variance = float(np.var(shifts)) * (num_units - 1)
    trials = fewest_trials
    if 0 < value < 1 and variance > 0 and fewest_trials > 1:
        # A variance from few units is itself uncertain, as in a t-test.
        doubt = (stdtrit(num_units - 1, tail) / stdtrit(most_trials - 1, tail)) ** 2
        trials = float(np.clip(value * (1 - value) / (variance * doubt), 1, most_trials))
    low, high = _exact(value, trials, tail)
    # Resampling cannot see a kind of subject that the sample lacks, and who might fail every time.
    unseen = _exact(0.0, fewest_trials, tail)[1]
    return [min(low, 1 - unseen), max(high, unseen)]


def _exact(rate: float, trials: float, tail: float) -> Interval:
    hits, misses = rate * trials, (1 - rate) * trials
    low = betaincinv(hits, misses + 1, tail) if rate > 0 else 0.0
    high = betaincinv(hits + 1, misses, 1 - tail) if rate < 1 else 1.0
    return [float(low), float(high)]


def _shifts(residuals: NDArray[np.floating], unit: NDArray[np.int64], num_units: int) -> NDArray[np.float64]:
    """How far a mean moves when each unit is left out."""
    remaining = len(unit) - np.bincount(unit, minlength=num_units)
    return -np.bincount(unit, weights=residuals, minlength=num_units) / np.maximum(remaining, 1)


def count_trials(unit: NDArray[np.int64]) -> float:
    """The number of units, less where they differ in size: what the data is worth if each unit acts as one."""
    return len(unit) ** 2 / float(np.square(np.bincount(unit)).sum())


def _share_below(scores: NDArray[np.float64], ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    below = np.searchsorted(ordered, scores, side="left") + np.searchsorted(ordered, scores, side="right")
    return below / (2 * len(ordered))
