"""Score the validation split with the model in training, and fit its fusion there."""

import logging
from collections.abc import Collection

import numpy as np
from datasets import Dataset

from spl_uad_hf.data.rows import refusal_of
from spl_uad_hf.errors import DataError, TrainingError
from spl_uad_hf.evaluation.calibration import Target, calibrate
from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.score_files import SCORE_COLUMN
from spl_uad_hf.evaluation.score_table import ScoreTable
from spl_uad_hf.evaluation.weights import ORIGIN, source_weights
from spl_uad_hf.fusion import THRESHOLD, Fusion
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.building import Start
from spl_uad_hf.training.feature_cache import FeatureCache, TrainingRuntime
from spl_uad_hf.verdicts import Presentation

MIN_ATTACKS = 30  # With fewer of a family, its AUC is too noisy to choose its branch's checkpoint.

logger = logging.getLogger(__name__)


class Validation:
    """The data that chooses the checkpoint and the threshold.

    Args:
        rows: The validation split.
        source: Its name in `threshold_source`.
        trained_sources: The sources of the training split.
        start: The run's, whose model still has the fusion from before it.
        cache: Of frozen features.
        precision: The mixed precision to score in.
    """

    num_runs = 4

    def __init__(
        self,
        rows: Dataset,
        source: str,
        trained_sources: Collection[str],
        start: Start,
        cache: FeatureCache | None,
        precision: str,
    ) -> None:
        self.source, self.cache, self.start = source, cache, start.model.fusion
        self.trained, self.new, self.precision = start.trained, start.new, precision
        self.rows = rows.select(
            [number for number, row in enumerate(rows) if not refusal_of(row, start.model.quality)]
        )
        if len(self.rows) < len(rows):
            logger.warning(
                "%d of %d %s files show no face that can be judged, and are left out.",
                len(rows) - len(self.rows),
                len(rows),
                source,
            )
        self.labels = [LABELS[label] for label in self.rows["label"]]
        if len({label == LIVE for label in self.labels}) < 2:
            raise DataError(
                f"A threshold needs live faces and attacks that can be judged, and {source} lacks them. "
                "`spl-uad predict` gives the reason for each file, such as too_small."
            )
        self.weights = source_weights(self.rows.select_columns(ORIGIN).to_pandas(), self.labels, trained_sources)
        self.is_new = np.array([name not in trained_sources for name in self.rows["source"]])

    def run(self, model: SPLUADModel) -> tuple[Fusion, Metrics, dict[str, float]]:
        """Return the fusion that fits the model as it is now, its metrics, and the AUC and EER by `weights`."""
        presentations: list[Presentation] = []
        runtime = TrainingRuntime(model, self.cache, self.precision)
        for result in score_rows(runtime, self.rows, description="Validating"):
            if isinstance(result, str):
                raise TrainingError(f"A validation file cannot be judged: {result}")
            presentations.append(result)
        fusion = calibrate(
            presentations,
            self.labels,
            self.start,
            Target(),
            source=self.source,
            free=self.trained,
            new=self.new,
            weights=self.weights,
        )
        scores = ScoreTable.build(self.rows, presentations, fusion).scores
        metrics = measure_table(scores, threshold=THRESHOLD, threshold_source=fusion.threshold_source)
        figures: dict[str, float] = {}
        for suffix, own in (("", scores), ("_on_new_sources", scores[self.is_new[scores.index]])):
            if (is_attack := own["label"] != LIVE).nunique() == 2:
                curve = ErrorCurve.from_scores(is_attack, own[SCORE_COLUMN], self.weights[own.index])
                figures |= {f"auc{suffix}": curve.auc(), f"eer{suffix}": curve.eer()}
        if not model.settings.shared_branch and all(self.labels.count(each) >= MIN_ATTACKS for each in FAMILIES):
            for family in self.trained:
                own = scores[scores["label"].isin([LIVE, family])]
                curve = ErrorCurve.from_scores(
                    own["label"] != LIVE, own[f"{family}_log_odds"], self.weights[own.index]
                )
                figures[f"auc_{family}"] = curve.auc()
        told = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        if is_main_process():
            logger.info("On %s: %s.", self.source, told)
        return fusion, metrics, figures
