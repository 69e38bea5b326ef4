import pytest

from spl_uad_hf.data.audit import summarise
from spl_uad_hf.data.readers.roboflow import original_of
from tests.data.made_up import write_files


def exported(name, copy):
    return f"{name}_jpg.rf.{copy:032x}.jpg"


@pytest.mark.parametrize(
    ("path", "original"),
    [
        (f"train/{exported('ann', 1)}", "ann_jpg"),
        (exported(f"ann_jpg-rf-{2:032x}", 1), "ann_jpg"),
        (exported("door_mp4-0012", 1), "door_mp4"),
        ("ann.rf.jpg", None),
    ],
)
def test_a_name_tells_its_original(path, original):
    assert original_of(path) == original


def test_copies_stay_on_one_side_of_a_carved_split(tmp_path, load):
    names = [(label, f"{label}{number}") for label in ("real", "fake") for number in range(10)]
    write_files(tmp_path, *(f"{label}/{exported(name, copy)}" for label, name in names for copy in range(3)))
    train, validation = (
        set(map(original_of, rows["path"])) for rows in load(tmp_path, validation_fraction=0.2).values()
    )
    assert (len(train), len(validation), train & validation) == (16, 4, set())


def test_copies_in_two_listed_splits_are_reported(tmp_path, load):
    write_files(tmp_path, *(f"{split}/real/{exported('ann', copy)}" for copy, split in enumerate(["train", "test"])))
    problems = {problem["kind"]: problem["items"] for problem in summarise(load(tmp_path))["problems"]}
    assert problems["shared_video"] == ("ann_jpg",)
