"""A threshold that is fitted on one family must neither let the other in nor shut live faces out."""

import numpy as np
import pytest

from spl_uad_hf.errors import DataError, ModelError, SettingsError
from spl_uad_hf.evaluation.calibration import Target, calibrate, describe_moves
from spl_uad_hf.evaluation.metrics import compute_metrics
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.verdicts import Presentation, ScoredFrame

MEANS = {"live": (0, 0), "physical": (2, 0), "digital": (0, 2), "attack": (2, 2)}
PHYSICAL_ONLY = Fusion(branches=("physical",))
EARLIER = Fusion(scales=(1.2, 0.8), biases=(0.5, -0.5), offset=0.3, threshold_source="EER on validation")
# Prints are far from live faces, and digital attacks are near.
CENTRES = {"live": (-6, -3), "physical": (12, -3), "digital": (-6, 4)}
LOGITS = {kind: np.random.default_rng(0).normal(centre, 1, (300, 2)) for kind, centre in CENTRES.items()}


def presentation(*frames, reason=None):
    scored = [ScoredFrame([Box(0, 0, 99, 99)], np.array([logits]), reason) for logits in frames]
    return Presentation(scored, per_second=3)


def sample(counts, seed=0, max_frames=1, gain=1.0):
    random = np.random.default_rng(seed)
    labels = [label for label, count in counts.items() for _ in range(count)]
    shapes = [(frames, 2) for frames in random.integers(1, max_frames + 1, len(labels))]
    logits = (
        random.normal(gain * np.array(MEANS[label]), 1, shape) for label, shape in zip(labels, shapes, strict=True)
    )
    return [presentation(*frames) for frames in logits], labels


def pictures(*logits):
    return [presentation((logit, 0.0)) for logit in logits]


def fit(presentations, labels, start=None, apcer=None, bpcer=None, **options):
    return calibrate(presentations, labels, start or Fusion(), Target(apcer, bpcer), source="validation", **options)


def fit_kinds(labelled, start=EARLIER, **options):
    presentations = [presentation(row) for kind in labelled for row in LOGITS[kind]]
    return fit(presentations, [label for label in labelled.values() for _ in range(300)], start, **options)


def measured(presentations, labels, fusion):
    return compute_metrics(labels, [each.log_odds(fusion) for each in presentations], threshold=0, intervals=False)


def errors(fusion):
    return {kind: np.mean((fusion.log_odds(own) > 0) == (kind == "live")) for kind, own in LOGITS.items()}


@pytest.mark.parametrize("broken", [np.nan, -np.inf])
def test_one_broken_frame_spoils_the_score_and_the_fit(broken):
    clip = presentation((-3.0, 0), (broken, 0), (-1.0, 0))
    assert np.isnan(clip.log_odds(Fusion()))
    with pytest.raises(ModelError, match="1 of the 2"):
        fit([clip, *pictures(1)], ["live", "attack"])


def test_scales_recover_the_true_likelihood_ratio_whatever_the_class_sizes():
    # For unit normals with means 0 and 2, the log-likelihood ratio is 2 z - 2.
    fusion = fit(*sample({"live": 600, "physical": 3000, "digital": 600}))
    assert fusion.scales == pytest.approx((2, 2), abs=0.25)
    assert fusion.biases[0] == pytest.approx(fusion.biases[1], abs=0.25)
    assert fusion.threshold_source == "EER on validation"


def test_separable_data_does_not_saturate():
    presentations, labels = sample({"live": 20, "physical": 20, "digital": 20}, gain=50)
    fusion = fit(presentations, labels)
    assert all(abs(each.log_odds(fusion)) < 7 for each in presentations)
    assert measured(presentations, labels, fusion)["acer"] == 0


def test_a_branch_that_runs_the_wrong_way_is_not_flipped():
    assert min(fit(*sample({"live": 30, "attack": 30}, gain=-1)).scales) > 0


def test_one_live_and_one_attack_give_a_threshold_midway():
    fusion = fit(pictures(1, 4), ["live", "physical"], PHYSICAL_ONLY, new=FAMILIES)
    assert (fusion.scales, fusion.operating_point("physical")) == ((1, 1), 2.5)


