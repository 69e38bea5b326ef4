import json
import logging
import re

import numpy as np
import pytest
from datasets import Dataset
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import SPLUADModel, load_faces
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import LABELS
from spl_uad_hf.model.descriptions import load_descriptions
from spl_uad_hf.training.classes import with_classes_from
from tests.data.made_up import write_picture
from tests.tiny import toy_picture, write_toy_manifest
from tests.training.weights import assert_same_weights

BUILT_IN = load_descriptions()


def new_classes(*groups):
    rows = [
        {"label": LABELS.index(label), "attack_type": name, "private": [private]}
        for label, name, private, count in groups
        for _ in range(count)
    ]
    extended = with_classes_from(Dataset.from_list(rows), BUILT_IN)
    assert all(extended[family].items() >= BUILT_IN[family].items() for family in BUILT_IN)
    return {family: sorted(extended[family].keys() - BUILT_IN[family].keys()) for family in BUILT_IN}


def test_a_common_type_with_no_description_becomes_a_class_of_its_family():
    assert new_classes(
        ("digital", "composite", "source", 20),
        ("physical", "silicone", "source", 20),
        ("physical", "print", "source", 20),
        ("digital", "rare", "source", 19),
        ("digital", None, "source", 20),
        ("digital", "live", "source", 20),
        ("digital", "simulated_mine", "source", 20),
        ("digital", "alice", "attack_type", 20),
        ("attack", "no family", "source", 20),
        ("live", "indoors", "source", 20),
    ) == {"physical": ["silicone"], "digital": ["composite", "unnamed_1"]}


def test_only_the_commonest_types_do():
    groups = [("digital", f"gan {number:02}", "source", 20 + number) for number in range(12)]
    assert new_classes(*groups)["digital"] == [f"gan {number:02}" for number in range(4, 12)]


def test_a_type_of_any_name_is_trained_and_saved(quick_train, tmp_path):
    name, manifest = "換臉" * 40, write_toy_manifest(tmp_path / "data", {"train": 80, "validation": 8})
    manifest.write_text(manifest.read_text().replace("face_swap", name), encoding="utf-8")
    quick_train(data=manifest)
    assert name in SPLUADModel.from_pretrained(tmp_path / "model").branch("digital").types


def write_folders(root, sizes):
    rng = np.random.default_rng(0)
    for folder, size in sizes.items():
        for number in range(size):
            write_picture(root / folder / f"{number}.png", toy_picture(folder.split("/")[1], rng))
    return root


def stored_text(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).lower()


def test_a_type_from_a_folder_is_learnt_and_its_name_leaves_no_trace(quick_train, tmp_path, caplog):
    for run, name in (("first", "Alice Smith"), ("second", "bea")):
        sizes = {"train/live": 8, f"train/digital/{name}": 20, "train/digital/dan_jones": 2, "train/physical/print": 2}
        data = write_folders(tmp_path / name, sizes | {"val/live": 2, f"val/digital/{name}": 2})
        with caplog.at_level(logging.INFO, "spl_uad_hf"):
            model = quick_train(run, load_faces(data, face_detector="haar"), cue_share=0, max_steps=1)
    assert "unnamed_1" in model.branch("digital").types
    assert model.record["data"]["train"]["attack_types"] == {"unnamed_1": 20, "other": 2, "print": 2}
    assert list(model.record["calibration"]["metrics"]["apcer_by_type"]) == ["unnamed_1"]
    assert "calls 'bea' unnamed_1" in caplog.text
    assert not re.search(b"alice|jones", stored_text(tmp_path / "first"))
    assert_same_weights(tmp_path / "first", tmp_path / "second")

    tuned = quick_train("tuned", load_faces(data, face_detector="haar"), init_from=tmp_path / "first", max_steps=1)
    assert tuned.record["data"]["train"]["attack_types"] == {"other": 22, "print": 2}


