"""Metrics of a table of scores, or of any detector's score file."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from spl_uad_hf.data.tables import column_name
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.metrics import Metrics, compute_metrics, two_class_curve
from spl_uad_hf.evaluation.score_files import REASON_COLUMN, SCORE_COLUMN, average_by_video, is_refused, read_scores
from spl_uad_hf.labels import LIVE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreFile:
    """A detector's score file, how to read it, and its threshold.

    Attributes:
        dev: Another score file of the same detector, whose EER gives the threshold.
        threshold: In the file's own terms, as is the one that is reported.
        higher_is_live: A score below the threshold is an attack.
    """

    path: str | Path
    dev: str | Path | None = None
    threshold: float | None = None
    higher_is_live: bool = False
    score_column: str = SCORE_COLUMN
    live_label: str | None = None

    def __post_init__(self) -> None:
        if self.dev is not None and self.threshold is not None:
            raise SettingsError("--dev and --threshold both set the threshold. Give one of them.")

    def read(self, *, group_by: str | None = None, require_labels: bool = True) -> pd.DataFrame:
        """As `read_scores`, with scores that are higher for an attack."""
        scores = read_scores(
            self.path,
            score_column=self.score_column,
            live_label=self.live_label,
            group_by=group_by,
            require_labels=require_labels,
        )
        return scores.assign(**{SCORE_COLUMN: self._turned(scores[SCORE_COLUMN])})

    def find_threshold(self, scores: pd.DataFrame, per_video: bool) -> tuple[float | None, str | None]:
        """Return the threshold for the scores that were read, and where it came from."""
        if self.dev is None:
            return (None, None) if self.threshold is None else (self._turned(self.threshold), "given")
        dev = replace(self, path=self.dev).read()
        return _threshold_of(average_by_video(dev) if per_video else dev, self.dev, scores)

    def measure(
        self, scores: pd.DataFrame, threshold: float | None, source: str | None, group_by: str | None = None
    ) -> Metrics:
        """Return the metrics of the scores that were read, at what `find_threshold` gave."""
        metrics = measure_table(scores, threshold=threshold, threshold_source=source, group_by=group_by)
        if threshold is not None:
            for part in (metrics, *metrics["by_source"].values(), *metrics.get("by_group", {}).values()):
                part["threshold"] = self._turned(part["threshold"])
        if metrics["judged"]["auc"] is not None and metrics["judged"]["auc"] < 0.5:
            logger.warning(
                "The AUC of %s is below 0.5, so the scores probably run the wrong way, or the labels are swapped. "
                "They are reported as they are. %s --higher_is_live.",
                self.path,
                "If higher means attack, drop" if self.higher_is_live else "If higher means live, add",
            )
        return metrics

    def _turned(self, value: float | pd.Series) -> float | pd.Series:
        return 0.0 - value if self.higher_is_live else value


def measure_file(
    path: str | Path,
    *,
    dev: str | Path | None = None,
    threshold: float | None = None,
    higher_is_live: bool = False,
    per_video: bool = False,
    score_column: str = SCORE_COLUMN,
    live_label: str | None = None,
    group_by: str | None = None,
) -> Metrics:
    """Return the metrics of a score file, at `threshold` or at the EER threshold of the score file `dev`.

    With `higher_is_live`, a score below the threshold is an attack. Thresholds are always in the file's own terms.
    Each value of the column `group_by` gets its own figures.
    """
    file = ScoreFile(path, dev, threshold, higher_is_live, score_column, live_label)
    group_by = column_name(group_by) if group_by else None
    scores = file.read(group_by=group_by)
    scores = average_by_video(scores, group_by) if per_video else scores
    return file.measure(scores, *file.find_threshold(scores, per_video), group_by)


def measure_table(
    scores: pd.DataFrame, *, threshold: float | None, threshold_source: str | None, group_by: str | None = None
) -> Metrics:
    """Return the metrics of a table with the columns that `read_scores` gives. `reason` may be absent."""
    groups = scores[group_by] if group_by else None
    metrics = compute_metrics(
        **metric_columns(scores), groups=groups, threshold=threshold, threshold_source=threshold_source
    )
    return metrics | {"group_by": group_by} if group_by else metrics


def metric_columns(scores: pd.DataFrame) -> dict[str, Any]:
    """A table's columns, under the names that `compute_metrics` has for them."""
    details = {f"{name}s": scores.get(name) for name in ("attack_type", "subject", "video", "source", REASON_COLUMN)}
    return {"labels": scores["label"], "scores": scores[SCORE_COLUMN]} | details


def _threshold_of(dev: pd.DataFrame, path: str | Path, under_test: pd.DataFrame) -> tuple[float, str]:
    # What was refused is no evidence about scores, so it never moves a threshold.
    dev, under_test = dev[~is_refused(dev)], under_test[~is_refused(under_test)]
    curve = two_class_curve(dev["label"] != LIVE, dev[SCORE_COLUMN])
    if curve is None:
        raise DataError(
            f"{path} holds one class, and an EER threshold needs judged live and attack rows. Use --threshold."
        )
    threshold = float(curve.thresholds[curve.equal_error_index()])
    overlap = _describe_overlap(dev, under_test)
    if overlap:
        logger.warning("The threshold was fitted on %s, which flatters the rates.", overlap)
    return threshold, f"EER on {overlap} (optimistic)" if overlap else f"EER on {Path(path).name}"


def _describe_overlap(dev: pd.DataFrame, under_test: pd.DataFrame) -> str | None:
    """Compare contents, since a copy of the file flatters as much as the file."""
    fitted, tested = (
        pd.util.hash_pandas_object(scores[["label", SCORE_COLUMN]], index=False) for scores in (dev, under_test)
    )
    if len(fitted) == len(tested) and (fitted.sort_values().to_numpy() == tested.sort_values().to_numpy()).all():
        return "the same scores that are under test"
    # Splits may reuse a file's name, and detectors a score, but hardly both at once.
    named = under_test[tested.isin(fitted) & (under_test["path"] != "")]
    shared = len(named.merge(dev[["path", SCORE_COLUMN]].drop_duplicates(), on=["path", SCORE_COLUMN]))
    return f"scores that include {shared:,} of those under test" if shared else None