def test_a_model_that_tells_nothing_apart_lets_nobody_in():
    presentations, labels = pictures(*[1.0] * 12), ["live", "attack"] * 6
    assert measured(presentations, labels, fit(presentations, labels, new=FAMILIES))["apcer"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_the_eer_is_at_the_threshold_for_videos_too(seed):
    data = sample({"live": 40, "physical": 20, "digital": 20}, seed, max_frames=6)
    metrics = measured(*data, fit(*data, Fusion(offset=9.0)))
    assert metrics["apcer"] == metrics["bpcer"] == metrics["eer"]


@pytest.mark.parametrize("rate", ["apcer", "bpcer"])
@pytest.mark.parametrize("seed", range(5))
def test_a_target_holds_for_videos_with_ties_and_after_rounding(rate, seed):
    presentations, labels = sample({"live": 25, "attack": 25}, seed, max_frames=4, gain=0.3)
    random = np.random.default_rng(seed)

    def rescored():
        clips = presentations * 2
        return [
            presentation(*(frame.logits[0] + random.uniform(-4e-6, 4e-6) for frame in each.frames)) for each in clips
        ]

    fusion = fit(rescored(), labels * 2, **{rate: 0.12})
    (reached,) = {measured(rescored(), labels * 2, fusion)[rate] for _ in range(5)}
    assert reached == 0.08 if rate == "bpcer" else reached <= 0.08


def test_a_target_holds_on_new_data_on_average():
    random = np.random.default_rng(0)
    # With uniform scores, the share above the threshold is the true BPCER.
    fusions = (fit(pictures(*random.random(20)), ["live"] * 20, PHYSICAL_ONLY, bpcer=0.1) for _ in range(200))
    assert 0.05 < 1 - np.mean([fusion.operating_point("physical") for fusion in fusions]) <= 0.105


def test_what_the_gate_refuses_does_not_count():
    live, odd = pictures(*np.linspace(-5, -1, 20)), presentation((9, 9), reason="too_small")
    assert fit([*live, odd], ["live"] * 21, bpcer=0.05) == fit(live, ["live"] * 20, bpcer=0.05)


@pytest.mark.parametrize("word", ["physical", "attack"])
@pytest.mark.parametrize("options", [{}, {"free": ["physical"]}, {"apcer": 0.02}])
def test_prints_alone_leave_the_digital_operating_point(word, options):
    fusion = fit_kinds({"live": "live", "physical": word}, **options)
    assert fusion.operating_point("digital") == EARLIER.operating_point("digital")
    assert max(errors(fusion).values()) < 0.05
    assert fusion.threshold_source.endswith("on validation, for the physical branch alone")


@pytest.mark.parametrize("apcer", [None, 0.02])
def test_one_stray_attack_does_not_loosen_its_branch(apcer):
    presentations = [presentation(row) for row in (*LOGITS["live"], *LOGITS["physical"], (-6, 30))]
    fusion = fit(presentations, ["live"] * 300 + ["physical"] * 300 + ["digital"], EARLIER, apcer=apcer)
    assert fusion.operating_point("digital") == EARLIER.operating_point("digital")


@pytest.mark.parametrize(("highest_live", "point"), [(-3, 0), (2, 3)])
def test_a_lone_attack_loosens_a_branch_only_as_far_as_the_live_faces_need(highest_live, point):
    fusion = fit(pictures(*np.linspace(-6, highest_live, 40), 12), ["live"] * 40 + ["physical"], PHYSICAL_ONLY)
    assert fusion.operating_point("physical") == pytest.approx(point)


def test_prints_that_only_the_other_branch_catches_cost_no_live_faces():
    presentations = [presentation(row) for row in (*LOGITS["live"], *LOGITS["digital"])]
    assert fit(presentations, ["live"] * 300 + ["physical"] * 300, EARLIER) == EARLIER


def test_a_bpcer_target_that_was_met_stays_met():
    live = np.array([[-0.2, -8]] * 3 + [[-5, -8.1]] * 17)
    assert (fit([presentation(row) for row in live], ["live"] * 20, bpcer=0.05).log_odds(live) <= 0).all()


def test_changed_weights_do_not_keep_a_point_far_above_the_live_faces():
    loose = Fusion(biases=(0, -9))
    fusion = fit_kinds({"live": "live", "physical": "physical"}, loose, is_stale=True)
    assert errors(loose)["digital"] > 0.9 and errors(fusion)["digital"] < 0.05


def test_live_faces_that_one_branch_rejects_move_that_branch_alone():
    live = LOGITS["live"] + (10, 0)
    fusion = fit([presentation(row) for row in live], ["live"] * 300, EARLIER, bpcer=0.05)
    assert (fusion.log_odds(live) > 0).sum() == 14
    physical, digital = describe_moves(EARLIER, fusion)
    assert "moves from -0.17 to 5." in physical and "looser" in physical
    assert digital == "The digital branch's threshold stays at 1.00."


def test_live_faces_that_pass_with_room_loosen_no_branch():
    fusion = fit_kinds({"live": "live"}, bpcer=0.05)
    assert all(fusion.operating_point(family) < EARLIER.operating_point(family) for family in FAMILIES)
    assert errors(fusion)["live"] == 14 / 300


@pytest.mark.parametrize("word", ["physical", "attack"])
def test_a_new_branch_with_no_attack_in_validation_still_catches_its_family(word):
    assert max(errors(fit_kinds({"live": "live", "physical": word}, Fusion(), new=FAMILIES)).values()) < 0.05


@pytest.mark.parametrize("kinds", [["live", "physical", "digital"], ["live", "digital"]])
def test_a_frozen_branchs_attacks_do_not_move_the_trained_ones_threshold(kinds):
    assert max(errors(fit_kinds({kind: kind for kind in kinds}, free=["physical"])).values()) < 0.05


def test_unknown_attacks_of_both_families_calibrate_both_branches():
    fusion = fit_kinds({"live": "live", "physical": "attack", "digital": "attack"})
    assert fusion.threshold_source == "EER on validation"
    assert max(errors(fusion).values()) < 0.05


def test_a_branch_that_knows_only_cues_catches_attacks_that_show_a_cue_in_part():
    fusion = fit_kinds({"live": "live", "digital": "digital"}, Fusion(), new=FAMILIES)
    assert fusion.log_odds(np.array([[-2.0, -6.0]])) > 0
    assert errors(fusion)["live"] < 0.05


@pytest.mark.parametrize(
    ("label", "targets", "error", "message"),
    [
        ("live", {}, DataError, "--target_bpcer"),
        ("live", {"apcer": 0.1}, DataError, "at least 10 attack samples"),
        ("attack", {}, DataError, "nothing live"),
        ("live", {"bpcer": 5}, SettingsError, "0.01 means 1%"),
        ("live", {"bpcer": float("nan")}, SettingsError, "fraction"),
        ("live", {"bpcer": 0.1, "apcer": 0.1}, SettingsError, "not both"),
    ],
)
def test_an_impossible_request_is_refused(label, targets, error, message):
    with pytest.raises(error, match=message):
        fit(pictures(1, 2), [label] * 2, **targets)
