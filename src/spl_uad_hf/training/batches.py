"""Which pictures make up each step, and the crops of one process's part of it.

A step depends on the seed and its number alone, so resuming is exact.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from numpy.typing import NDArray

from spl_uad_hf.data.rows import frame_count, read_frame
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE, SIMULATED, UNKNOWN_FAMILY
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.model.descriptions import Descriptions, attack_types
from spl_uad_hf.model.losses import UNKNOWN_TYPE, teaches
from spl_uad_hf.training.augmentation import View, view_fingerprint
from spl_uad_hf.training.caa.canvas import first_scene
from spl_uad_hf.training.caa.catalogue import Cue
from spl_uad_hf.training.feature_cache import Face, FeatureCache, fingerprint
from spl_uad_hf.training.settings import TrainingSettings


class Draw(NamedTuple):
    """A row of the training split, which of its views to take, and whether to simulate attacks from it.

    With `family`, it is for that branch alone.
    """

    row: int
    view: int
    with_cues: bool = False
    family: str | None = None


class BalancedSampler:
    """Draws batches that are half live, with the other half shared equally among the families of attack.

    Where there is no attack, they are all live, and each face teaches one branch.

    Args:
        rows: The training split, with the columns `label` (by name), `attack_type`, `subject` and `source`.
        settings: The run's.
        batch_size: The global batch size.
        families: Those whose branch learns.
    """

    def __init__(
        self, rows: pd.DataFrame, settings: TrainingSettings, batch_size: int, families: Sequence[str] = FAMILIES
    ) -> None:
        self.settings, self.batch_size, self.families = settings, batch_size, families
        labels = rows["label"].to_numpy()
        counts = rows.groupby(["label", "attack_type", "source"], dropna=False)["label"].transform("size")
        repeats = (counts.groupby(labels).transform("max") // counts).clip(upper=settings.rare_type_repeats)
        repeated = np.repeat(np.arange(len(rows)), repeats)
        self._pools = {label: repeated[labels[repeated] == label] for label in LABELS if (labels == label).any()}
        self._attack_labels = [label for label in self._pools if label != LIVE]
        # A branch with no real attack would otherwise get no live face.
        self._is_separate = settings.separate_live and {*families} <= {*self._attack_labels}
        self._groups = [
            [(column, value) for column, value in (("subject", subject), ("source", source)) if pd.notna(value)]
            for subject, source in zip(rows["subject"], rows["source"], strict=True)
        ]
        self._live_by_group: dict[tuple[str, str], list[int]] = defaultdict(list)
        for row in self._pools[LIVE]:
            for group in self._groups[row]:
                self._live_by_group[group].append(int(row))

    def batch(self, step: int) -> list[Draw]:
        """Return a step's draws, in pairs of an attack and a live face that take the same view."""
        rng, draws = np.random.default_rng([self.settings.seed, step]), []
        for position in range(step * self.batch_size, (step + 1) * self.batch_size):
            if not self._attack_labels:
                family = self.families[int(rng.integers(len(self.families)))]
                draws.append(Draw(self._item(LIVE, position), self._view(position), self._simulates(rng), family))
                continue
            pair, is_live = divmod(position, 2)
            turn, which = divmod(pair, len(self._attack_labels))
            label = self._attack_labels[which]
            attack, view = self._item(label, turn), self._view(pair)
            only = label if self._is_separate and label in FAMILIES else None
            if is_live:
                partners = self._partners(attack) if rng.random() < self.settings.paired_share else ()
                row = partners[int(rng.integers(len(partners)))] if partners else self._item(LIVE, pair)
                draws.append(Draw(row, view, self._simulates(rng), only))
            else:
                draws.append(Draw(attack, view, family=only))
        return draws

    def any_live(self, rng: np.random.Generator) -> int:
        return int(rng.choice(self._pools[LIVE]))

    def _simulates(self, rng: np.random.Generator) -> bool:
        return bool(rng.random() < self.settings.cue_share)

    def _view(self, number: int) -> int:
        return int(np.random.default_rng([self.settings.seed, number, 0]).integers(self.settings.num_views or 2**62))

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


class Sample(NamedTuple):
    """A face to learn from, with its numbers as `Targets` takes them. With `only`, it is for that branch alone."""

    face: Face
    is_attack: bool
    family: int
    type: int
    only: str | None = None
    trace: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Part:
    """What one process takes in one go. It is no tuple, which a loader and DDP would search for arrays to convert.

    Attributes:
        real: Real faces.
        candidates: For some of the live ones, simulated attacks of one family, of which the hardest will count.
        step_size: How many samples the whole step has, over all parts and processes.
    """

    real: list[Sample]
    candidates: list[list[Sample]]
    step_size: int


