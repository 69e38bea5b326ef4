"""A dataset's scores as a table, and a count of what could not be judged."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from spl_uad_hf.data.columns import other_columns
from spl_uad_hf.data.tables import column_name
from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.metrics import Metrics, few_names
from spl_uad_hf.evaluation.score_files import (
    BRANCH_COLUMNS,
    REASON_COLUMN,
    SCORE_COLUMN,
    TEXT_COLUMNS,
    unify_names,
    unify_spelling,
)
from spl_uad_hf.fusion import Fusion, sigmoid
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE
from spl_uad_hf.text import plain_text
from spl_uad_hf.verdicts import Presentation

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

_FAILURES_TO_LOG = 10
_LISTED = ("path", "label", *TEXT_COLUMNS[1:])
_MEASURED = (SCORE_COLUMN, *BRANCH_COLUMNS, "face_found", REASON_COLUMN)


@dataclass(frozen=True)
class ScoreTable:
    """Every row of a dataset, in one of two tables that keep its row numbers as their index.

    Attributes:
        scores: The rows that could be read, with the columns of `scores.csv`. One that the gate refuses scores 1.
        failures: The others, with `path`, `label` and `error`.
    """

    scores: pd.DataFrame
    failures: pd.DataFrame

    @classmethod
    def build(
        cls, dataset: "Dataset", results: Sequence[Presentation | str], fusion: Fusion, groups: pd.Series | None = None
    ) -> Self:
        """Fuse the results of `score_rows`, beside those of `read_groups`. Raises `DataError` if none was judged."""
        rows = dataset.select_columns([*TEXT_COLUMNS, "label"]).to_pandas()
        rows["label"] = rows["label"].map(dict(enumerate(LABELS)))
        rows["error"] = [result if isinstance(result, str) else "the model gave no finite score" for result in results]
        for name in (*TEXT_COLUMNS, "error"):
            rows[name] = rows[name].fillna("").astype(str).map(plain_text)
        rows["attack_type"] = rows["attack_type"].mask(
            (rows["attack_type"] == "") & (rows["label"] != LIVE), rows["label"]
        )
        rows[[SCORE_COLUMN, *BRANCH_COLUMNS]] = np.array([_figures(result, fusion) for result in results])
        rows[REASON_COLUMN] = ["" if isinstance(each, str) else each.refusal(fusion) or "" for each in results]
        rows["face_found"] = rows[REASON_COLUMN] != "none_found"
        judged = rows[SCORE_COLUMN].notna()
        if not judged.any():
            raise DataError(f"No file could be judged. The first is {rows['path'][0]}: {rows['error'][0]}.")
        columns = ["path", "label", SCORE_COLUMN, "attack_type", "subject", "video", "source", *BRANCH_COLUMNS]
        scores = unify_names(rows.loc[judged, [*columns, "face_found", REASON_COLUMN]])
        if groups is not None and groups.name not in scores:
            scores[groups.name] = groups
        return cls(scores, rows.loc[~judged, ["path", "label", "error"]])

    def log_failures(self) -> None:
        """Name the first few files that could not be judged."""
        for failure in self.failures.head(_FAILURES_TO_LOG).itertuples():
            logger.warning("%s: %s", failure.path, failure.error)

    def count_failures(self) -> dict[str, Any]:
        """The `failures` of `metrics.json`."""
        return {
            "unreadable": _by_class(self.failures["label"]),
            "no_face": _by_class(self.scores.loc[self.scores[REASON_COLUMN] != "", "label"]),
            "files": self.failures.to_dict("records"),
        }


def read_groups(dataset: "Dataset", column: str) -> pd.Series:
    """Return a column of the manifest, under the name that it gets in `scores.csv`."""
    name = column_name(column)
    table = dataset.select_columns([name]).to_pandas() if name in _LISTED else other_columns(dataset)
    if name not in table:
        raise DataError(f"The data has no column {name!r} for --group_by, only {[*_LISTED, *table][:30]}.")
    groups = unify_spelling(table[name].astype(str).fillna("").map(plain_text))
    few_names("groups", groups)
    return groups.rename(f"listed_{name}" if name in _MEASURED else name)


def describe_problems(metrics: Metrics) -> list[str]:
    """A sentence for each thing that a reader of these rates should know."""
    failures = metrics["failures"]
    unreadable = failures["unreadable"]
    notes = []
    if failures["files"]:
        notes.append(
            f"{unreadable['live']:,} live and {unreadable['attack']:,} attack files could not be judged, "
            "and are in no rate."
        )
    if metrics["auc"] is not None and metrics["auc"] < 0.5:
        notes.append("The AUC is below 50%: the labels may be swapped (see --live_label), or the model fails here.")
    return notes


def _figures(result: Presentation | str, fusion: Fusion) -> list[float]:
    if isinstance(result, str):
        return [math.nan] * (1 + len(BRANCH_COLUMNS))
    if result.refusal(fusion):
        return [1.0] + [math.nan] * len(BRANCH_COLUMNS)
    # A branch that is switched off leaves its cells empty.
    branches = (
        result.log_odds(fusion.with_branches([each])) if each in fusion.branches else math.nan for each in FAMILIES
    )
    return [float(sigmoid(np.array(result.log_odds(fusion)))), *branches]


def _by_class(labels: pd.Series) -> dict[str, int]:
    return {"live": int((labels == LIVE).sum()), "attack": int((labels != LIVE).sum())}
