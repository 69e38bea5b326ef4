"""A threshold that is fitted on one family must neither let the other in nor shut live faces out."""

import numpy as np
import pytest

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.training.fitting import fit_trained_fusion

EARLIER = Fusion(scales=(1.2, 0.8), biases=(0.5, -0.5), offset=0.3, threshold_source="EER on validation")
RNG = np.random.default_rng(0)
# Prints are far from live faces, and digital attacks are near.
LOGITS = {
    kind: RNG.normal(centre, 1, (300, 2))
    for kind, centre in {"live": (-6, -3), "physical": (12, -3), "digital": (-6, 3)}.items()
}


def errors(fusion):
    return {kind: np.mean((fusion.log_odds(own) > 0) == (kind == "live")) for kind, own in LOGITS.items()}


def fit(labelled, start=EARLIER, trained=FAMILIES, new=()):
    presentations = [[row[None]] for kind in labelled for row in LOGITS[kind]]
    labels = [label for label in labelled.values() for _ in range(300)]
    return fit_trained_fusion(presentations, labels, start, trained=trained, new=new, source="validation")


@pytest.mark.parametrize("word", ["physical", "attack"])
@pytest.mark.parametrize("trained", [FAMILIES, ["physical"]])
def test_prints_alone_leave_the_digital_operating_point(word, trained):
    fusion = fit({"live": "live", "physical": word}, trained=trained)
    np.testing.assert_allclose(*(each.branch_log_odds(LOGITS["digital"])[:, 1] for each in (fusion, EARLIER)))
    assert max(errors(fusion).values()) < 0.05
    assert fusion.threshold_source == "EER on validation, for the physical branch alone"


@pytest.mark.parametrize("word", ["physical", "attack"])
def test_a_new_branch_with_no_attack_in_validation_still_catches_its_family(word):
    assert max(errors(fit({"live": "live", "physical": word}, Fusion(), new=FAMILIES)).values()) < 0.05


@pytest.mark.parametrize("kinds", [["live", "physical", "digital"], ["live", "digital"]])
def test_a_frozen_branchs_attacks_do_not_move_the_trained_ones_threshold(kinds):
    assert max(errors(fit({kind: kind for kind in kinds}, trained=["physical"])).values()) < 0.05


def test_unknown_attacks_of_both_families_calibrate_both_branches():
    fusion = fit({"live": "live", "physical": "attack", "digital": "attack"})
    assert fusion.threshold_source == "EER on validation"
    assert max(errors(fusion).values()) < 0.05


def test_a_branch_that_knows_only_cues_catches_attacks_that_show_a_cue_in_part():
    fusion = fit({"live": "live", "digital": "digital"}, Fusion(), new=FAMILIES)
    assert fusion.log_odds(np.array([[-2.0, -6.0]])) > 0
    assert errors(fusion)["live"] < 0.05
