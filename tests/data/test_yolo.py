import json

import pytest

from spl_uad_hf.data.loading import load_as_listed
from spl_uad_hf.data.readers import list_data
from spl_uad_hf.errors import DataError
from tests.data.made_up import count_labels, describe, write_files, write_text

BOX = "0.5 0.5 0.75 0.875"
NAMES = "names: ['fake', 'real']"
BOTH = {"attack": 1, "live": 1}


def write_pair(root, images, labels=None):
    """Write an attack and a live picture with their boxes."""
    for number in (0, 1):
        write_files(root, f"{images}/{number}.jpg")
        write_text(root / f"{labels or images}/{number}.txt", f"{number} {BOX}")
    return root


def write_export(root, *lines):
    for split in ("train", "valid"):
        write_pair(root, f"{split}/images", f"{split}/labels")
    return write_text(root / "data.yaml", *lines or ("train: ../train/images", "val: ../valid/images", NAMES))


@pytest.mark.parametrize(
    "lines",
    [
        ["train: ../train/images", "val: ../valid/images", "test: ../test/images", NAMES],
        ["path: ../Data", "train: ../train/images", "val: ../valid/images", "names : [Fake_Face, Real Face]"],
        [
            r"path: C:\Users\ann\Set",
            r"train: train\images",
            "val: [valid/images]",
            "test:",
            "names: {1: live, 0: spoof}",
        ],
        ["train: E:/Code/Set/train/images", "val: /content/Set/valid", "names:", "  - fake", "  - real"],
        ["train: train.txt", "val: valid/images", NAMES],
    ],
)
def test_a_description_as_people_write_it(tmp_path, load, lines):
    file = write_export(tmp_path, *lines)
    write_text(tmp_path / "train.txt", "./train/images/0.jpg", "/content/Set/train/images/1.jpg")
    for data in (file, tmp_path):
        splits = load(data)
        assert count_labels(splits) == {"train": BOTH, "validation": BOTH}
        assert describe(splits)["valid/images/1.jpg"] == ("validation", "live", None, None)


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [("images/train", "labels/train", "labels/train/classes.txt"), ("train", None, "train/_darknet.labels")],
)
def test_a_list_of_classes_serves_too(tmp_path, load, images, labels, names):
    write_text(write_pair(tmp_path, images, labels) / names, "real", "print")
    assert describe(load(tmp_path))[f"{images}/1.jpg"] == ("train", "physical", "print", None)


def test_numbers_with_no_names_are_never_guessed(tmp_path, load):
    write_pair(tmp_path, "all")
    with pytest.raises(DataError, match=r"0\.txt, line 1: .*--live_label"):
        load(tmp_path)
    assert describe(load(tmp_path, live_label=1))["all/1.jpg"][1] == "live"


def test_labelled_folders_with_boxes_beside_them_are_read_by_their_names(tmp_path, load):
    named = write_pair(tmp_path / "named", "real")
    assert count_labels(load(named)) == {"train": {"live": 2}}
    write_text(named / "classes.txt", "face", "head")
    assert count_labels(load(named)) == {"train": {"live": 2}}
    assert count_labels(load(write_pair(tmp_path / "numbered", "1"), live_label=1)) == {"train": {"live": 2}}


def test_one_split_finds_the_names_above_it(tmp_path, load):
    write_export(tmp_path)
    assert count_labels(load(tmp_path / "valid/images")) == {"train": BOTH}


def test_in_a_project_the_dataset_is_found_and_the_rest_is_counted(tmp_path, options, load):
    file = write_export(tmp_path / "Dataset/Split")
    write_files(tmp_path, "runs/train/plot.png", "Dataset/Real/a.jpg", "Dataset/Split/train/images/wall.jpg")
    write_text(tmp_path / "runs/train/args.yaml", "val: true")
    write_text(file.with_name("dataOffline.yaml"), file.read_text())
    file.write_text(file.read_text().replace("names: ", "names:"))
    layout, splits, notes = load_as_listed(tmp_path, options)
    assert (layout, count_labels(splits)) == ("YOLO", {"train": BOTH, "validation": BOTH})
    assert [note.items for note in notes] == [
        ("Dataset/Split/train/images/wall.jpg",),
        ("Dataset/Real/a.jpg", "runs/train/plot.png"),
    ]
    with pytest.raises(DataError, match="line 3: not valid YAML"):
        load(file)
    assert count_labels(load(tmp_path, exclude=["Dataset/Split", "runs"])) == {"train": {"live": 1}}
    write_export(tmp_path / "Other")
    with pytest.raises(DataError, match=r"several YOLO datasets.*Other.data\.yaml"):
        load(tmp_path)


def test_a_class_that_is_named_twice_is_refused(tmp_path, load):
    file = write_export(tmp_path, "train: train/images", "names:", "  0: fake", "  1: real", "  0: real")
    with pytest.raises(DataError, match=r"line 5: .* once"):
        load(file)


