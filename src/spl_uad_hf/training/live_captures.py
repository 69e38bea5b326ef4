"""Tuning on live captures alone. With no real attack to recall, all of it serves not to forget those."""

import logging
from dataclasses import replace

import numpy as np
from datasets import Dataset

from spl_uad_hf.data.rows import refusal_of
from spl_uad_hf.errors import DataError, SettingsError, TrainingError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.labels import DIGITAL, PHYSICAL
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.building import Start, chosen_cues
from spl_uad_hf.training.feature_cache import TrainingRuntime
from spl_uad_hf.training.settings import TrainingSettings
from spl_uad_hf.verdicts import Presentation

MAX_STEPS = 30  # Whatever the number of captures.
SCORE_SPEED = 20  # One linear layer bears this many times the learning rate of a tower.
MAX_COUNTED = 64  # Scoring more would take longer than tuning does.
# Real attacks' scores fall by about this share of what the captures' do, so the threshold follows them down.
# The digital share is higher, since simulated attacks resemble generators less than they do screens.
DRIFT = {PHYSICAL: 0.15, DIGITAL: 0.6}
_CARRIED = ", carried over when the model was tuned on live captures"

logger = logging.getLogger(__name__)


def check_for_live_captures(settings: TrainingSettings) -> None:
    if not settings.init_from:
        raise SettingsError("Live captures alone can only tune a trained model. Add --init_from starter.")
    if not chosen_cues(settings):
        raise SettingsError(
            "With live captures alone and no simulated attack, the model would learn to let everyone in. "
            "Give a --cue_share above 0, or train with attacks too."
        )


def tune_scores_alone(start: Start, settings: TrainingSettings) -> TrainingSettings:
    """Freeze all but the weights of the pooled scores, where there are any, and return the settings that suit those.

    A tuned tower moves every camera's scores, and in no foreseeable direction.
    """
    scores = [start.model.encoder.vision_model.branch(family).readout.score for family in start.trained]
    if None in scores:
        return settings
    start.model.requires_grad_(False)
    for score in scores:
        score.linear.weight.requires_grad_(True)
    return replace(settings, learning_rate=settings.learning_rate * SCORE_SPEED)


class LiveCaptures:
    """Stands in for `Validation`. Captures cannot place a threshold, so the model's own stays, or gets stricter."""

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
        origin = str(model.fusion.threshold_source).removesuffix(_CARRIED)
        self.start, self.before = replace(model.fusion, threshold_source=origin + _CARRIED), self._judge(model)

    def to_tune(self, families: tuple[str, ...]) -> tuple[str, ...]:
        """Return those that reject a capture, or else the nearest to it. Tuning another could only do harm."""
        highest = {
            family: max(each.log_odds(self.start.with_branches([family])) for each in self.before)
            for family in families
        }
        return tuple(family for family in families if highest[family] >= min(0, max(highest.values())))

    def run(self, model: SPLUADModel) -> tuple[Fusion, None, dict[str, float]]:
        """Return the fusion for the tuned model, and the share of captures that are rejected, before and now."""
        after, shifts = self._judge(model), {}
        for family in self.start.branches:
            own = self.start.with_branches([family])
            change = np.mean(
                [now.log_odds(own) - old.log_odds(own) for old, now in zip(self.before, after, strict=True)]
            )
            shifts[family] = DRIFT[family] * min(0, float(change))
        fusion = self.start.moved(shifts)
        earlier = sum(each.log_odds(self.start) > 0 for each in self.before)
        rejected, count = sum(each.log_odds(fusion) > 0 for each in after), len(after)
        if is_main_process():
            logger.info(
                "Of %d captures, %d were called attacks before tuning, and %d are now. "
                "Check the model with `spl-uad evaluate`, on other people and on real attacks before the same camera.",
                count, earlier, rejected,
            )  # fmt: skip
        return fusion, None, {"bpcer_before": earlier / count, "bpcer": rejected / count}

    def _judge(self, model: SPLUADModel) -> list[Presentation]:
        presentations = []
        for result in score_rows(TrainingRuntime(model, None), self.rows, description="Judging the captures"):
            if isinstance(result, str):
                raise TrainingError(f"A capture cannot be judged: {result}")
            presentations.append(result)
        return presentations
