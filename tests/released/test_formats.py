"""`format_1/` and `format_2/` hold what releases 0.1.0 and 0.2.0 stored on a tiny CLIP. Never write them again."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from skimage.data import astronaut

from spl_uad_hf import SPLUADModel, calibrate_model, export_model, train
from spl_uad_hf.cli.main import main
from spl_uad_hf.fusion import sigmoid
from spl_uad_hf.inference.runtimes import open_runtime
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from tests.released.pictures import write_format_1_data, write_format_2_data

HERE = Path(__file__).parent
BACKBONE = HERE / "format_1/backbone"
# Fused, physical and digital, as each release gave them.
SCORES = {"format_1": (0.354716, 0.059838, 0.327080), "format_2": (0.496439, 0.210538, 0.418324)}
COMMAND = "--batch_size 8 --num_train_epochs 1 --save_steps 3 --eval_steps 3 --mixed_precision no --projection_dim 4"
each_format = pytest.mark.parametrize("name", SCORES)


def scores(model):
    runtime = open_runtime(model)
    crop = crop_face(astronaut(), Box(176, 66, 96, 96), runtime.crop)
    (logits,) = runtime.branch_logits(to_pixel_values([crop], runtime.crop))
    return float(runtime.fusion.attack_scores(logits)), *sigmoid(runtime.fusion.branch_log_odds(logits))


def resume(data, folder, *options, checkpoint="latest"):
    places = [f"--data={data}", f"--backbone={BACKBONE}", f"--output_dir={folder}"]
    return main(["train", *places, f"--resume_from_checkpoint={checkpoint}", *COMMAND.split(), *options])


def record(folder):
    return json.loads((folder / "training.json").read_bytes())


@each_format
@pytest.mark.parametrize("folder", ["model", "export"])
def test_it_gives_the_same_scores(name, folder):
    assert scores(HERE / name / folder) == pytest.approx(SCORES[name], abs=1e-4)


@each_format
def test_the_adapter_gives_the_same_scores_when_saved_and_exported_again(name, tmp_path):
    SPLUADModel.from_pretrained(HERE / name / "model/adapter", backbone=BACKBONE).save_pretrained(tmp_path / "a")
    export_model(tmp_path / "b", model=tmp_path / "a")
    assert scores(tmp_path / "a") + scores(tmp_path / "b") == pytest.approx(2 * SCORES[name], abs=1e-4)


@pytest.mark.parametrize(("name", "close_up_width"), [("format_1", None), ("format_2", 1.3)])
def test_fine_tuning_and_calibration_keep_its_crop(name, close_up_width, toy_manifest, toy_settings, tmp_path):
    train(toy_manifest, tmp_path / "tuned", toy_settings(None, init_from=HERE / name / "model", max_steps=1))
    calibrate_model(toy_manifest, tmp_path / "calibrated", model=HERE / name / "model")
    for folder in ("tuned", "calibrated"):
        assert SPLUADModel.from_pretrained(tmp_path / folder).crop.close_up_width == close_up_width


def assert_finished_as_begun(name, data, folder, options):
    assert resume(data, folder, *options) == 0
    finished, unbroken = record(folder), record(HERE / name / "model")
    assert [entry["step"] for entry in finished["history"]] == [3, 6]
    assert finished["settings"].items() >= (unbroken["settings"] | {"resume_from_checkpoint": "local"}).items()
    assert finished["data"]["validation"] == unbroken["data"]["validation"]
    # Also from the checkpoint that this release has now written.
    again = folder.with_name("again")
    assert resume(data, again, *options, checkpoint=folder / "checkpoint-6") == 0
    assert record(again)["weights_digest"] == finished["weights_digest"]


def test_a_run_of_format_1_goes_on_with_the_options_that_its_refusal_names(tmp_path, capsys, everything_is_a_face):
    data, folder = write_format_1_data(tmp_path / "data"), shutil.copytree(HERE / "format_1/run", tmp_path / "run")
    assert resume(data, folder) == 2
    options = shlex.split(capsys.readouterr().err.rpartition("resume with: ")[2])
    assert "--degradation=0.2" in options
    assert_finished_as_begun("format_1", data, folder, options)


def test_a_run_of_format_2_goes_on_with_its_own_split_and_classes(tmp_path, capsys):
    data, folder = write_format_2_data(tmp_path / "data"), shutil.copytree(HERE / "format_2/run", tmp_path / "run")
    assert resume(data, folder, "--seed=1", "--face_detector=haar") == 2
    causes, _, options = capsys.readouterr().err.rpartition("resume with: ")
    assert "seed 0, not 1" in causes
    assert_finished_as_begun("format_2", data, folder, [*shlex.split(options), "--face_detector=haar"])
