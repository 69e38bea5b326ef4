import numpy as np
import pytest
from scipy.stats import binomtest, norm

from spl_uad_hf.evaluation.intervals import auc_interval, rate_interval


@pytest.mark.parametrize(("errors", "total"), [(0, 13), (1, 13), (13, 13), (30, 1000), (0, 1)])
def test_independent_trials_get_the_clopper_pearson_interval(errors, total):
    expected = binomtest(errors, total).proportion_ci()
    assert rate_interval(np.arange(total) < errors, np.arange(total)) == pytest.approx([expected.low, expected.high])


@pytest.mark.parametrize("failed", [False, True])
def test_repeating_each_subjects_picture_does_not_narrow_an_interval_with_no_variation(failed):
    repeated = rate_interval(np.full(1000, failed), np.arange(1000) % 10)
    assert repeated == pytest.approx(rate_interval(np.full(10, failed), np.arange(10)))


def test_one_error_does_not_look_safer_than_none():
    subjects = np.arange(1000) % 10
    assert rate_interval(np.arange(1000) < 1, subjects)[1] >= rate_interval(np.arange(1000) < 0, subjects)[1]


def test_one_subject_says_almost_nothing():
    low, high = rate_interval(np.arange(100) < 50, np.zeros(100, dtype=int))
    assert low < 0.03 and high > 0.97


@pytest.mark.parametrize("num_subjects", [6, 40])
@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_a_rates_interval_covers_the_truth_when_errors_cluster_by_subject(num_subjects, rate):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        subjects = np.repeat(np.arange(num_subjects), random.integers(5, 60, num_subjects))
        own_rates = random.beta(2 * rate, 2 * (1 - rate), num_subjects)
        low, high = rate_interval(random.random(len(subjects)) < own_rates[subjects], subjects)
        covered.append(low <= rate <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("pictures_each", [1, 10])
def test_the_aucs_interval_covers_the_truth_and_is_not_vacuous(pictures_each):
    random, truth = np.random.default_rng(0), norm.cdf(1.5 / 2)
    subjects = np.repeat(np.arange(120), pictures_each)
    is_attack = subjects % 2 == 0
    intervals = [
        auc_interval(is_attack, 1.5 * is_attack + random.normal(size=120)[subjects] + noise, subjects)
        for noise in random.normal(size=(300, len(subjects)))
    ]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.93
    assert np.mean([high - low for low, high in intervals]) < 0.2


def test_a_perfect_auc_has_width():
    low, high = auc_interval(np.arange(20) >= 10, np.arange(20.0), np.arange(20))
    assert low < 0.75 and high == 1
