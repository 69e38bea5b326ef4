import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation import differences
from spl_uad_hf.evaluation.differences import KEYS, paired_difference
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.metrics import auc, eer
from tests.evaluation.made_up import made_up_scores, with_refusals


def table(scores, labels="attack", subjects=""):
    paths = [f"{number}.jpg" for number in range(len(scores))]
    columns = {"path": paths, "label": labels, "attack_score": np.asarray(scores, float), "subject": subjects}
    return pd.DataFrame(columns).astype({"subject": str}).assign(attack_type="", video="", source="")


def test_a_difference_is_that_of_the_two_detectors_own_figures_in_any_order_of_rows():
    first = with_refusals(made_up_scores())
    second = made_up_scores().assign(attack_score=lambda rows: rows["physical_log_odds"].round())
    found = paired_difference(first, second, thresholds=(0.5, 0))
    one, other = (measure_table(rows, threshold=cut, threshold_source="") for rows, cut in [(first, 0.5), (second, 0)])
    for key in KEYS:
        assert found[key]["difference"] == pytest.approx(one[key] - other[key])
        assert found[key]["interval"][0] < found[key]["difference"] < found[key]["interval"][1]
    assert paired_difference(first[::-1], second.sample(frac=1, random_state=0), thresholds=(0.5, 0)) == found


def test_the_intervals_of_many_pictures_are_those_of_a_plain_paired_bootstrap():
    random, is_attack = np.random.default_rng(0), np.arange(3000) % 3 == 0
    shared = random.normal(size=3000)
    first, second = (gap * is_attack + shared + 0.5 * random.normal(size=3000) for gap in (1.5, 1.2))
    labels = np.where(is_attack, "attack", "live")
    found = paired_difference(table(first, labels), table(second, labels))

    def acer(is_attack, scores):
        return ((scores[is_attack] <= 0.5).mean() + (scores[~is_attack] > 0.5).mean()) / 2

    def figures(is_attack, first, second):
        return [figure(is_attack > 0, first) - figure(is_attack > 0, second) for figure in (acer, auc, eer)]

    plain = bootstrap((is_attack, first, second), figures, paired=True, n_resamples=600, method="percentile", rng=0)
    for key, low, high in zip(("acer", "auc", "eer"), *plain.confidence_interval, strict=True):
        assert found[key]["interval"] == pytest.approx([low, high], abs=0.12 * (high - low))


def test_the_interval_covers_the_truth_when_whole_subjects_fail(monkeypatch):
    monkeypatch.setattr(differences, "NUM_DRAWS", 500)
    random, subjects, covered = np.random.default_rng(0), np.arange(400) // 20, []
    for _ in range(100):
        first, second = (random.random(400) > random.beta(rate, 1 - rate, 20)[subjects] for rate in (0.2, 0.1))
        pair = (table(scores, subjects=subjects) for scores in (first, second))
        low, high = differences.aligned_difference(*pair, thresholds=(0.5, 0.5))["apcer"]["interval"]
        covered.append(low <= 0.1 <= high)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(("pictures_each", "is_clear"), [(1, True), (50, False)])
def test_a_hundred_more_errors_prove_nothing_if_two_subjects_make_them(pictures_each, is_clear):
    first = table(np.arange(1000) >= 100, subjects=np.arange(1000) // pictures_each)
    found = paired_difference(first, table(np.ones(1000)))["apcer"]
    assert found["difference"] == pytest.approx(0.1)
    assert (found["interval"][0] > 0) == is_clear


def test_agreement_on_few_subjects_is_no_certainty():
    same = table(np.ones(1000), subjects=np.arange(1000) % 5)
    low, high = paired_difference(same, same)["apcer"]["interval"]
    assert low < -0.25 and high > 0.25


def test_figures_that_need_an_absent_class_or_threshold_are_none():
    attacks, both = table([0, 1]), table([0, 1], ["live", "attack"])
    assert {key for key, found in paired_difference(attacks, attacks).items() if found} == {
        "apcer",
        "apcer_max",
        "accuracy",
    }
    assert {key for key, found in paired_difference(both, both, thresholds=(0.5, None)).items() if found} == {
        "auc",
        "eer",
    }


def test_a_detector_that_refuses_everything_can_be_compared():
    both = table([0, 1], ["live", "attack"])
    found = paired_difference(both.assign(reason="none_found"), both)
    assert [found[key]["difference"] for key in ("bpcer", "apcer", "auc", "eer")] == [1, 0, -0.5, 0.5]


def test_tables_of_other_pictures_are_refused():
    with pytest.raises(DataError, match=r"one table only, such as '2\.jpg'"):
        paired_difference(table([0, 1, 1]), table([0, 1]))
