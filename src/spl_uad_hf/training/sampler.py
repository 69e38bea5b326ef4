"""Which pictures make up each step. A step depends on the seed and its number alone, so resuming is exact."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spl_uad_hf.labels import LABELS, LIVE
from spl_uad_hf.training.settings import TrainingSettings


class Draw(NamedTuple):
    """A row of the training split, which of its views to take, and whether to simulate attacks from it."""

    row: int
    view: int
    with_cues: bool = False


class BalancedSampler:
    """Draws batches that are half live, with the other half shared equally among the families of attack.

    Args:
        rows: The training split, with the columns `label` (by name), `attack_type`, `subject` and `source`.
        settings: The run's.
        batch_size: The global batch size.
    """

    def __init__(self, rows: pd.DataFrame, settings: TrainingSettings, batch_size: int) -> None:
        self.settings, self.batch_size = settings, batch_size
        labels = rows["label"].to_numpy()
        counts = rows.groupby(["label", "attack_type"], dropna=False)["label"].transform("size")
        repeats = (counts.groupby(labels).transform("max") // counts).clip(upper=settings.rare_type_repeats)
        repeated = np.repeat(np.arange(len(rows)), np.where(labels == LIVE, 1, repeats))
        self._pools = {label: repeated[labels[repeated] == label] for label in LABELS if (labels == label).any()}
        self._attack_labels = [label for label in self._pools if label != LIVE]
        self._groups = [
            [(column, value) for column, value in (("subject", subject), ("source", source)) if pd.notna(value)]
            for subject, source in zip(rows["subject"], rows["source"], strict=True)
        ]
        self._live_by_group: dict[tuple[str, str], list[int]] = defaultdict(list)
        for row in self._pools[LIVE]:
            for group in self._groups[row]:
                self._live_by_group[group].append(int(row))

    def batch(self, step: int) -> list[Draw]:
        """Return a step's draws, in pairs of an attack and a live face."""
        rng, draws = np.random.default_rng([self.settings.seed, step]), []
        for position in range(step * self.batch_size, (step + 1) * self.batch_size):
            pair, is_live = divmod(position, 2)
            turn, which = divmod(pair, len(self._attack_labels))
            attack = self._item(self._attack_labels[which], turn)
            view = int(rng.integers(self.settings.num_views or 2**62))
            if is_live:
                partners = self._partners(attack) if rng.random() < self.settings.paired_share else ()
                row = partners[int(rng.integers(len(partners)))] if partners else self._item(LIVE, pair)
                draws.append(Draw(row, view, with_cues=bool(rng.random() < self.settings.cue_share)))
            else:
                draws.append(Draw(attack, view))
        return draws

    def any_live(self, rng: np.random.Generator) -> int:
        return int(rng.choice(self._pools[LIVE]))

    def _item(self, label: str, position: int) -> int:
        """Read an endless row of shuffles of one class."""
        pool = self._pools[label]
        epoch, index = divmod(position, len(pool))
        return int(pool[_shuffle(self.settings.seed, LABELS.index(label), epoch, len(pool))[index]])

    def _partners(self, attack: int) -> Sequence[int]:
        return next((self._live_by_group[group] for group in self._groups[attack] if group in self._live_by_group), ())


@lru_cache(maxsize=2 * len(LABELS))
def _shuffle(seed: int, stream: int, epoch: int, size: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, stream, epoch, size]).permutation(size)