def test_only_names_from_a_column_are_published(quick_train, tmp_path):
    sizes = {"train": 8, "validation": 4}
    data = [write_toy_manifest(tmp_path / name, sizes, seed=n) for n, name in enumerate(["ann_home", "bob_home", "x"])]
    header, *lines = data[2].read_text().replace("face_swap", "morph").splitlines()
    data[2].write_text("\n".join([f"{header},source", *(f"{line},kiosk" for line in lines)]))
    (tmp_path / "acme_bank.yaml").write_text("extends: default\n")
    # Rows that are loaded again still know where their names came from.
    quick_train(data=[load_faces(data)], recipe=tmp_path / "acme_bank.yaml", max_steps=1)
    record = json.loads((tmp_path / "model/training.json").read_bytes())
    assert record["data"]["train"]["sources"] == {"source_1": 8, "source_2": 8, "kiosk": 8}
    assert "morph" in record["trained_types"]
    assert not re.search(b"ann_home|bob_home|acme_bank", stored_text(tmp_path / "model"))


def holding_a_photo(folder, manifest, labels, box=",,,"):
    """Add rows whose picture shows a face, and a smaller one beside it."""
    picture = astronaut()[:256].copy()
    picture[56:200, 352:496] = Image.fromarray(picture[18:210, 128:320]).resize((144, 144))
    with manifest.open("a") as file:
        for number, label in enumerate(labels):
            picture[0, 0] = number
            write_picture(folder / f"held-{number}.png", picture)
            file.write(f"held-{number}.png,{label},,holder,train,{box}\n")


def test_a_picture_with_several_faces_teaches_nothing_without_a_box(quick_train, tmp_path, caplog):
    manifest = write_toy_manifest(tmp_path / "data", {"train": 8, "validation": 4})
    quick_train("without", manifest)
    holding_a_photo(tmp_path / "data", manifest, ["physical", "physical", "live"])
    quick_train("with", manifest)
    assert "1 live and 2 attack files show several faces" in caplog.text
    assert_same_weights(tmp_path / "with", tmp_path / "without")


def test_a_listed_box_says_which_face_is_meant(quick_train, tmp_path):
    unboxed, boxed = (write_toy_manifest(tmp_path / name, {"train": 4}, labels=["live"]) for name in "ab")
    holding_a_photo(tmp_path / "a", unboxed, ["physical"])
    with pytest.raises(DataError, match=r"No attack file is left.*several faces"):
        quick_train(data=unboxed)
    holding_a_photo(tmp_path / "b", boxed, ["physical"], box="388,92,72,72")
    assert quick_train(data=boxed, max_steps=1).record["data"]["train"]["labels"] == {"live": 4, "physical": 1}


def test_a_picture_with_no_face_teaches_nothing_without_a_box(quick_train, tmp_path, caplog):
    manifest = write_toy_manifest(tmp_path / "data", {"train": 8, "validation": 4})
    write_picture(tmp_path / "data/wall.png", np.full((144, 144, 3), 200, np.uint8))
    with manifest.open("a") as file:
        file.write("wall.png,live,,nobody,train,,,,\nwall.png,live,,nobody,train,24,24,96,96\n")
    assert quick_train(data=manifest, max_steps=1).record["data"]["train"]["labels"]["live"] == 4 + 1
    assert "1 live and 0 attack files show no face" in caplog.text


def test_rows_that_an_earlier_release_saved_train_and_publish_no_name(quick_train, tmp_path, monkeypatch):
    monkeypatch.setenv("SPL_UAD_FACE_DETECTOR", "haar")
    data = [write_toy_manifest(tmp_path / name, {"train": 4, "validation": 4}) for name in ("ann_home", "bob_home")]
    saved = load_faces(data).remove_columns(["private", "box_listed", "examination"])
    assert quick_train(data=saved, max_steps=1).record["data"]["train"]["sources"] == {"source_1": 4, "source_2": 4}
