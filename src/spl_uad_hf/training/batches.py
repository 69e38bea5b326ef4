"""From the sampler's draws to the crops of one process's part of a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from datasets import Dataset

from spl_uad_hf.data.rows import frame_count, read_frame
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE, SIMULATED, UNKNOWN_FAMILY
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.model.descriptions import Descriptions, attack_types
from spl_uad_hf.model.losses import UNKNOWN_TYPE, teaches
from spl_uad_hf.training.cues.catalogue import Cue
from spl_uad_hf.training.frozen import Face, FeatureCache, fingerprint
from spl_uad_hf.training.sampler import BalancedSampler, Draw
from spl_uad_hf.training.scenes import first_scene
from spl_uad_hf.training.settings import TrainingSettings
from spl_uad_hf.training.views import View, view_fingerprint


class Sample(NamedTuple):
    """A face to learn from, with its numbers as `Targets` takes them."""

    face: Face
    is_attack: bool
    family: int
    type: int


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
        step_size = len(draws) + sum(draw.with_cues for draw in draws if self.cues)
        return Part([real for real, _ in samples], [candidates for _, candidates in samples if candidates], step_size)

    def samples(self, draw: Draw, for_both: bool = False) -> tuple[Sample, list[Sample]]:
        """Return a draw's real face, and its candidate attacks. `for_both` readies an attack for either branch."""
        row = self.rows[draw.row]
        # Not the run's seed: with `num_views`, runs of any seed then see the same views and share a cache.
        seed = [int(fingerprint(row["digest"]), 16), draw.view]
        rng = np.random.default_rng(seed)
        frame = int(rng.integers(frame_count(row)))

        @cache
        def view() -> View:
            picture, boxes = read_frame(row, frame)
            return View(picture, boxes[0], self.crop, self.settings, seed)

        def sample(label: str, attack_type: str | None, cue: Cue | None = None, candidate: int = 0) -> Sample:
            donor = self.rows[self.sampler.any_live(rng)] if cue and cue.takes_donor else None
            box, taken = row["frames"][frame]["boxes"][0], donor and (donor["digest"], donor["frames"][0]["boxes"][0])
            key = fingerprint(self.fingerprints[cue], seed, frame, frame_count(row), box, candidate, taken)
            is_attack, (family, kind) = label != LIVE, self._numbers(label, attack_type)
            learners = [name for name in FAMILIES if for_both or teaches(name, is_attack, family)]
            if self.features and self.features.has(key, learners):
                return Sample(Face(key), is_attack, family, kind)
            crop = view().with_cue(cue, candidate, donor and first_scene(donor)) if cue else view().plain()
            return Sample(Face(key, crop), is_attack, family, kind)

        is_simulated = (row["attack_type"] or "").startswith(SIMULATED)
        real = sample(LABELS[row["label"]], None if is_simulated else row["attack_type"])
        cues = self._choose_cues(rng) if draw.with_cues and self.cues else []
        return real, [sample(cue.family, cue.name, cue, number) for number, cue in enumerate(cues)]

    def _choose_cues(self, rng: np.random.Generator) -> list[Cue]:
        shares = np.array([cue.share for cue in self.cues])
        family = self.cues[rng.choice(len(shares), p=shares / shares.sum())].family
        shares *= [cue.family == family for cue in self.cues]
        return [
            self.cues[index]
            for index in rng.choice(len(shares), self.settings.cue_candidates, p=shares / shares.sum())
        ]

    def _numbers(self, label: str, attack_type: str | None) -> tuple[int, int]:
        if label not in FAMILIES:
            return UNKNOWN_FAMILY, UNKNOWN_TYPE
        names = self.types[label]
        return FAMILIES.index(label), names.index(attack_type) if attack_type in names else UNKNOWN_TYPE