def test_descriptions_that_disagree_are_refused(tmp_path, load):
    write_export(tmp_path)
    write_text(tmp_path / "old.yaml", "train: train/images", "names: [real, fake]")
    with pytest.raises(DataError, match="name the classes differently"):
        load(tmp_path)


def test_a_labelling_tools_list_in_another_order_is_refused(tmp_path, load):
    file = write_export(tmp_path)
    write_text(tmp_path / "train/labels/classes.txt", "Fake", "Real")
    assert count_labels(load(file))["train"] == BOTH
    write_text(tmp_path / "train/labels/classes.txt", "Real", "Fake")
    with pytest.raises(DataError, match="different orders"):
        load(file)


def test_a_folder_of_attacks_whose_boxes_are_all_live_is_refused(tmp_path, load):
    write_files(tmp_path, "real/a.jpg", "fake/b.jpg")
    write_text(tmp_path / "classes.txt", "real", "fake")
    for name in ("real/a.txt", "fake/b.txt"):
        write_text(tmp_path / name, f"0 {BOX}")
    with pytest.raises(DataError, match="'real' contradicts the picture's folder, 'fake'"):
        load(tmp_path)
    write_text(tmp_path / "fake/b.txt", "0 0.25 0.5 0.5 0.875", "1 0.75 0.5 0.5 0.875")
    assert count_labels(load(tmp_path)) == {"train": {"live": 2, "attack": 1}}


def test_a_dataset_may_be_named_after_attacks(tmp_path, load):
    write_export(tmp_path / "spoof")
    assert count_labels(load(tmp_path)) == {"train": BOTH, "validation": BOTH}


def test_train_is_not_its_own_validation(tmp_path, load, caplog):
    assert count_labels(load(write_export(tmp_path, "train: train", "val: train/images", NAMES))) == {"train": BOTH}
    assert "repeat pictures of an earlier split" in caplog.text


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("1 0.5 0.375 0.5 0.25", ""),
        ("\ufeff1.0\t0.5 0.375 0.5 2.5e-1 0.93\r", ""),
        ("1 0.25 0.25 0.75 0.3 0.5 0.5", ""),
        ("1 0.5 0.375 0.5 0.25 0.1 0.1 2 0.9 0.9 2", "kpt_shape: [2, 3]"),
    ],
)
def test_boxes_polygons_and_keypoints(tmp_path, options, line, more):
    file = write_export(tmp_path, "train: train", NAMES, more)
    write_text(tmp_path / "train/labels/1.txt", line, "", line)
    _, entry = list_data(file, options)[0].entries
    assert (entry.label, entry.region.own) == ("real", (0.25, 0.25, 0.5, 0.25))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1 120 80 60 60"], "line 1: expected"),
        ([f"1 {BOX}", "1 0,5 0,5 0,2 0,2"], "line 2: expected"),
        (["1 0.5 0.5 0.2"], "line 1: expected"),
        (["nan 0.5 0.5 0.2 nan"], "line 1: expected"),
        ([f"2 {BOX}"], "the class 2 has no name"),
        ([f"1 0.{number} 0.5 0.1 0.1" for number in range(100, 165)], "over 64 boxes"),
    ],
)
def test_a_faulty_line_is_named_and_stops_only_its_split(tmp_path, load, lines, message):
    file = write_export(tmp_path)
    write_text(tmp_path / "valid/labels/1.txt", *lines)
    with pytest.raises(DataError, match=message):
        load(file)
    assert count_labels(load(file, splits=["train"])) == {"train": BOTH}


def test_classes_that_are_no_label_words(tmp_path, load):
    file = write_export(tmp_path, "train: train", "names: [device, live, hat]")
    write_text(tmp_path / "train/labels/1.txt", f"1 {BOX}", "2 0.5 0.1 0.5 0.2")
    with pytest.raises(DataError, match="the class 'hat' is not known"):
        load(file)
    assert count_labels(load(file, exclude="hat")) == {"train": {"physical": 1, "live": 1}}
    assert load(file, live_label="live")["train"]["attack_type"] == ["replay", None, "hat"]


def test_a_coco_export(tmp_path, options, load):
    write_files(tmp_path, "test/a.jpg", "test/wall.jpg")
    content = {
        "categories": [{"id": 0, "name": "faces"}, {"id": 1, "name": "real"}, {"id": 2, "name": "photo"}],
        "images": [{"id": 7, "file_name": "a.jpg", "width": 48, "height": 32}],
        "annotations": [{"image_id": 7, "category_id": n, "bbox": [24 * n - 24, 0, 24, 24]} for n in (1, 2)],
    }
    file = write_text(tmp_path / "test/_annotations.coco.json", json.dumps(content))
    assert describe(load(tmp_path)) == {
        "test/a.jpg#1": ("test", "live", None, None),
        "test/a.jpg#2": ("test", "physical", "print", None),
    }
    assert list_data(tmp_path, options)[0].entries[1].region.own == (0.5, 0, 0.5, 0.75)
    write_text(file, json.dumps(content | {"images": []}))
    with pytest.raises(DataError, match="not in COCO's format"):
        load(tmp_path)
