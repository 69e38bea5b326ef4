import base64
import io
import runpy
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from peft.tuners import lora
from PIL import Image
from transformers import (
    AutoImageProcessor,
    CLIPForImageClassification,
    CLIPImageProcessorPil,
    ImageClassificationPipeline,
    Trainer,
    TrainingArguments,
    pipeline,
)

from spl_uad_hf import Detector, SPLUADCollator, SPLUADImageProcessor, SPLUADModel, load_faces
from spl_uad_hf.errors import DataError, MediaError, NoFaceError, SettingsError
from spl_uad_hf.hub.folder import STARTER_LICENSE
from tests.hub.fake_hub import Repository, running_hub
from tests.hub.test_upload import WHOLE_MODEL
from tests.serving.faces import encoded, sideways_jpeg, toy_faces
from tests.tiny import IMAGE_SIZE, shake, write_toy_manifest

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


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_face_that_cannot_be_judged_takes_live_away_and_leaves_an_attack(classify, detector, batch_size):
    attack, live = (
        encoded(toy_faces(label), "TIFF", save_all=True, append_images=[toy_faces("live").point(lambda x: x // 5)])
        for label in ("physical", "live")
    )
    pictures = [toy_faces("live"), attack]
    for labels, prediction in zip(classify(pictures, batch_size=batch_size), detector.predict(pictures), strict=True):
        assert_agrees(labels, prediction)
    assert prediction.verdict == "attack"
    with pytest.raises(NoFaceError) as refusal:
        classify([attack, live], batch_size=batch_size)
    assert refusal.value.reason == detector.predict(live).reason


def test_lora_is_merged_and_merged_again_when_it_changes(trained_model, monkeypatch):
    classify, picture, calls = pipeline("image-classification", model=trained_model), toy_faces("physical"), []
    unmerged = lora.Linear.forward
    monkeypatch.setattr(lora.Linear, "forward", lambda *given: calls.append(1) or unmerged(*given))
    classify(picture)  # The prompts' keys pass through it, once.
    calls.clear()
    before, fusion = classify(picture), classify.model.fusion
    assert not calls
    shake(classify.model).fusion = fusion
    assert classify(picture) != before
    assert_agrees(classify(picture), Detector(classify.model).predict(picture))
    calls.clear()
    classify.model(**classify.image_processor(picture, return_tensors="pt"))
    assert calls


def with_hidden_surround():
    """A live face on a red ground that is transparent, and so white."""
    pixels = np.array(toy_faces("live").convert("RGBA"))
    pixels[200:] = (255, 0, 0, 0)
    return encoded(Image.fromarray(pixels))


@pytest.mark.parametrize(
    "content",
    [
        sideways_jpeg(toy_faces("physical")),
        cv2.imencode(".png", np.asarray(toy_faces("live"))[..., ::-1].astype(np.uint16) * 257)[1].tobytes(),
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


@pytest.mark.parametrize("format", ["TIFF", "PNG", "WEBP"])
def test_an_attack_in_a_files_second_picture_decides(classify, detector, format):
    content = encoded(toy_faces("live"), format, save_all=True, append_images=[toy_faces("physical")], lossless=True)
    prediction = detector.predict(content)
    assert prediction.verdict == "attack"
    for source in (content, Image.open(io.BytesIO(content)), base64.b64encode(content).decode()):
        assert_agrees(classify(source), prediction)


def test_a_box_a_crop_and_an_arrays_order_count_as_in_predict(classify, detector):
    pair, (x, y, width, height) = toy_faces("physical", "live"), (326, 66, 100, 100)
    prediction = detector.predict(pair, (x, y, width, height))
    assert prediction.is_live
    assert_agrees(classify(pair, box=(x, y, width, height)), prediction)
    assert_agrees(classify(pair, box=(x, y, x + width, y + height), box_format="xyxy"), prediction)
    assert_agrees(classify(np.asarray(pair)[..., ::-1], channel_order="bgr"), detector.predict(pair))
    crop = toy_faces("digital").crop((56, 46, 196, 186))
    assert_agrees(classify(crop, cropped=True), detector.predict(crop, cropped=True))
    for options in ({"cropped": True}, {"box": (20, 20, 90, 90)}):
        with pytest.raises(NoFaceError):
            classify(Image.new("RGB", (128, 128)), **options)


def test_the_models_own_quality_limits_hold_in_its_processor_and_its_pipeline(trained_model, tmp_path):
    model = SPLUADModel.from_pretrained(trained_model)
    model.settings.quality = model.settings.quality | {"min_size": 500}
    model.save_pretrained(tmp_path)
    classify = pipeline("image-classification", model, image_processor=SPLUADImageProcessor.from_settings(model.crop))
    for judge in (classify, AutoImageProcessor.from_pretrained(tmp_path)):
        with pytest.raises(NoFaceError) as refusal:
            judge(toy_faces("live"))
        assert refusal.value.reason == "too_small"


def test_a_compiled_model_gets_our_pipeline_too(classify):
    model = torch.compile(classify.model, backend="eager")
    assert type(pipeline("image-classification", model, image_processor=classify.image_processor)) is type(classify)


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


def test_other_models_pipelines_are_unchanged(tiny_clip, tmp_path):
    parts = {
        "model": CLIPForImageClassification.from_pretrained(tiny_clip),
        "image_processor": CLIPImageProcessorPil(size=IMAGE_SIZE, crop_size=IMAGE_SIZE),
    }
    assert type(pipeline("image-classification", **parts)) is ImageClassificationPipeline
    assert type(Trainer(parts["model"], TrainingArguments(tmp_path))) is Trainer


def test_damaged_base64_gets_a_short_message(classify):
    with pytest.raises(MediaError, match=r"^The base64 text is damaged.{,150}$"):
        classify("data:image/png;base64," + "A" * 5001)


def test_a_pipeline_that_could_give_no_true_verdict_is_refused(trained_model):
    with pytest.raises(SettingsError, match="cannot serve in ImageFeatureExtractionPipeline"):
        pipeline("image-feature-extraction", model=trained_model)
    with pytest.raises(SettingsError, match="finds no faces"):
        pipeline("image-classification", trained_model, image_processor=CLIPImageProcessorPil())(toy_faces("live"))


def test_the_usual_compute_metrics_gets_the_logits(trained_model, toy_manifest, tmp_path):
    trainer = stock_trainer(shutil.copytree(trained_model, tmp_path / "run"), toy_manifest)
    trainer.compute_metrics = lambda each: {"accuracy": (each.predictions.argmax(-1) == each.label_ids).mean()}
    assert trainer.evaluate(load_faces(toy_manifest)["validation"])["eval_accuracy"] == 1


def test_a_users_own_pipeline_keeps_its_overrides_and_reads_as_predict_does(classify):
    class TopLabel(ImageClassificationPipeline):
        def postprocess(self, outputs):
            return super().postprocess(outputs)[:1]

    top = TopLabel(classify.model, image_processor=classify.image_processor)
    assert top(encoded(toy_faces("physical"))) == classify(toy_faces("physical"))[:1]


def test_the_model_still_holds_a_device_map(trained_model):
    model = SPLUADModel.from_pretrained(trained_model)
    assert not hasattr(model, "hf_device_map")
    model.hf_device_map = {"": "cpu"}
    assert model.hf_device_map == {"": "cpu"}


def stock_trainer(folder, manifest, **options):
    model = SPLUADModel.from_pretrained(folder, is_trainable=True)
    collator = SPLUADCollator(SPLUADImageProcessor.from_settings(model.crop))
    options = {"max_steps": 1, "remove_unused_columns": False, "dataloader_pin_memory": False} | options
    rows = load_faces(manifest)["train"]
    return Trainer(model, TrainingArguments(folder, **options), data_collator=collator, train_dataset=rows)


@pytest.mark.parametrize(
    "options", [{}, {"push_to_hub": True, "hub_strategy": "all_checkpoints"}], ids=["at the end", "at each save"]
)
def test_a_stock_trainer_publishes_the_model_alone_privately_with_its_licence(
    trained_model, toy_manifest, tmp_path, options
):
    folder = shutil.copytree(trained_model, tmp_path / "run")
    for name in ("face.jpg", "scores.csv", "seen_pictures.json", "report/report.html", "report/metrics.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("private")
    with running_hub(tmp_path / "home") as hub:
        trainer = stock_trainer(folder, toy_manifest, **options)
        trainer.model.settings.license = STARTER_LICENSE
        trainer.train()
        trainer.push_to_hub(blocking=False, tags=["mine"]).result()
    repository = hub.repositories["me/run"]
    assert (repository.private, len(repository.commits)) == (True, 3 if options else 2)
    assert {name for files in repository.commits.values() for name in files} == WHOLE_MODEL
    assert str(tmp_path).encode() not in b"".join(repository.files.values())
    card = ModelCard(repository.files["README.md"].decode())
    assert (card.data.license_name, card.data.eval_results) == (STARTER_LICENSE, None)


def test_the_collator_teaches_no_label_on_a_picture_without_a_face(classify, tmp_path):
    (folder := tmp_path / "data" / "live").mkdir(parents=True)
    toy_faces("live", "live").save(folder / "pair.png")
    Image.new("RGB", (64, 64), "grey").save(folder / "wall.png")
    (rows,), collator = load_faces(folder.parent).values(), SPLUADCollator(classify.image_processor)
    with pytest.raises(DataError, match=r"wall\.png.*no face"):
        collator(list(rows))
    batch = collator(list(rows.filter(collator.has_face)))
    assert (batch["face_counts"].tolist(), batch["labels"].tolist(), len(batch["pixel_values"])) == ([2], [0], 2)


def test_the_collator_says_that_it_needs_whole_rows(trained_model, toy_manifest, tmp_path):
    folder = shutil.copytree(trained_model, tmp_path / "run")
    with pytest.raises(DataError, match="remove_unused_columns=False"):
        stock_trainer(folder, toy_manifest, remove_unused_columns=True).train()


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