class Parts(torch.utils.data.Dataset[Part]):
    """Indexed by (step, part), where a step has `num_parts` over all processes."""

    def __init__(
        self,
        rows: Dataset,
        sampler: BalancedSampler,
        settings: TrainingSettings,
        crop: CropSettings,
        descriptions: Descriptions,
        cues: Sequence[Cue],
        features: FeatureCache | None,
        num_parts: int,
    ) -> None:
        self.rows, self.sampler, self.settings, self.crop = rows, sampler, settings, crop
        self.cues, self.features, self.num_parts = cues, features, num_parts
        self.types = {family: attack_types(descriptions, family) for family in FAMILIES}
        self.fingerprints = {cue: view_fingerprint(crop, settings, cue) for cue in (None, *cues)}

    def __getitem__(self, index: tuple[int, int]) -> Part:
        step, part = index
        draws = self.sampler.batch(step)
        own = draws[part * len(draws) // self.num_parts : (part + 1) * len(draws) // self.num_parts]
        samples = [self.samples(draw) for draw in own]
        step_size = len(draws) + sum(bool(self._cues_for(draw)) for draw in draws)
        return Part([real for real, _ in samples], [candidates for _, candidates in samples if candidates], step_size)

    def samples(self, draw: Draw, for_both: bool = False) -> tuple[Sample, list[Sample]]:
        """Return a draw's real face, and its candidate attacks. `for_both` readies an attack for either branch."""
        row = self.rows[draw.row]
        # Not the run's seed: with `num_views`, runs of any seed then see the same views and share a cache.
        seed = [int(fingerprint(row["digest"]), 16), draw.view]
        rng = np.random.default_rng(seed)
        frame, only = int(rng.integers(frame_count(row))), None if for_both else draw.family

        @cache
        def view() -> View:
            picture, boxes = read_frame(row, frame)
            # A pair shares its crop and its camera. A few fixed views must differ between pictures, to cover them all.
            shared = seed if self.settings.num_views else [draw.view]
            return View(picture, boxes[0], self.crop, self.settings, shared, only)

        def sample(label: str, attack_type: str | None, cue: Cue | None = None, candidate: int = 0) -> Sample:
            donor = self.rows[self.sampler.any_live(rng)] if cue and cue.takes_donor else None
            box, taken = row["frames"][frame]["boxes"][0], donor and (donor["digest"], donor["frames"][0]["boxes"][0])
            key = fingerprint(self.fingerprints[cue], seed, frame, frame_count(row), box, candidate, taken)
            is_attack, (family, kind) = label != LIVE, self._numbers(label, attack_type)
            learners = [name for name in FAMILIES if for_both or teaches(name, is_attack, family)]
            is_traced = bool(cue and cue.is_local and self.settings.patch_loss_weight)
            if not is_traced and self.features and self.features.has(key, [only] if only else learners):
                return Sample(Face(key), is_attack, family, kind, only)
            crop = view().with_cue(cue, candidate, donor and first_scene(donor)) if cue else view().plain()
            trace = view().trace(cue, crop) if cue and is_traced else None
            return Sample(Face(key, crop), is_attack, family, kind, only, trace)

        is_simulated = (row["attack_type"] or "").startswith(SIMULATED)
        real = sample(LABELS[row["label"]], None if is_simulated else row["attack_type"])
        cues = self._choose_cues(offered, rng) if (offered := self._cues_for(draw)) else []
        return real, [sample(cue.family, cue.name, cue, number) for number, cue in enumerate(cues)]

    def _cues_for(self, draw: Draw) -> list[Cue]:
        return [cue for cue in self.cues if draw.with_cues and draw.family in (None, cue.family)]

    def _choose_cues(self, cues: Sequence[Cue], rng: np.random.Generator) -> list[Cue]:
        shares = np.array([cue.share for cue in cues])
        family = cues[rng.choice(len(shares), p=shares / shares.sum())].family
        shares *= [cue.family == family for cue in cues]
        return [
            cues[index] for index in rng.choice(len(shares), self.settings.cue_candidates, p=shares / shares.sum())
        ]

    def _numbers(self, label: str, attack_type: str | None) -> tuple[int, int]:
        if label not in FAMILIES:
            return UNKNOWN_FAMILY, UNKNOWN_TYPE
        names = self.types[label]
        return FAMILIES.index(label), names.index(attack_type) if attack_type in names else UNKNOWN_TYPE
