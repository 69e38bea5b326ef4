"""Score the validation split with the model in training, and fit its fusion there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.evaluation.calibration import fit_fusion, presentation_score
from spl_uad_hf.evaluation.metrics import Metrics, compute_metrics
from spl_uad_hf.fusion import THRESHOLD, Fusion
from spl_uad_hf.inference.scoring import Logits, score_rows
from spl_uad_hf.labels import FAMILIES, LABELS
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.frozen import FeatureCache, frozen_features, pixel_shot


class TrainingRuntime:
    """The model in training as a `Runtime`, in float32 and with the frozen blocks cached."""

    def __init__(self, model: SPLUADModel, cache: FeatureCache | None) -> None:
        self.crop, self.fusion = model.crop, model.fusion
        self._model, self._cache = model.eval(), cache

    @torch.no_grad()
    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        shots = [pixel_shot(pixels, self._cache) for pixels in pixel_values]
        shared = frozen_features(self._model, shots, self._cache)
        return torch.stack([branch(shared).log_odds for branch in self._model.branches().values()], -1).cpu().numpy()


class Validation:
    """The data that chooses the checkpoint and the threshold.

    Args:
        rows: The validation split.
        source: Its name in `threshold_source`.
        start: The fusion before this run, with the branches that are on after it.
        trained: The families whose branch this run trains.
        cache: Of frozen features.
    """

    def __init__(
        self, rows: Dataset, source: str, start: Fusion, trained: Sequence[str], cache: FeatureCache | None
    ) -> None:
        self.rows, self.source, self.start, self.trained, self.cache = rows, source, start, trained, cache
        self.labels = [LABELS[label] for label in rows["label"]]

    def run(self, model: SPLUADModel) -> tuple[Fusion, Metrics]:
        """Return the fusion that fits the model as it is now, and the figures with it."""
        logits: list[Logits] = []
        for result in score_rows(TrainingRuntime(model, self.cache), self.rows, description="Validating"):
            if isinstance(result, str):
                raise TrainingError(f"A validation file can no longer be read: {result}")
            logits.append(result)
        fusion = self._fit(logits)
        columns: dict[str, Any] = {
            f"{name}s": list(self.rows[name]) for name in ("attack_type", "subject", "video", "source")
        }
        scores = [presentation_score(frames, fusion) for frames in logits]
        metrics = compute_metrics(
            self.labels, scores, threshold=THRESHOLD, threshold_source=fusion.threshold_source, **columns
        )
        return fusion, metrics

    def _fit(self, logits: list[Logits]) -> Fusion:
        own = replace(self.start, branches=tuple(self.trained))
        fitted = fit_fusion(logits, self.labels, own, refit=self.trained, source=self.source)
        if fitted.branches == self.start.branches:
            return fitted
        # A frozen branch keeps its operating point. A threshold fitted without its family would let that family in.
        shift = fitted.offset - self.start.offset
        biases = [
            bias - shift * (family in self.trained) for family, bias in zip(FAMILIES, fitted.biases, strict=True)
        ]
        source = f"{fitted.threshold_source}, for the {self.trained[0]} branch alone"
        return replace(self.start, scales=fitted.scales, biases=tuple(biases), threshold_source=source)
