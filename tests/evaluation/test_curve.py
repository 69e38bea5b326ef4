import json
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.curve import ErrorCurve

BOB_SCORES = Path(__file__).parents[3] / "shared" / "scores"

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
tied_scores = st.lists(st.integers(-6, 6).map(lambda number: number / 4), min_size=1, max_size=25)
any_scores = st.lists(st.floats(-1e308, 1e308), min_size=1, max_size=12)
class_scores = st.one_of(tied_scores, any_scores)


def curve_of(live, attacks, **options):
    return ErrorCurve.from_scores([False] * len(live) + [True] * len(attacks), [*live, *attacks], **options)


def rates_at(threshold, live, attacks):
    apcer = Fraction(sum(score <= threshold for score in attacks), len(attacks))
    return apcer, Fraction(sum(score > threshold for score in live), len(live))


def every_pair_of_rates(live, attacks):
    return [rates_at(threshold, live, attacks) for threshold in [-np.inf, *sorted({*live, *attacks})]]


def bob_curve(name):
    if not BOB_SCORES.is_dir():
        pytest.skip("bob.measure's score sets are not here")
    scores = json.loads((BOB_SCORES / f"{name}.json").read_text())
    return curve_of(-np.array(scores["positives"]), -np.array(scores["negatives"]))


@seeded
@given(class_scores, class_scores)
def test_each_threshold_gives_the_errors_that_are_listed_for_it(live, attacks):
    curve = curve_of(live, attacks)
    listed = [
        (Fraction(int(missed), len(attacks)), Fraction(int(rejected), len(live)))
        for missed, rejected in zip(curve.missed, curve.rejected, strict=True)
    ]
    assert listed == every_pair_of_rates(live, attacks)
    assert listed == [rates_at(threshold, live, attacks) for threshold in curve.thresholds.tolist()]


@seeded
@given(tied_scores, tied_scores)
def test_the_curve_and_its_area_match_scikit_learn(live, attacks):
    curve, truth = curve_of(live, attacks), [0] * len(live) + [1] * len(attacks)
    fpr, tpr, _ = roc_curve(truth, live + attacks, drop_intermediate=False)
    assert curve.auc() == pytest.approx(roc_auc_score(truth, live + attacks), abs=1e-12)
    assert curve.bpcer[::-1] == pytest.approx(fpr)
    assert 1 - curve.apcer[::-1] == pytest.approx(tpr)


@seeded
@given(class_scores, class_scores)
def test_the_eer_matches_a_brute_force_search(live, attacks):
    best = min(every_pair_of_rates(live, attacks), key=lambda rates: (abs(rates[0] - rates[1]), sum(rates)))
    assert curve_of(live, attacks).eer() == pytest.approx(float(sum(best) / 2))


@seeded
@given(tied_scores, tied_scores)
def test_thresholds_lie_midway_between_neighbours(live, attacks):
    middles = [(low + high) / 2 for low, high in pairwise(sorted({*live, *attacks}))]
    assert curve_of(live, attacks).thresholds[1:-1].tolist() == middles


@seeded
@given(class_scores, class_scores, st.sampled_from([0, 0.01, 0.1, 0.25, 0.3, 0.5, 1]))
def test_a_target_is_never_exceeded_and_the_other_rate_is_the_best_possible(live, attacks, target):
    curve, pairs = curve_of(live, attacks), [tuple(map(float, pair)) for pair in every_pair_of_rates(live, attacks)]
    at_apcer, at_bpcer = curve.apcer_index(target), curve.bpcer_index(target)
    assert curve.apcer[at_apcer] <= target
    assert curve.bpcer[at_apcer] == min(bpcer for apcer, bpcer in pairs if apcer <= target)
    assert curve.bpcer[at_bpcer] <= target
    assert curve.apcer[at_bpcer] == min(apcer for apcer, bpcer in pairs if bpcer <= target)


def test_neighbouring_floats_are_still_separated():
    low = np.nextafter(1.0, 0)
    curve = curve_of([low], [1.0])
    assert curve.thresholds[curve.equal_error_index()] == low


def test_a_margin_treats_near_scores_as_tied():
    assert curve_of([0.0, 1.0], [1.001], margin=0.01).thresholds == pytest.approx([-0.01, 0.5, 1.011])


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_is_refused(score):
    with pytest.raises(DataError, match="index 1"):
        curve_of([0.1], [score])


def test_bobs_separable_scores():
    curve = bob_curve("linsep")
    assert curve.thresholds[curve.equal_error_index()] == pytest.approx(-3.2)
    assert curve.eer() == 0


@pytest.mark.parametrize(("target", "apcer", "bpcer"), [(0.01, 0, 0.48), (0.1, 0.1, 0.12), (1, 1, 0)])
def test_bobs_overlapping_scores(target, apcer, bpcer):
    curve = bob_curve("nonsep")
    index = curve.apcer_index(target)
    assert (curve.apcer[index], curve.bpcer[index]) == pytest.approx((apcer, bpcer))
