import numpy as np
import pandas as pd
import pytest

from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.evaluation.weights import source_weights


def shares(groups, trained=()):
    """Return each (label, source, subject, video, count)'s share of its class's weight."""
    rows = pd.DataFrame([group[:4] for group in groups for _ in range(group[4])])
    rows.columns = ["label", "source", "subject", "video"]
    weights = source_weights(rows, rows["label"].tolist(), trained)
    owners = np.repeat(np.arange(len(groups)), [group[4] for group in groups])
    return (np.bincount(owners, weights) / weights[rows["label"] == "live"].sum()).tolist()


def test_a_source_and_a_camera_weigh_the_same_however_many_frames_they_have():
    assert shares(
        [
            ("live", "lab", None, None, 1000),
            ("live", "home", "laptop", "a", 300),
            ("live", "home", "phone", "b", 3),
            ("physical", "home", "", "long", 90),
            ("digital", "home", "", "short", 2),
        ]
    ) == pytest.approx([0.5, 0.25, 0.25, 0.5, 0.5], abs=1e-4)


def test_a_source_that_training_lacked_counts_twice_and_a_handful_of_pictures_for_less():
    groups = [("live", "old", None, None, 50), ("live", "new", None, None, 20), ("live", "few", None, None, 5)]
    assert shares(groups, {"old"}) == pytest.approx([0.25, 0.5, 0.25], abs=1e-4)


@pytest.mark.parametrize("blank", [None, ""])
def test_rows_of_no_known_origin_count_alike(blank):
    assert shares([("live", blank, blank, blank, 30), ("live", blank, blank, blank, 10)]) == pytest.approx(
        [0.75, 0.25]
    )


def test_a_weight_counts_as_that_many_copies():
    rng = np.random.default_rng(0)
    is_attack, scores, weights = rng.random(50) < 0.5, rng.integers(20, size=50), rng.integers(1, 5, 50)
    weighed = ErrorCurve.from_scores(is_attack, scores, weights)
    copied = ErrorCurve.from_scores(is_attack.repeat(weights), scores.repeat(weights))
    np.testing.assert_equal(vars(weighed), vars(copied))
