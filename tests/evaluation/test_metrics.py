import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.metrics import MAX_NAMES, auc, compute_metrics, eer
from spl_uad_hf.evaluation.summary import percent

KEYS = {
    *("threshold", "threshold_source", "num_live", "num_attack", "accuracy", "auc", "eer", "apcer", "apcer_max"),
    *("apcer_by_type", "bpcer", "acer", "acer_max", "hter", "bpcer_at_apcer", "tpr_at_fpr", "intervals", "by_source"),
}
LABELS = ["live"] * 4 + ["physical"] * 3 + ["digital"] * 2
SCORES = [0.1, 0.2, 0.3, 0.7, 0.9, 0.8, 0.6, 0.4, 0.95]


def test_a_worked_example():
    metrics = compute_metrics(LABELS, SCORES, threshold=0.5, sources=list("aabbaabbb"))
    expected = {"apcer": 0.2, "apcer_max": 0.5, "bpcer": 0.25, "acer": 0.225, "acer_max": 0.375, "hter": 0.225}
    expected |= {"accuracy": 7 / 9, "auc": 0.9, "eer": 0.225, "num_live": 4, "num_attack": 5, "num_missed": 1}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert metrics["apcer_by_type"] == {"digital": 0.5, "physical": 0.0}
    assert (metrics["bpcer_at_apcer"]["0.01"], metrics["tpr_at_fpr"]["0.01"]) == (0.25, 0.6)
    assert [metrics["by_source"][name]["acer"] for name in "ab"] == pytest.approx([0, (1 / 3 + 1 / 2) / 2])
    assert set(metrics) & set(metrics["by_source"]["a"]) >= KEYS
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


def test_a_score_equal_to_the_threshold_is_live():
    metrics = compute_metrics(["live", "attack"], [0.5, 0.5], threshold=0.5)
    assert (metrics["apcer"], metrics["bpcer"]) == (1, 0)


def test_repeating_every_attack_changes_neither_rate():
    once = compute_metrics(LABELS, SCORES, threshold=0.5)
    repeated = compute_metrics(LABELS + LABELS[4:] * 9, SCORES + SCORES[4:] * 9, threshold=0.5)
    assert all(repeated[key] == once[key] for key in ("apcer", "bpcer", "acer", "auc", "eer"))


def test_the_average_does_not_hide_a_hole():
    types = ["print"] * 990 + ["mask"] * 10
    metrics = compute_metrics(["physical"] * 1000, [0.9] * 990 + [0.1] * 10, threshold=0.5, attack_types=types)
    assert (metrics["apcer"], metrics["apcer_max"]) == (0.01, 1.0)


def test_a_tiny_class_has_its_count_and_a_wide_interval():
    metrics = compute_metrics(["live"] * 13 + ["attack"] * 5383, [0] * 13 + [1] * 5383, threshold=0.5)
    assert (metrics["num_live"], metrics["num_rejected"], metrics["bpcer"]) == (13, 0, 0)
    assert metrics["intervals"]["bpcer"] == pytest.approx([0, 0.247], abs=1e-3)
    for key in ("accuracy", "auc", "eer", "apcer", "apcer_max", "bpcer", "acer", "acer_max", "hter"):
        low, high = metrics["intervals"][key]
        assert low <= metrics[key] <= high and low < high


@pytest.mark.parametrize("column", ["subjects", "videos"])
def test_intervals_widen_when_the_errors_belong_to_one_subject_or_video(column):
    scores, names = np.arange(200) < 50, np.arange(200) // 50
    alone = compute_metrics(["live"] * 200, scores, threshold=0.5)["intervals"]
    grouped = compute_metrics(["live"] * 200, scores, threshold=0.5, **{column: names})["intervals"]
    assert alone["bpcer"][1] < 0.32 and grouped["bpcer"][1] > 0.8
    assert grouped["resampled_by"] == [column.removesuffix("s")]


def test_rows_with_no_subject_are_not_one_person():
    labels, scores = ["live"] * 100, [0.0] * 100
    unknown = compute_metrics(labels, scores, threshold=0.5, subjects=[None, ""] * 50)
    assert unknown == compute_metrics(labels, scores, threshold=0.5)


@pytest.mark.parametrize(("label", "known", "absent"), [("live", "bpcer", "apcer"), ("digital", "apcer", "bpcer")])
def test_an_absent_class_gives_null(label, known, absent):
    metrics = compute_metrics([label] * 2, [0.2, 0.8], threshold=0.5)
    assert metrics[known] == 0.5
    for key in (absent, "auc", "eer", "acer", "acer_max", "hter"):
        assert metrics[key] is None and metrics["intervals"][key] is None
    assert {*metrics["bpcer_at_apcer"].values(), *metrics["tpr_at_fpr"].values()} == {None}
    assert auc([label != "live"] * 2, [0.2, 0.8]) is eer([label != "live"] * 2, [0.2, 0.8]) is None


