import numpy as np
import pytest

from spl_uad_hf.errors import DataError, ModelError, SettingsError
from spl_uad_hf.evaluation.calibration import fit_fusion, fit_offset, presentation_score
from spl_uad_hf.evaluation.metrics import compute_metrics
from spl_uad_hf.fusion import Fusion, sigmoid
from spl_uad_hf.labels import FAMILIES

MEANS = {"live": (0, 0), "physical": (2, 0), "digital": (0, 2), "attack": (2, 2)}
PHYSICAL_ONLY = Fusion(branches=("physical",))


def sample(counts, seed=0, max_frames=1, gain=1.0):
    random = np.random.default_rng(seed)
    labels = [label for label, count in counts.items() for _ in range(count)]
    frame_counts = random.integers(1, max_frames + 1, len(labels))
    presentations = [
        list(random.normal(gain * np.array(MEANS[label]), 1, (frames, 1, 2)).astype(np.float32))
        for label, frames in zip(labels, frame_counts, strict=True)
    ]
    return presentations, labels


def pictures(*logits):
    return [[np.array([[logit, 0.0]])] for logit in logits]


def measured(presentations, labels, fusion):
    scores = [presentation_score(frames, fusion) for frames in presentations]
    return compute_metrics(labels, scores, threshold=0.5, intervals=False)


def test_a_presentation_is_the_mean_of_each_frames_worst_face():
    frames = [np.array([[-3.0, 0], [2.0, 0]]), np.array([[-1.0, 0]])]
    assert presentation_score(frames, PHYSICAL_ONLY) == pytest.approx(sigmoid(np.array([2.0, -1.0])).mean())


@pytest.mark.parametrize("broken", [np.nan, -np.inf])
def test_one_broken_face_spoils_the_score_and_the_fit(broken):
    frames = [np.array([[-3.0, 0], [broken, 0]]), np.array([[-1.0, 0]])]
    assert np.isnan(presentation_score(frames, Fusion()))
    with pytest.raises(ModelError, match="1 of the 2"):
        fit_offset([frames, *pictures(1)], ["live", "attack"], Fusion(), source="validation")


def test_scales_recover_the_true_likelihood_ratio_whatever_the_class_sizes():
    # For unit normals with means 0 and 2, the log-likelihood ratio is 2 z - 2.
    data = sample({"live": 600, "physical": 3000, "digital": 600})
    fusion = fit_fusion(*data, Fusion(), refit=FAMILIES, source="validation")
    assert fusion.scales == pytest.approx((2, 2), abs=0.25)
    assert fusion.biases == pytest.approx((-2, -2), abs=0.25)
    assert fusion.threshold_source == "EER on validation"


def test_attacks_of_unknown_family_count_for_both_branches():
    fusion = fit_fusion(*sample({"live": 50, "attack": 50}), Fusion(), refit=FAMILIES, source="validation")
    assert max(fusion.biases) < -1


def test_a_branch_that_is_not_refitted_keeps_its_calibration():
    start = Fusion(scales=(3.0, 0.7), biases=(1.0, -0.2), branches=("physical",))
    fusion = fit_fusion(*sample({"live": 30, "attack": 30}), start, refit=["physical"], source="validation")
    assert (fusion.scales[1], fusion.biases[1], fusion.branches) == (0.7, -0.2, ("physical",))
    assert fusion.scales[0] != 3.0


def test_separable_data_does_not_saturate():
    presentations, labels = sample({"live": 20, "physical": 20, "digital": 20}, gain=50)
    fusion = fit_fusion(presentations, labels, Fusion(), refit=FAMILIES, source="validation")
    assert all(0.001 < presentation_score(frames, fusion) < 0.999 for frames in presentations)
    assert measured(presentations, labels, fusion)["acer"] == 0


def test_a_branch_that_runs_the_wrong_way_is_not_flipped():
    fusion = fit_fusion(*sample({"live": 30, "attack": 30}, gain=-1), Fusion(), refit=FAMILIES, source="validation")
    assert min(fusion.scales) > 0


def test_one_live_and_one_attack_give_the_identity_and_a_threshold_midway():
    fusion = fit_fusion(pictures(1, 4), ["live", "physical"], PHYSICAL_ONLY, refit=FAMILIES, source="validation")
    assert (fusion.scales, fusion.biases, fusion.offset) == ((1, 1), (0, 0), 2.5)


def test_a_model_that_tells_nothing_apart_lets_nobody_in():
    presentations, labels = pictures(*[1.0] * 12), ["live", "attack"] * 6
    fusion = fit_fusion(presentations, labels, Fusion(), refit=FAMILIES, source="validation")
    assert measured(presentations, labels, fusion)["apcer"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_the_eer_is_at_one_half_for_videos_too(seed):
    data = sample({"live": 40, "physical": 20, "digital": 20}, seed, max_frames=6)
    metrics = measured(*data, fit_offset(*data, Fusion(offset=9.0), source="validation"))
    assert metrics["apcer"] == metrics["bpcer"] == metrics["eer"]


@pytest.mark.parametrize("rate", ["apcer", "bpcer"])
@pytest.mark.parametrize("seed", range(5))
def test_a_target_holds_for_videos_with_ties_and_after_rounding(rate, seed):
    presentations, labels = sample({"live": 25, "attack": 25}, seed, max_frames=4, gain=0.3)
    random = np.random.default_rng(seed)

    def rescored():
        return [[faces + random.uniform(-4e-6, 4e-6) for faces in frames] for frames in presentations * 2]

    fusion = fit_offset(rescored(), labels * 2, Fusion(), **{f"target_{rate}": 0.12}, source="x")
    assert {measured(rescored(), labels * 2, fusion)[rate] for _ in range(5)} == {0.08}


def test_a_target_holds_on_new_data_on_average():
    random = np.random.default_rng(0)
    # With uniform scores, the share above the threshold is the true BPCER.
    offsets = [
        fit_offset(pictures(*random.random(20)), ["live"] * 20, PHYSICAL_ONLY, target_bpcer=0.1, source="x").offset
        for _ in range(300)
    ]
    assert 0.05 < 1 - np.mean(offsets) <= 0.1


@pytest.mark.parametrize(
    ("label", "targets", "error", "message"),
    [
        ("live", {}, DataError, "--target_bpcer"),
        ("live", {"target_apcer": 0.1}, DataError, "no attack"),
        ("attack", {"target_bpcer": 0.1}, DataError, "nothing live"),
        ("live", {"target_bpcer": 5}, SettingsError, "0.01 means 1%"),
        ("live", {"target_bpcer": float("nan")}, SettingsError, "fraction"),
        ("live", {"target_bpcer": 0.1, "target_apcer": 0.1}, SettingsError, "not both"),
    ],
)
def test_an_impossible_request_is_refused(label, targets, error, message):
    with pytest.raises(error, match=message):
        fit_offset(pictures(1, 2), [label] * 2, Fusion(), **targets, source="x")
