"""From the two branches' log-odds to one score."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.labels import FAMILIES

Branches = Literal["both", "physical", "digital"]

THRESHOLD = 0.5  # Calibration moves the operating point here. A score equal to it is live.


@dataclass(frozen=True)
class Fusion:
    """`s = logsumexp(scales * z + biases) - offset`, over the branches that are switched on.

    Attributes:
        scales: One positive factor a branch, in the order of `FAMILIES`.
        biases: One bias a branch.
        offset: Subtracted from the fused log-odds.
        branches: The families whose branch is switched on.
        threshold_source: How the operating point was fitted. None means never, and such a model gives no verdict.
        weights_digest: Of the weights that it was fitted on. With any others, it gives no verdict.
    """

    scales: tuple[float, ...] = (1.0, 1.0)
    biases: tuple[float, ...] = (0.0, 0.0)
    offset: float = 0.0
    branches: tuple[str, ...] = FAMILIES
    threshold_source: str | None = None
    weights_digest: str | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
        }
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    def with_branches(self, families: Collection[str]) -> Self:
        return replace(self, branches=tuple(family for family in FAMILIES if family in families))

    def only(self, branches: Branches | None) -> Self:
        """Return the fusion of the branches that are asked for. Each keeps its operating point, so no score rises."""
        if branches is None:
            return self
        if branches not in get_args(Branches):
            raise SettingsError(f'branches is {branches!r}. Choose "physical", "digital" or "both".')
        wanted = FAMILIES if branches == "both" else (branches,)
        for family in wanted:
            if family not in self.branches:
                raise SettingsError(
                    f"branches is {branches!r}, but this model's {family} branch is switched off, so {family} attacks "
                    "would pass. Leave branches out, or give a model that has it."
                )
        return self.with_branches(wanted)

    def moved(self, shifts: Mapping[str, float]) -> Self:
        """Return the fusion whose branches' operating points lie so much higher, in calibrated log-odds."""
        pairs = zip(FAMILIES, self.biases, strict=True)
        return replace(self, biases=tuple(bias - float(shifts.get(family, 0)) for family, bias in pairs))

    def operating_point(self, family: str) -> float:
        """Return the raw log-odds above which a branch calls an attack by itself."""
        column = FAMILIES.index(family)
        return (self.offset - self.biases[column]) / self.scales[column]

    def require_calibration(self) -> None:
        if self.threshold_source is None and self.weights_digest:
            raise ModelError(
                "These weights have changed since their threshold was fitted, so the model gives no verdict. "
                "Fit it again with `spl-uad calibrate`."
            )
        if self.threshold_source is None:
            raise ModelError(
                "These weights were never calibrated, so the model has no threshold and gives no verdict. "
                "Train it with `spl-uad train`, or fit a threshold with `spl-uad calibrate`."
            )

    def terms(self) -> list[tuple[int, float, float]]:
        """Return (column, scale, bias) of each branch that is on: `s = logsumexp(scale * z[column] + bias)`."""
        columns = map(FAMILIES.index, self.branches)
        return [(column, self.scales[column], self.biases[column] - self.offset) for column in columns]

    def branch_log_odds(self, branch_logits: ArrayLike) -> NDArray[np.float64]:
        """Calibrate raw logits (..., 2), so that 0 is the operating point. A branch that is off gives -inf."""
        raw = np.asarray(branch_logits, dtype=np.float64)
        # An infinite logit is a broken model, not a certain verdict.
        calibrated = np.where(np.isfinite(raw), raw, np.nan) * self.scales + self.biases - self.offset
        return np.where([family in self.branches for family in FAMILIES], calibrated, -np.inf)

    def log_odds(self, branch_logits: ArrayLike) -> NDArray[np.float64]:
        """Return `s` for raw logits (..., 2)."""
        with np.errstate(invalid="ignore"):
            return np.logaddexp.reduce(self.branch_log_odds(branch_logits), axis=-1)

    def attack_scores(self, branch_logits: ArrayLike) -> NDArray[np.float64]:
        """Return `sigmoid(s)` for raw logits (..., 2)."""
        return sigmoid(self.log_odds(branch_logits))


def sigmoid(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    # Not scipy's: serving an export should not need scipy.
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))
