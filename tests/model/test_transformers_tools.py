import base64
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import CLIPForImageClassification, CLIPImageProcessorPil, ImageClassificationPipeline, pipeline

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.errors import MediaError, NoFaceError
from tests.hub.fake_hub import Repository, running_hub
from tests.serving.faces import encoded, sideways_jpeg, toy_faces
from tests.tiny import IMAGE_SIZE, write_toy_manifest

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune_with_trainer.py"


@pytest.fixture(scope="module")
def classify(trained_model):
    return pipeline("image-classification", model=trained_model)


@pytest.fixture(scope="module")
def detector(trained_model):
    return Detector.from_pretrained(trained_model)


def assert_agrees(labels, prediction):
    assert labels[0]["label"] == prediction.verdict
    scores = {each["label"]: each["score"] for each in labels}
    assert scores["attack"] == pytest.approx(prediction.attack_score, abs=1e-4)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_the_worst_face_of_each_picture_decides(classify, detector, batch_size):
    groups = [("live", "physical"), ("live",), ("digital", "live"), ("live", "live")]
    pictures = [toy_faces(*group) for group in groups]
    predictions = detector.predict(pictures)
    assert [(each.verdict, len(each.faces)) for each in predictions] == [
        ("attack", 2),
        ("live", 1),
        ("attack", 2),
        ("live", 2),
    ]
    for labels, prediction in zip(classify(pictures, batch_size=batch_size), predictions, strict=True):
        assert_agrees(labels, prediction)


def with_hidden_surround():
    """A live face on a red ground that is transparent, and so white."""
    pixels = np.array(toy_faces("live").convert("RGBA"))
    pixels[100:] = (255, 0, 0, 0)
    return encoded(Image.fromarray(pixels))


@pytest.mark.parametrize(
    "content",
    [
        sideways_jpeg(toy_faces("physical")),
        encoded(Image.fromarray(np.asarray(toy_faces("live"))[..., 0].astype(np.uint16) * 257)),
        with_hidden_surround(),
    ],
    ids=["exif", "16-bit", "transparent"],
)
def test_a_file_is_read_as_predict_reads_it_however_it_is_given(classify, detector, tmp_path, content):
    (path := tmp_path / "face").write_bytes(content)
    prediction = detector.predict(path)
    with Image.open(path) as image:
        for source in (str(path), image, f"data:image/png;base64,{base64.b64encode(content).decode()}"):
            assert_agrees(classify(source), prediction)


def test_a_url_is_read_as_its_file(classify, detector, tmp_path):
    with running_hub(tmp_path) as hub:
        hub.repositories["a/b"] = Repository(private=False)
        hub.repositories["a/b"].commit({"face.png": (content := with_hidden_surround())})
        assert_agrees(classify(f"{hub.url}/a/b/resolve/main/face.png"), detector.predict(content))


def test_what_predict_does_not_judge_gets_no_label(classify, tmp_path):
    Image.new("RGB", (64, 64), "grey").save(empty := tmp_path / "wall.png")
    with pytest.raises(NoFaceError, match=r"wall\.png"):
        classify([toy_faces("live"), str(empty)], batch_size=2)
    hidden = toy_faces("live")
    hidden.putalpha(0)
    with pytest.raises(MediaError, match="hides a face"):
        classify(hidden)


def test_other_models_pipelines_are_unchanged(tiny_clip):
    parts = {
        "model": CLIPForImageClassification.from_pretrained(tiny_clip),
        "image_processor": CLIPImageProcessorPil(size=IMAGE_SIZE, crop_size=IMAGE_SIZE),
    }
    picture = toy_faces("live").convert("RGBA")
    assert pipeline("image-classification", **parts)(picture) == ImageClassificationPipeline(**parts)(picture)


def test_trainer_moves_only_the_branch_that_it_has_attacks_for(trained_model, tmp_path):
    manifest = write_toy_manifest(tmp_path / "data", {"train": 8, "validation": 8}, labels=("live", "physical"))
    options = [f"--model={trained_model}", f"--data={manifest}", f"--output_dir={tmp_path}", "--max_steps=3"]
    runpy.run_path(str(EXAMPLE))["main"](options)

    before, after = (
        SPLUADModel.from_pretrained(each).state_dict() for each in (trained_model, tmp_path / "calibrated")
    )
    moved = [name for name in before if not torch.equal(before[name], after[name])]
    assert moved
    assert all("spl_branches" in name and "physical" in name for name in moved)
    warning = "changed since the threshold was fitted"
    assert warning in (tmp_path / "trained" / "README.md").read_text()
    assert warning not in (tmp_path / "calibrated" / "README.md").read_text()
    assert Detector.from_pretrained(tmp_path / "calibrated").predict(toy_faces("physical")).verdict == "attack"
