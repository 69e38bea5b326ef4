"""Both error rates at every threshold. Higher scores mean attack, and a score equal to the threshold is live."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spl_uad_hf.errors import DataError


@dataclass(frozen=True)
class ErrorCurve:
    """One entry for each way to cut the sorted scores, from "reject all" to "accept all".

    Attributes:
        thresholds: Rising, each midway between two neighbouring scores, and one beyond each end.
        missed: How many attacks pass as live at each threshold.
        rejected: How many live presentations are called attacks, or refused.
        refused_attacks: How many attacks are stopped at every threshold, because they were refused.
    """

    thresholds: NDArray[np.float64]
    missed: NDArray[np.int64]
    rejected: NDArray[np.int64]
    refused_attacks: int = 0

    @classmethod
    def from_scores(
        cls, is_attack: ArrayLike, scores: ArrayLike, weights: ArrayLike = 1, *, margin: float = 0.0
    ) -> Self:
        """Build the curve of one or more scores, each counted as often as its weight says.

        No threshold comes nearer to a score than `margin`.
        """
        attacks, values = np.asarray(is_attack, dtype=bool), finite_scores(scores)
        order = np.argsort(values)
        ordered = values[order]
        below, above = ordered[:-1], ordered[1:]
        apart = above > below + 2 * margin
        below, above = below[apart], above[apart]
        middles = below / 2 + above / 2  # Halved first, or the sum could overflow.
        middles = np.where(middles < above, middles, below)  # No float lies between two neighbouring floats.
        lowest = np.nextafter(ordered[0] - margin, np.finfo(np.float64).min)
        cuts = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(ordered)]])
        missed, accepted_live = (
            np.append(0, (own * np.asarray(weights, np.int64))[order].cumsum())[cuts] for own in (attacks, ~attacks)
        )
        thresholds = np.concatenate([[lowest], middles, [ordered[-1] + margin]])
        return cls(thresholds, missed, accepted_live[-1] - accepted_live)

    @classmethod
    def with_refusals(cls, is_attack: ArrayLike, scores: ArrayLike, refused: ArrayLike) -> Self:
        """Build the curve of a gate, which turns away the refused at any threshold. Their scores are not read."""
        attacks, judged = np.asarray(is_attack, dtype=bool), ~np.asarray(refused, dtype=bool)
        if judged.any():
            curve = cls.from_scores(attacks[judged], np.asarray(scores)[judged])
        else:
            curve = cls(np.zeros(1), np.zeros(1, np.int64), np.zeros(1, np.int64))
        num_live, num_attack = np.bincount(attacks[~judged], minlength=2).tolist()
        return replace(curve, rejected=curve.rejected + num_live, refused_attacks=num_attack)

    @property
    def num_attack(self) -> int:
        return int(self.missed[-1]) + self.refused_attacks

    @property
    def num_live(self) -> int:
        return int(self.rejected[0])

    @property
    def apcer(self) -> NDArray[np.float64]:
        return self.missed / self.num_attack

    @property
    def bpcer(self) -> NDArray[np.float64]:
        return self.rejected / self.num_live

    def auc(self) -> float:
        """The chance that an attack scores above a live presentation. A tie counts half. Refusals tie on top."""
        missed, rejected = np.append(self.missed, self.num_attack), np.append(self.rejected, 0)
        doubled_wins = np.diff(missed) * (2 * self.num_live - rejected[:-1] - rejected[1:])
        return int(doubled_wins.sum()) / (2 * self.num_attack * self.num_live)

    def eer(self) -> float:
        index = self.equal_error_index()
        return float(self.apcer[index] + self.bpcer[index]) / 2

    def equal_error_index(self) -> int:
        """Where the two rates are closest. Of two such places, the one with fewer errors, then the stricter."""
        # Whole numbers, so that rounding decides no tie.
        missed, rejected = self.missed * self.num_live, self.rejected * self.num_attack
        distance = np.abs(missed - rejected)
        closest = np.flatnonzero(distance == distance.min())
        return int(closest[np.argmin(missed[closest] + rejected[closest])])

    def apcer_index(self, target: float) -> int:
        """The highest threshold whose APCER does not exceed `target`."""
        return int(np.flatnonzero(self.apcer <= target)[-1])

    def bpcer_index(self, target: float) -> int:
        """The lowest threshold whose BPCER does not exceed `target`."""
        return int(np.flatnonzero(self.bpcer <= target)[0])


def finite_scores(scores: ArrayLike) -> NDArray[np.float64]:
    """Return scores as float64, and refuse any that is not finite: a NaN would compare as live."""
    values = np.asarray(scores, dtype=np.float64)
    if values.ndim != 1:
        raise DataError(f"Expected one score a presentation, but the scores have the shape {values.shape}.")
    broken = np.flatnonzero(~np.isfinite(values))
    if broken.size:
        raise DataError(f"The score at index {broken[0]} is {values[broken[0]]}. Every score must be a finite number.")
    return values
