"""The error rates as an `evaluate.Metric`. It needs no network, but importing `evaluate` takes seconds."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.metrics import Metrics, compute_metrics
from spl_uad_hf.labels import ATTACK, LABELS, LIVE

_INPUTS = """
Args:
    predictions: Attack scores. Higher means attack.
    references: 0 for live, and 1 for an attack. The labels 2 and 3 of `load_faces` are attacks too.
    threshold, attack_types, subjects, videos, sources, groups, reasons, intervals: As in `compute_metrics`.
Returns:
    The keys of `metrics.json`.
"""


class AttackDetectionMetric(evaluate.Metric):
    """APCER, BPCER, ACER, AUC and EER, with intervals, after ISO/IEC 30107-3."""

    def _info(self) -> evaluate.MetricInfo:
        # Inputs are cast to these types, and float32 would tie scores near 1.
        features = {"predictions": datasets.Value("float64"), "references": datasets.Value("int64")}
        return evaluate.MetricInfo(
            description=self.__doc__, citation="", inputs_description=_INPUTS, features=datasets.Features(features)
        )

    def _compute(self, predictions: Sequence[float], references: Sequence[int], **options: Any) -> Metrics:
        classes = np.asarray(references)
        unknown = np.flatnonzero(~np.isin(classes, range(len(LABELS))))
        if unknown.size:
            raise DataError(
                f"The reference at index {unknown[0]} is {classes[unknown[0]]}. Use 0 for live and 1 for an attack."
            )
        return compute_metrics(np.where(classes == 0, LIVE, ATTACK), predictions, **options)
