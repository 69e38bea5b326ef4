import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.inference.runtimes import open_runtime
from tests.data.made_up import write_video
from tests.tiny import TOY_LABELS, random_pairs, toy_picture

ROOT = Path(__file__).parents[2]
PREDICT_WITHOUT = """
import os, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "peft", "datasets", "pandas", "scipy", "sklearn", "onnx"]))
from spl_uad_hf.cli.main import main
status = main(sys.argv[1:])
print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.exit(status)
"""


def predict_without_torch(*arguments):
    command = [sys.executable, "-c", PREDICT_WITHOUT, "predict", "--format=jsonl", *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return subprocess.run(command, capture_output=True, text=True, env=environment | {"HF_HUB_OFFLINE": "1"})


def test_prediction_needs_no_torch_and_sends_no_telemetry(exports, trained_model, tmp_path):
    Image.fromarray(astronaut()).save(picture := tmp_path / "face.png")
    result = predict_without_torch(picture, "--model", exports["fp32"])
    assert result.returncode == 0, result.stderr
    row, telemetry_is_off = map(json.loads, result.stdout.splitlines())
    expected = Detector.from_pretrained(trained_model).predict(picture)
    assert (row["verdict"], row["attack_score"]) == (expected.verdict, pytest.approx(expected.attack_score, abs=1e-4))
    assert telemetry_is_off

    result = predict_without_torch(picture, "--model", trained_model)
    assert result.returncode == 2
    assert "torch is not installed" in result.stderr


def test_evaluate_gives_the_models_scores_and_verdicts(exports, trained_model, toy_manifest, tmp_path):
    scores = {}
    for name, model in (exports | {"torch": trained_model}).items():
        assert main(["evaluate", f"--model={model}", f"--data={toy_manifest}", f"--output_dir={tmp_path / name}"]) == 0
        scores[name] = pd.read_csv(tmp_path / name / "scores.csv")["attack_score"]
    np.testing.assert_allclose(scores["fp32"], scores["torch"], atol=1e-4)
    np.testing.assert_allclose(scores["int8"], scores["torch"], atol=0.03)


def test_int8_does_not_round_a_nan_into_a_score(exports):
    pixels = np.zeros((1, 3, 32, 64), dtype=np.float32)
    pixels[0, 0, 5, [5, 37]] = np.nan
    assert np.isnan(open_runtime(exports["int8"]).branch_logits(pixels)).all()


def test_a_graph_that_replaces_an_open_one_is_not_taken_up(exports, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    runtime, pixels = open_runtime(shutil.copytree(exports["fp32"], tmp_path / "export")), random_pairs(1).numpy()
    expected = runtime.branch_logits(pixels)
    shutil.copy(exports["int8"] / "model.onnx", tmp_path / "export")
    monkeypatch.setattr("spl_uad_hf.export.runtime.count_busy", lambda: 2)
    np.testing.assert_array_equal(runtime.branch_logits(pixels), expected)


def test_many_inputs_and_a_video_score_as_in_torch(exports, trained_model, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    rng = np.random.default_rng(0)
    pictures = [toy_picture(label, rng) for label in TOY_LABELS * 2]
    write_video(clip := tmp_path / "clip.avi", pictures)
    inputs = [*pictures, b"no picture", clip]
    graph, expected = (
        Detector.from_pretrained(exports["fp32"]),
        Detector.from_pretrained(trained_model).predict(inputs),
    )
    assert (expected[-1].frames_judged > 1, expected[-1].model_id) == (True, graph.model_id)
    for rows in (graph.predict(inputs), graph.stream(iter(inputs)), map(graph.predict, inputs)):
        assert [(row.verdict, row.frames_judged, row.attack_score) for row in rows] == [
            (row.verdict, row.frames_judged, pytest.approx(row.attack_score, abs=1e-4)) for row in expected
        ]


def edit(name, **changes):
    return lambda folder: (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / "model.onnx", 5000), "damaged or missing"),
        (lambda folder: (folder / "model.onnx").unlink(), "damaged or missing"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "damaged or missing"),
        (edit("config.json", fusion=None), "damaged or missing"),
        (edit("config.json", fusion={}), "never calibrated"),
        (edit("config.json", export={"format_version": 99}), "Upgrade"),
        (edit("preprocessor_config.json", image_size=64), "does not belong"),
    ],
)
def test_a_damaged_export_is_refused(exports, tmp_path, damage, message):
    damage(folder := shutil.copytree(exports["int8"], tmp_path / "export"))
    with pytest.raises(ModelError, match=message):
        Detector.from_pretrained(folder)


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"dtype": "bfloat16"}])
def test_a_device_or_dtype_is_not_silently_ignored(exports, options):
    with pytest.raises(SettingsError, match="runs on the CPU"):
        open_runtime(exports["int8"], **options)


def test_an_export_is_no_torch_model(exports):
    with pytest.raises(ModelError, match="ONNX export"):
        SPLUADModel.from_pretrained(exports["fp32"])


def test_the_torch_free_requirements_have_the_packages_bounds():
    def by_name(lines):
        return {Requirement(line).name: line for line in lines if line and not line.startswith("#")}

    declared = by_name(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    listed = by_name((ROOT / "requirements-onnx.txt").read_text().splitlines())
    assert declared.keys() - listed.keys() == {
        "accelerate",
        "evaluate",
        "onnx",
        "onnxscript",
        "peft",
        "safetensors",
        "torch",
        "transformers",
    }
    assert all(listed[name] == declared[name] for name in listed.keys() & declared.keys())
