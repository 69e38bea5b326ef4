import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import Detector, SPLUADModel, calibrate_model, export_model
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.export.runtime import _one_branch
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.inference import runtimes
from spl_uad_hf.inference.runtimes import OnnxRuntime, open_runtime
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.branch import Branch
from tests.export.test_opening import predict_without_torch
from tests.tiny import random_pairs, shake

RELEASED = Path(__file__).parents[1] / "released"


def count_attention(graph):
    """Those of the image tower: a head's softmax has no product after it."""
    multiplied = {name for node in graph.graph.node if node.op_type == "MatMul" for name in node.input}
    return sum(node.op_type == "Softmax" and node.output[0] in multiplied for node in graph.graph.node)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["torch", "fp32", "int8", "format_1", "format_2"])
def test_a_branch_alone_gives_the_score_that_it_gives_beside_the_other(exports, trained_model, name, family):
    model = (exports | {"torch": trained_model}).get(name, RELEASED / name / "export")
    both, alone = (Detector.from_pretrained(model, branches=each).predict(astronaut()) for each in (None, family))
    scores = {each: getattr(alone.faces[0], f"{each}_score") for each in FAMILIES}
    assert scores.pop(family) == alone.attack_score == pytest.approx(getattr(both.faces[0], f"{family}_score"))
    assert list(scores.values()) == [None]
    assert alone.attack_score <= both.attack_score
    assert alone.model_id != both.model_id


def test_torch_runs_no_other_branch(trained_model, monkeypatch):
    runtime, ran, finish = open_runtime(trained_model, branches="digital"), [], Branch._finish
    monkeypatch.setattr(Branch, "_finish", lambda self, *rest: ran.append(self.trunk.left) or finish(self, *rest))
    logits = runtime.branch_logits(random_pairs(1).numpy())
    assert (ran, np.isnan(logits).tolist()) == ([runtime.crop.image_size], [[True, False]])


def test_a_graph_is_cut_in_two_even_where_torch_runs_its_branches_as_one_batch(tiny_clip, tmp_path):
    model = shake(SPLUADModel.from_backbone(tiny_clip))
    assert Branch.runs_with(*model.branches().values())
    model.fusion = Fusion(threshold_source="made up")
    model.save_pretrained(tmp_path / "model")
    export_model(tmp_path / "export", model=tmp_path / "model")
    path = tmp_path / "export/model.onnx"
    halves = [count_attention(onnx.load_from_string(_one_branch(path, family))) for family in FAMILIES]
    assert all(halves)
    assert sum(halves) == count_attention(onnx.load(path))


def test_the_default_graph_serves_either_branch_and_a_copy_keeps_the_choice(trained_model, monkeypatch):
    monkeypatch.delenv("SPL_UAD_DEVICE")
    monkeypatch.setattr(runtimes, "_has_cuda", lambda: False)
    alone, both, pixels = (
        open_runtime(trained_model, branches="physical"),
        open_runtime(trained_model),
        random_pairs(2),
    )
    assert isinstance(alone, OnnxRuntime)
    assert alone.folder == both.folder
    expected = both.branch_logits(pixels.numpy()) * (1, np.nan)
    for runtime in (alone, pickle.loads(pickle.dumps(alone))):
        np.testing.assert_allclose(runtime.branch_logits(pixels.numpy()), expected, atol=1e-5)


def test_the_command_needs_no_torch(exports, tmp_path):
    Image.fromarray(astronaut()).save(picture := tmp_path / "face.png")
    result = predict_without_torch(picture, "--model", exports["int8"], "--branches", "digital")
    row = json.loads(result.stdout.splitlines()[0])
    assert (row["faces"][0]["physical_score"], row["faces"][0]["digital_score"]) == (None, row["attack_score"])


def test_an_export_of_one_branch_holds_no_other_and_none_of_their_rates(
    exports, trained_model, toy_manifest, tmp_path
):
    folder = tmp_path / "physical"
    assert main(["export", f"--model={trained_model}", f"--output_dir={folder}", "--branches=physical"]) == 0
    cut = onnx.load_from_string(_one_branch(exports["fp32"] / "model.onnx", "physical"))
    assert count_attention(onnx.load(folder / "model.onnx")) == count_attention(cut)
    assert "model-index" not in (folder / "README.md").read_text()
    expected = Detector.from_pretrained(trained_model, branches="physical").predict(astronaut())
    row = Detector.from_pretrained(folder).predict(astronaut())
    assert (row.attack_score, row.model_id) == (pytest.approx(expected.attack_score, abs=1e-4), expected.model_id)

    calibrate_model(toy_manifest, tmp_path / "calibrated", model=folder, target_bpcer=0.2)
    calibrated = Detector.from_pretrained(tmp_path / "calibrated")
    assert [each.family for each in calibrated.explain(astronaut()).maps] == ["physical"]
    for branches in ("digital", "both"):
        with pytest.raises(SettingsError, match="digital branch is switched off"):
            Detector.from_pretrained(folder, branches=branches)


@pytest.mark.parametrize("branches", ["", "Physical", ["physical"]])
def test_no_other_name_is_taken(exports, branches):
    with pytest.raises(SettingsError, match="Choose"):
        Detector.from_pretrained(exports["fp32"], branches=branches)
