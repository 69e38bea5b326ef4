"""Score the validation split with the model in training, and fit its fusion there."""

from functools import partial
from typing import Any

from datasets import Dataset

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.evaluation.calibration import presentation_score
from spl_uad_hf.evaluation.metrics import Metrics, compute_metrics
from spl_uad_hf.fusion import THRESHOLD, Fusion
from spl_uad_hf.inference.scoring import Logits, score_rows
from spl_uad_hf.labels import LABELS
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.building import Start
from spl_uad_hf.training.classes import public_types
from spl_uad_hf.training.fitting import fit_trained_fusion
from spl_uad_hf.training.frozen import FeatureCache, TrainingRuntime


class Validation:
    """The data that chooses the checkpoint and the threshold.

    Args:
        rows: The validation split.
        source: Its name in `threshold_source`.
        start: The run's, whose model still has the fusion from before it.
        cache: Of frozen features.
    """

    def __init__(self, rows: Dataset, source: str, start: Start, cache: FeatureCache | None) -> None:
        self.rows, self.source, self.cache = rows, source, cache
        self.labels = [LABELS[label] for label in rows["label"]]
        self.columns: dict[str, Any] = {f"{name}s": list(rows[name]) for name in ("subject", "video", "source")}
        self.columns["attack_types"] = public_types(rows, start.model.settings.descriptions)
        self._fit = partial(
            fit_trained_fusion,
            labels=self.labels,
            start=start.model.fusion,
            trained=start.trained,
            new=start.new,
            source=source,
        )

    def run(self, model: SPLUADModel) -> tuple[Fusion, Metrics]:
        """Return the fusion that fits the model as it is now, and the figures with it."""
        logits: list[Logits] = []
        for result in score_rows(TrainingRuntime(model, self.cache), self.rows, description="Validating"):
            if isinstance(result, str):
                raise TrainingError(f"A validation file can no longer be read: {result}")
            logits.append(result)
        fusion = self._fit(logits)
        scores = [presentation_score(frames, fusion) for frames in logits]
        return fusion, compute_metrics(
            self.labels, scores, threshold=THRESHOLD, threshold_source=fusion.threshold_source, **self.columns
        )
