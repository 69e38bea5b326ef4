"""Tuning on live captures alone. They cannot place a threshold, so the model keeps its own."""

import logging
from dataclasses import replace

from datasets import Dataset

from spl_uad_hf.data.rows import refusal_of
from spl_uad_hf.errors import DataError, SettingsError, TrainingError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.building import chosen_cues
from spl_uad_hf.training.feature_cache import TrainingRuntime
from spl_uad_hf.training.settings import TrainingSettings

MAX_STEPS = 30  # Whatever the number of captures: with no real attack to recall, a longer run forgets them.
MAX_COUNTED = 64  # Scoring more would take longer than tuning does.
_KEPT = ", kept from before the model was tuned on live captures"

logger = logging.getLogger(__name__)


def check_for_live_captures(settings: TrainingSettings) -> None:
    if not settings.init_from:
        raise SettingsError("Live captures alone can only tune a trained model. Add --init_from starter.")
    if not chosen_cues(settings):
        raise SettingsError(
            "With live captures alone and no simulated attack, the model would learn to let everyone in. "
            "Give a --cue_share above 0, or train with attacks too."
        )


class LiveCaptures:
    """Stands in for `Validation`, and counts the captures that the model calls attacks, before tuning and after."""

    num_runs = 1

    def __init__(self, rows: Dataset, model: SPLUADModel) -> None:
        model.fusion.require_calibration()
        admitted = [number for number, row in enumerate(rows) if not refusal_of(row, model.quality)]
        if not admitted:
            raise DataError("No capture can be judged. `spl-uad predict` gives the reason for each, such as too_dark.")
        if refused := len(rows) - len(admitted):
            logger.warning(
                "%d of %d captures get no_face, which tuning does not change. `spl-uad predict` gives the reasons.",
                refused,
                len(rows),
            )
        count = min(MAX_COUNTED, len(admitted))
        self.rows = rows.select([admitted[number * len(admitted) // count] for number in range(count)])
        origin = str(model.fusion.threshold_source).removesuffix(_KEPT)
        self.fusion = replace(model.fusion, threshold_source=origin + _KEPT)
        self.before = self._count_rejected(model)

    def run(self, model: SPLUADModel) -> tuple[Fusion, None, dict[str, float]]:
        after, count = self._count_rejected(model), len(self.rows)
        if is_main_process():
            logger.info(
                "Of %d captures, %d were called attacks before tuning, and %d are now. "
                "Check the model with `spl-uad evaluate`, on other people and on real attacks before the same camera.",
                count, self.before, after,
            )  # fmt: skip
        return self.fusion, None, {"bpcer_before": self.before / count, "bpcer": after / count}

    def _count_rejected(self, model: SPLUADModel) -> int:
        rejected = 0
        for result in score_rows(TrainingRuntime(model, None), self.rows, description="Judging the captures"):
            if isinstance(result, str):
                raise TrainingError(f"A capture cannot be judged: {result}")
            rejected += result.log_odds(self.fusion) > 0
        return int(rejected)