def test_without_a_threshold_none_is_fitted():
    metrics = compute_metrics(LABELS, SCORES, intervals=False)
    assert (metrics["auc"], metrics["eer"]) == pytest.approx((0.9, 0.225))
    assert {metrics[key] for key in ("threshold", "apcer", "bpcer", "acer", "accuracy", "intervals")} == {None}


def test_rows_with_no_source_stay_in_the_table_by_source():
    by_source = compute_metrics(["live"] * 3, [0] * 3, sources=["", "unknown", "lab"])["by_source"]
    assert {name: part["num_live"] for name, part in by_source.items()} == {"lab": 1, "unknown": 2}


def test_mistakes_are_refused():
    with pytest.raises(DataError, match="index 0 is '0'"):
        compute_metrics([0, 1], [0.1, 0.9])
    with pytest.raises(DataError, match="index 1 is nan"):
        compute_metrics(["live", "live"], [0.1, np.nan])
    with pytest.raises(DataError, match="9 scores but 2 sources"):
        compute_metrics(LABELS, SCORES, sources=["a", "b"])
    with pytest.raises(SettingsError, match="finite"):
        compute_metrics(LABELS, SCORES, threshold=np.nan)
    with pytest.raises(DataError, match="limit"):
        compute_metrics(["live"] * (MAX_NAMES + 1), [0] * (MAX_NAMES + 1), sources=range(MAX_NAMES + 1))


def test_a_rare_error_is_not_shown_as_none():
    assert [percent(rate) for rate in (0, 1e-5, 0.123, 1 - 1e-5, None)] == [
        "0.0%",
        "0.001%",
        "12.3%",
        "99.999%",
        "n/a",
    ]


def test_the_worst_type_sets_its_own_fixed_rates():
    labels, types = ["live"] * 2 + ["physical"] * 1000, [""] * 2 + ["print"] * 990 + ["mask"] * 10
    metrics = compute_metrics(labels, [0.05, 0.2] + [0.9] * 990 + [0.1] * 10, attack_types=types)
    assert (metrics["bpcer_at_apcer"]["0.01"], metrics["bpcer_at_apcer_max"]["0.01"]) == (0, 0.5)


def test_refusals_count_as_a_gate_would_and_apart():
    reasons = [""] * 9 + ["too_dark", "blurred", "blurred"]
    labels, scores = [*LABELS, "live", "live", "digital"], [*SCORES, np.nan, 0, 0]
    metrics = compute_metrics(labels, scores, threshold=0.5, reasons=reasons, sources=["a"] * 12)
    assert [metrics[key] for key in ("bpcer", "apcer", "apcer_max")] == pytest.approx([3 / 6, 1 / 6, 1 / 3])
    by_reason = {"blurred": {"num_live": 1, "num_attack": 1}, "too_dark": {"num_live": 1, "num_attack": 0}}
    expected = {"num_live": 2, "num_attack": 1, "bpnrr": 2 / 6, "apnrr": 1 / 6, "by_reason": by_reason}
    assert metrics["refusals"] == metrics["by_source"]["a"]["refusals"] == expected
    assert metrics["judged"].items() <= compute_metrics(LABELS, SCORES, threshold=0.5).items()
    assert compute_metrics(labels, scores, threshold=99, reasons=reasons)["bpcer"] == 2 / 6
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


@pytest.mark.parametrize("seed", range(12))
def test_figures_over_all_thresholds_never_let_a_refusal_pass(seed):
    random = np.random.default_rng(seed)
    types = random.choice(["", "print", "mask"], 90, p=[0.5, 0.4, 0.1])
    is_attack, refused = types != "", random.random(90) < [0, 0.05, 0.4, 1][seed % 4]
    scores = random.integers(0, 12, 90) + 4 * is_attack
    labels, reasons = np.where(is_attack, "attack", "live"), np.where(refused, "blurred", "")
    metrics = compute_metrics(labels, scores, attack_types=types, reasons=reasons)
    passed = (scores <= np.arange(-1, 17)[:, None]) & ~refused
    bpcer, pooled = (~passed[:, ~is_attack]).mean(1), passed[:, is_attack].mean(1)
    worst = np.max([passed[:, types == name].mean(1) for name in ("print", "mask")], 0)
    for rate in (0.01, 0.1):
        assert metrics["bpcer_at_apcer"][str(rate)] == pytest.approx(bpcer[pooled <= rate].min())
        assert metrics["bpcer_at_apcer_max"][str(rate)] == pytest.approx(bpcer[worst <= rate].min())
        assert metrics["tpr_at_fpr"][str(rate)] == pytest.approx(max(1 - pooled[bpcer <= rate], default=None))
    assert metrics["auc"] == pytest.approx(roc_auc_score(is_attack, np.where(refused, 99, scores)))
