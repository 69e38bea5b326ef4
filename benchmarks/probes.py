"""Sets of faces to score many models on. Their frozen features are computed once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from tqdm import tqdm

from spl_uad_hf import SPLUADModel, compute_metrics
from spl_uad_hf.data.rows import read_frame
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.training.augmentation import View
from spl_uad_hf.training.caa.canvas import first_scene
from spl_uad_hf.training.caa.catalogue import CUES
from spl_uad_hf.training.feature_cache import CachedFaces, Face, FeatureCache, pixel_face
from spl_uad_hf.training.settings import Augmentation

BATCH_SIZE = 16


class Probe:
    """Labelled pictures, for any model whose frozen features are those of `reference`."""

    def __init__(self, reference: SPLUADModel, feature_cache: Path) -> None:
        self.reference = reference
        self.cache = FeatureCache(feature_cache, reference, "no", torch.float32)
        self.faces: list[Face] = []
        self.owners: list[int] = []
        self.columns: dict[str, list[Any]] = {"labels": [], "attack_types": [], "sources": []}

    def add(self, crops: Sequence[np.ndarray], label: str, attack_type: str | None, source: str | None) -> None:
        """Add one picture, as the crops of its faces."""
        for pixels in to_pixel_values(crops, self.reference.crop):
            face = pixel_face(pixels)
            for family in FAMILIES:
                CachedFaces([face], self.reference.device, self.cache).through(self.reference.trunk(family))
            self.faces.append(Face(face.key))
            self.owners.append(len(self.columns["labels"]))
        for column, value in zip(self.columns.values(), (label, attack_type, source), strict=True):
            column.append(value)

    def add_rows(self, rows: Dataset) -> "Probe":
        for row in tqdm(rows, desc="Frozen features", mininterval=10):
            picture, boxes = read_frame(row, 0)
            crops = [crop_face(picture, box, self.reference.crop) for box in boxes]
            self.add(crops, LABELS[row["label"]], row["attack_type"], row["source"])
        return self

    def add_simulated(self, rows: Dataset) -> "Probe":
        """Add each live face, and one simulated attack that is made from it."""
        live, settings = rows.filter(lambda label: LABELS[label] == LIVE, input_columns="label"), self.reference.crop
        for number, row in enumerate(tqdm(live, desc="Simulated attacks", mininterval=10)):
            picture, box = first_scene(row)
            crop, cue = crop_face(picture, box, settings), CUES[number % len(CUES)]
            donor = first_scene(live[(number + len(live) // 2) % len(live)])
            attack = View(picture, box, settings, Augmentation(), [number]).with_cue(cue, 0, donor)
            self.add([crop], LIVE, None, row["source"])
            self.add([attack], cue.family, cue.name, row["source"])
        return self

    @torch.no_grad()
    def measure(self, model: SPLUADModel) -> dict[str, Any]:
        """Return the metrics at the model's own threshold, with the worst face deciding each picture."""
        batches = (self.faces[start : start + BATCH_SIZE] for start in range(0, len(self.faces), BATCH_SIZE))
        logits = [model.eval()(CachedFaces(own, model.device, self.cache)).branch_logits.cpu() for own in batches]
        scores = np.zeros(len(self.columns["labels"]))
        np.maximum.at(scores, self.owners, model.fusion.attack_scores(torch.cat(logits).numpy()))
        return compute_metrics(scores=scores, threshold=THRESHOLD, intervals=False, **self.columns)
