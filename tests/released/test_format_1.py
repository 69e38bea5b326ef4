"""`format_1/` holds what release 0.1.0 stored for the toy task on a tiny random CLIP. Never write it again."""

import json
import shutil
from pathlib import Path

import pytest
from skimage.data import astronaut

from spl_uad_hf import Detector, SPLUADModel, TrainingSettings, calibrate_model, export_model, train
from spl_uad_hf.errors import TrainingError

STORED = Path(__file__).with_name("format_1")
SCORES = (0.354716, 0.059838, 0.327080)  # Fused, physical and digital, as that release gave them.


def scores(model):
    (face,) = Detector.from_pretrained(model).predict(astronaut(), (176, 66, 96, 96)).faces
    return face.attack_score, face.physical_score, face.digital_score


def resume(data, folder, **changes):
    options = {"batch_size": 8, "num_train_epochs": 1, "save_steps": 3, "eval_steps": 3, "mixed_precision": "no"}
    options |= {"num_patch_detectors": 4, "projection_dim": 4, "resume_from_checkpoint": "latest"}
    return train(data, folder, TrainingSettings.from_recipe(backbone=STORED / "backbone", **options | changes))


@pytest.mark.parametrize("folder", ["model", "export"])
def test_it_gives_the_same_scores(folder):
    assert scores(STORED / folder) == pytest.approx(SCORES, abs=1e-4)


def test_the_adapter_gives_the_same_scores_when_saved_and_exported_again(tmp_path):
    SPLUADModel.from_pretrained(STORED / "model/adapter", backbone=STORED / "backbone").save_pretrained(tmp_path / "a")
    export_model(tmp_path / "b", model=tmp_path / "a")
    assert scores(tmp_path / "a") + scores(tmp_path / "b") == pytest.approx(2 * SCORES, abs=1e-4)


def test_fine_tuning_and_calibration_keep_its_crop(toy_manifest, toy_settings, tmp_path):
    train(toy_manifest, tmp_path / "tuned", toy_settings(init_from=STORED / "model", max_steps=1))
    calibrate_model(toy_manifest, tmp_path / "calibrated", model=STORED / "model")
    for name in ("tuned", "calibrated"):
        assert SPLUADModel.from_pretrained(tmp_path / name).crop.close_up_width is None


def test_a_run_goes_on_under_the_command_that_began_it(toy_manifest, tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    began_with = json.loads((STORED / "model/training.json").read_bytes())["settings"]
    record = resume(toy_manifest, folder).record
    assert [entry["step"] for entry in record["history"]] == [3, 6]
    assert record["settings"].items() >= (began_with | {"resume_from_checkpoint": "local"}).items()
    # Also from the checkpoint that this release has now written.
    again = resume(toy_manifest, tmp_path / "again", resume_from_checkpoint=folder / "checkpoint-6").record
    assert again["weights_digest"] == record["weights_digest"]


def test_a_run_still_refuses_a_setting_that_the_user_changed(toy_manifest, tmp_path):
    with pytest.raises(TrainingError, match=r"degradation 0\.2, not 0\.9"):
        resume(toy_manifest, shutil.copytree(STORED / "run", tmp_path / "run"), degradation=0.9)
