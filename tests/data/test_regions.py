"""One picture with a live face and an attack, each with its own box."""

import numpy as np
import pandas as pd
import pytest

from spl_uad_hf import evaluate_model, train
from spl_uad_hf.data.audit import summarise
from spl_uad_hf.data.loading import load_faces
from spl_uad_hf.data.rows import read_frame
from tests.data.made_up import labels_of, write_picture, write_text
from tests.serving.faces import toy_faces

LEFT, RIGHT = 128, 384  # The faces' centres.


def centres(rows):
    boxes = [read_frame(row, 0).boxes[0] if row["face_found"] else None for row in rows]
    return [box and pytest.approx(box.x + box.width / 2, abs=15) for box in boxes]


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        ("0.75 0.45 0.2 0.4", RIGHT),
        ("0.75 0.5 0.5 1", RIGHT),  # Around the whole sheet.
        ("0.6 0.5 0.8 1", RIGHT),  # Over the live face too.
        ("0.35 0.5 0.5 1", None),  # Over the live face alone.
        ("0.75 0.45 0.01 0.01", None),
    ],
)
def test_each_box_gets_its_own_face_or_none(tmp_path, face_detector, attack, expected):
    write_picture(tmp_path / "a.png", np.asarray(toy_faces("live", "physical")))
    write_text(tmp_path / "a.txt", "1 0.25 0.45 0.2 0.4", f"0 {attack}")
    splits = load_faces(tmp_path, live_label=1, face_detector=face_detector)
    rows = splits["train"]
    assert (rows["path"], labels_of(rows), centres(rows)) == (
        ["a.png#1", "a.png#2"],
        ["live", "attack"],
        [LEFT, expected],
    )
    assert rows["box_listed"] == [True, bool(expected)]
    kinds = {problem["kind"] for problem in summarise(splits)["problems"]}
    assert kinds == ({"tiny_class"} if expected else {"tiny_class", "box_faceless"})


def test_a_manifests_useless_box_does_not_take_the_other_labels_face(tmp_path):
    write_picture(tmp_path / "a.png", np.asarray(toy_faces("live")))
    rows = ["a.png,live,80,60,100,100", "a.png,print,5,5,9,9"]
    assert centres(load_faces(write_text(tmp_path / "m.csv", "path,label,x,y,width,height", *rows))["train"]) == [
        LEFT,
        None,
    ]


def test_a_model_learns_and_is_measured_on_each_face(tmp_path, toy_settings):
    rng = np.random.default_rng(0)
    for split, count in (("train", 10), ("test", 2)):
        for number in range(count):
            labels = ("live", "physical") if number % 2 else ("physical", "live")
            pixels = np.asarray(toy_faces(*labels)) + rng.integers(0, 3, (256, 512, 3), dtype=np.uint8)
            write_picture(tmp_path / f"data/{split}/images/{number}.png", pixels)
            lines = [f"{int(label == 'live')} {x} 0.5 0.4 0.8" for label, x in zip(labels, (0.25, 0.75), strict=True)]
            write_text(tmp_path / f"data/{split}/labels/{number}.txt", *lines)
    file = write_text(tmp_path / "data/data.yaml", "train: train", "test: test", "names: [print, real]")
    assert [len(rows) for rows in load_faces(file).values()] == [16, 4, 4]
    train(file, tmp_path / "model", toy_settings())
    metrics = evaluate_model(file, tmp_path / "report", model=tmp_path / "model")
    assert (metrics["num_live"], metrics["num_attack"], metrics["auc"]) == (2, 2, 1)
    scores = pd.read_csv(tmp_path / "report/scores.csv")
    assert scores["path"].tolist() == [f"test/images/{n}.png#{box}" for n in (0, 1) for box in (1, 2)]
