"""Metrics of a table of scores, or of any detector's score file."""

import logging
from pathlib import Path

import pandas as pd

from spl_uad_hf.data.tables import column_name
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.metrics import Metrics, compute_metrics, two_class_curve
from spl_uad_hf.evaluation.score_files import REASON_COLUMN, SCORE_COLUMN, average_by_video, is_refused, read_scores
from spl_uad_hf.labels import LIVE

logger = logging.getLogger(__name__)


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
    if dev is not None and threshold is not None:
        raise SettingsError("--dev and --threshold both set the threshold. Give one of them.")

    group_by = column_name(group_by) if group_by else None

    def turned(value: float | pd.Series) -> float | pd.Series:
        return 0.0 - value if higher_is_live else value

    def read(file: str | Path, group_by: str | None = None) -> pd.DataFrame:
        scores = read_scores(file, score_column=score_column, live_label=live_label, group_by=group_by)
        scores[SCORE_COLUMN] = turned(scores[SCORE_COLUMN])
        return average_by_video(scores, group_by) if per_video else scores

    scores = read(path, group_by)
    cut, source = (None, None) if threshold is None else (turned(threshold), "given")
    if dev is not None:
        cut, source = _threshold_of(scores if Path(dev) == Path(path) else read(dev), dev, scores)
    metrics = measure_table(scores, threshold=cut, threshold_source=source, group_by=group_by)
    if cut is not None:
        for part in (metrics, *metrics["by_source"].values(), *metrics.get("by_group", {}).values()):
            part["threshold"] = turned(part["threshold"])

    if metrics["judged"]["auc"] is not None and metrics["judged"]["auc"] < 0.5:
        advice = "If higher means attack, drop" if higher_is_live else "If higher means live, add"
        logger.warning(
            "The AUC is below 0.5, so the scores probably run the wrong way, or the labels are swapped. "
            "They are reported as they are. %s --higher_is_live.",
            advice,
        )
    return metrics


def measure_table(
    scores: pd.DataFrame, *, threshold: float | None, threshold_source: str | None, group_by: str | None = None
) -> Metrics:
    """Return the metrics of a table with the columns that `read_scores` gives. `reason` may be absent."""
    metrics = compute_metrics(
        scores["label"],
        scores[SCORE_COLUMN],
        threshold=threshold,
        threshold_source=threshold_source,
        attack_types=scores["attack_type"],
        subjects=scores["subject"],
        videos=scores["video"],
        sources=scores["source"],
        groups=scores[group_by] if group_by else None,
        reasons=scores.get(REASON_COLUMN),
    )
    return metrics | {"group_by": group_by} if group_by else metrics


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
