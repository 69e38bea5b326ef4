import os

import pytest

from spl_uad_hf.data.audit import summarise
from spl_uad_hf.errors import DataError
from tests.data.made_up import count_labels, describe, write_files


@pytest.mark.parametrize(
    "expected",
    [
        {"Real/a.JPG": ("train", "live", None, None), "fakes/é b.png": ("train", "attack", None, None)},
        {
            "data/train/live/ann/a.png": ("train", "live", None, "ann"),
            "data/dev/spoof/print/bob/a.png": ("validation", "physical", "print", "bob"),
            "data/unseen/digital/StyleGAN/a.png": ("unseen", "digital", "stylegan", None),
        },
        {
            "live/train/a.png": ("train", "live", None, None),
            "replay/test/a.mp4": ("test", "physical", "replay", None),
        },
        {"ann/live/a.png": ("train", "live", None, "ann"), "bob/physical/a.png": ("train", "physical", None, "bob")},
        {
            "live/ann/a.png": ("train", "live", None, "ann"),
            "live/bob/a.png": ("train", "live", None, "bob"),
            "physical/ann/a.png": ("train", "physical", None, "ann"),
        },
        {"training_real/a.png": ("train", "live", None, None), "fake-test/a.png": ("test", "attack", None, None)},
        {"real/images/a.png": ("train", "live", None, None), "fake/images/a.png": ("train", "attack", None, None)},
    ],
)
def test_folder_names_give_split_label_type_and_subject(tmp_path, load, expected):
    write_files(tmp_path, *expected)
    for litter in (".DS_Store", "Thumbs.db", "._a.png"):
        (tmp_path / litter).write_text("litter")
    assert describe(load(tmp_path)) == expected


def test_the_given_folder_can_be_the_label(tmp_path, load):
    write_files(tmp_path, "live/a.png", "print/b.png")
    assert count_labels(load([tmp_path / "live", tmp_path / "print"])) == {"train": {"live": 1, "physical": 1}}


def test_a_folder_can_be_named_as_the_live_one(tmp_path, load):
    write_files(tmp_path, "spoof/Good/a.png", "spoof/print/b.png", "spoof/bad/c.png")
    assert count_labels(load(tmp_path / "spoof", live_label="good")) == {
        "train": {"live": 1, "physical": 1, "attack": 1}
    }


def test_numbered_folders_are_never_guessed(tmp_path, load):
    write_files(tmp_path, "0/a.png", "1/b.png", "1/c.png")
    for overrides in ({}, {"assume_live": True}):
        with pytest.raises(DataError, match="--live_label"):
            load(tmp_path, **overrides)
    assert count_labels(load(tmp_path, live_label=1)) == {"train": {"attack": 1, "live": 2}}


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["live/a.png", "other/b.png"], "'other/b.png': it has no label"),
        (["good/a.png", "bad/b.png"], "'bad' is not a label"),
        (["live/print/a.png"], "contradict"),
        (["test/live/a.png", "live/b.png"], "'live/b.png': it is in no split's folder"),
        ([], "holds no pictures"),
    ],
)
def test_unclear_folders_get_a_message(tmp_path, load, paths, message):
    with pytest.raises(DataError, match=message):
        load(write_files(tmp_path, *paths))


def test_assume_live(tmp_path, load):
    write_files(tmp_path, "door/a.png", "desk/b.png", "c.png")
    assert count_labels(load(tmp_path, assume_live=True)) == {"train": {"live": 3}}
    write_files(tmp_path, "door/spoof/d.png")
    with pytest.raises(DataError, match="labelled as an attack"):
        load(tmp_path, assume_live=True)


def test_a_name_that_is_not_utf8_gets_a_message(tmp_path, load):
    try:
        write_files(tmp_path, os.fsdecode(b"live/caf\xe9.png"))
    except OSError:
        pytest.skip("this file system allows only UTF-8 names")
    with pytest.raises(DataError, match="not UTF-8"):
        load(tmp_path)


@pytest.mark.parametrize("pattern", ["physical/clip{}/{}.png", "digital/person{}/take{}/a.png"])
def test_a_folder_that_may_be_a_clip_or_a_person_stays_on_one_side(tmp_path, load, pattern):
    write_files(tmp_path, *(f"live/{number}.png" for number in range(10)))
    # Names below the folder differ, so that they tie nothing together.
    write_files(tmp_path, *(pattern.format(n, 3 * n + frame) for n in range(10) for frame in range(3)))
    splits = load(tmp_path, validation_fraction=0.2)
    train, validation = ({*rows["attack_type"]} - {None} for rows in splits.values())
    assert (len(train), len(validation), train & validation) == (8, 2, set())
    assert "folder_type" in [problem["kind"] for problem in summarise(splits)["problems"]]


@pytest.mark.parametrize("pattern", ["physical/print/{}.png", "digital/gan/p{}/a.png", "p{}/digital/gan/a.png"])
def test_a_known_type_or_one_with_known_people_is_shared_out(tmp_path, load, pattern):
    write_files(tmp_path, *(path.format(n) for n in range(10) for path in (pattern, "live/p{}/a.png")))
    splits = load(tmp_path, validation_fraction=0.2)
    assert [sum(map(bool, rows["attack_type"])) for rows in splits.values()] == [8, 2]


def test_a_projects_other_pictures_are_left_out_aloud(tmp_path, load, caplog):
    write_files(tmp_path, "plot.png", "test/a.png", *(f"dataset/{k}/{n}.png" for k in ("real", "fake") for n in "ab"))
    splits = load(tmp_path, validation_fraction=0.2)
    assert count_labels(splits) == {name: {"attack": 1, "live": 1} for name in ("train", "validation")}
    assert "2 file(s) beside it are left out" in caplog.text
