import evaluate
import pytest

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation import hf_metric
from spl_uad_hf.evaluation.metrics import compute_metrics


def test_batches_give_the_same_figures_with_full_precision(tmp_path):
    scores, options = [0.1, 0.99999998, 0.99999999, 1.0], {"threshold": 0.5, "attack_types": ["", "", "a", "b"]}
    metric = hf_metric.AttackDetectionMetric(cache_dir=str(tmp_path))
    metric.add_batch(predictions=scores[:2], references=[0, 0])
    metric.add_batch(predictions=scores[2:], references=[1, 2])
    metrics = metric.compute(**options)
    assert metrics == compute_metrics(["live", "live", "attack", "attack"], scores, **options)
    assert metrics["auc"] == 1


def test_evaluate_loads_it_from_the_installed_file(tmp_path):
    metric = evaluate.load(hf_metric.__file__, cache_dir=str(tmp_path))
    assert metric.compute(predictions=[0.2, 0.4], references=[0, 1], threshold=0.5)["apcer"] == 1


def test_an_unknown_reference_is_refused(tmp_path):
    with pytest.raises(DataError, match="index 1 is -1"):
        hf_metric.AttackDetectionMetric(cache_dir=str(tmp_path)).compute(predictions=[0.1, 0.9], references=[1, -1])
