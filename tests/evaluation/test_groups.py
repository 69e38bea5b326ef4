import numpy as np
import pytest

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.measuring import measure_file
from spl_uad_hf.evaluation.metrics import compute_metrics
from spl_uad_hf.evaluation.summary import describe_disparity
from tests.evaluation.made_up import made_up_scores


def live_faces(**rejected_of_total):
    groups = [name for name, (_, total) in rejected_of_total.items() for _ in range(total)]
    scores = [number < rejected for rejected, total in rejected_of_total.values() for number in range(total)]
    return compute_metrics(["live"] * len(groups), scores, threshold=0.5, groups=groups)


def test_a_group_is_measured_as_a_source_is():
    scores = made_up_scores()
    names = scores["source"].replace("studio", "")
    metrics = compute_metrics(
        scores["label"], scores["attack_score"], threshold=0.5, subjects=scores["subject"], sources=names, groups=names
    )
    assert list(metrics["by_group"]) == ["kiosk", "selfies", "unknown"]
    assert metrics["by_group"] == metrics["by_source"]


def test_the_ratio_is_of_the_worst_named_group_to_the_best():
    metrics = live_faces(day=(50, 1000), dusk=(100, 1000), night=(200, 1000), unknown=(9, 10))
    bpcer = metrics["disparity"]["bpcer"]
    assert (bpcer["worst"], bpcer["best"], bpcer["ratio"], metrics["disparity"]["apcer"]) == ("night", "day", 4, None)
    assert 2 < bpcer["interval"][0] < 4 < bpcer["interval"][1] < 8
    assert "is 4.00 times the best (day, 5.0%). The groups differ" in describe_disparity(metrics, "bpcer")


def test_a_group_with_no_error_gives_no_ratio_but_a_lower_bound():
    metrics = live_faces(day=(0, 1000), night=(200, 1000))
    bpcer = metrics["disparity"]["bpcer"]
    assert bpcer["ratio"] is None and bpcer["interval"][0] > 10 and bpcer["interval"][1] is None
    assert "or more" in describe_disparity(metrics, "bpcer")


def test_equal_groups_are_seldom_said_to_differ_however_many_there_are():
    random, groups = np.random.default_rng(0), np.arange(4000) % 40
    ends = [
        compute_metrics(["live"] * 4000, random.random(4000), threshold=0.7, groups=groups)["disparity"]["bpcer"]
        for _ in range(3)
    ]
    assert all(each["ratio"] > 1.5 and each["interval"][0] == 1 for each in ends)


def test_any_column_of_a_score_file_groups_it(tmp_path):
    rows = "live,9,none,a\nlive,1,None,a\nlive,9,none,b\nlive,1,dark,b\nlive,1,dark,c\nattack,9,,d\n"
    (path := tmp_path / "scores.csv").write_text(f"label,attack_score,Eye Wear,video\n{rows}")
    metrics = measure_file(path, threshold=4, higher_is_live=True, group_by="Eye Wear")
    assert metrics["group_by"] == "eye_wear"
    assert {name: part["bpcer"] for name, part in metrics["by_group"].items()} == {
        "dark": 1,
        "none": 1 / 3,
        "unknown": None,
    }
    assert metrics["by_group"]["dark"]["threshold"] == 4

    by_group = measure_file(path, per_video=True, group_by="eye_wear")["by_group"]
    assert {name: part["num_live"] for name, part in by_group.items()} == {"dark": 1, "none": 1, "unknown": 1}
    with pytest.raises(DataError, match=r"no column 'age'.*eye_wear"):
        measure_file(path, group_by="age")
