import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import pytest
import torch

import spl_uad_hf
from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import ModelError
from spl_uad_hf.export import graph
from spl_uad_hf.export.exporting import export_model
from spl_uad_hf.export.fused_score import set_fused_score
from spl_uad_hf.export.graph import check_export, made_up_pixels
from spl_uad_hf.export.int8 import Int8Arithmetic
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.folder import FINDER_FILE, STARTER_LICENSE, read_seen
from spl_uad_hf.inference.runtimes import open_runtime
from tests.tiny import TOY_LABELS, random_pairs, shake, toy_picture

FILES = {
    "config.json",
    "model.onnx",
    "preprocessor_config.json",
    "training.json",
    "README.md",
    "_seen_pictures.json",
    ".gitignore",
}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.15)])
@pytest.mark.parametrize("faces", [1, 3])
def test_the_graph_gives_torchs_logits_and_score_at_any_batch_size(
    exports, trained_model, precision, tolerance, faces
):
    pixels, runtime = random_pairs(faces), open_runtime(exports[precision])
    with torch.no_grad():
        expected = SPLUADModel.from_pretrained(trained_model)(pixel_values=pixels)
    logits, scores = runtime.session.run(["branch_logits", "attack_score"], {"pixel_values": pixels.numpy()})
    np.testing.assert_allclose(logits, expected.branch_logits, atol=tolerance)
    np.testing.assert_allclose(scores, expected.logits.softmax(-1)[:, 1], atol=tolerance)


def test_an_int8_score_does_not_depend_on_the_other_faces(exports):
    runtime, pixels = open_runtime(exports["int8"]), random_pairs(3).numpy()
    pixels[1:] *= 30
    [in_graph] = runtime.session.run(["branch_logits"], {"pixel_values": pixels})
    alone = runtime.branch_logits(pixels[:1])[0]
    np.testing.assert_allclose(in_graph[0], alone, atol=1e-5)
    np.testing.assert_array_equal(runtime.branch_logits(pixels)[0], alone)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_folder_has_the_models_papers_and_no_local_path(exports, trained_model, precision):
    folder, source = exports[precision], open_runtime(trained_model)
    assert {path.name for path in folder.iterdir()} - {FINDER_FILE} == FILES
    exported = open_runtime(folder)
    assert (exported.crop, exported.quality, exported.fusion.terms()) == (
        source.crop,
        source.quality,
        source.fusion.terms(),
    )
    assert read_seen(folder) == read_seen(trained_model)
    assert f"export, in {precision}" in (folder / "README.md").read_text()
    paths = (trained_model.parents[1], Path(spl_uad_hf.__file__).parent, Path(torch.__file__).parent, ".py")
    for file in folder.iterdir():
        assert not [path for path in paths if str(path).encode() in file.read_bytes()], file.name


def test_fp32_uses_standard_operators_alone(exports):
    model = onnx.load(exports["fp32"] / "model.onnx")
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}


def test_a_pair_keeps_its_prompts_its_licence_and_its_branch_switched_off(tiny_pair, tmp_path):
    model = shake(SPLUADModel.from_backbone(tiny_pair, readout_blocks=[1, 2], patch_block=2, face_windows=True))
    model.fusion = Fusion((0.5, 2.0), (1.0, -0.5), 0.25, ("digital",), "made up")
    model.settings.license = STARTER_LICENSE
    model.save_pretrained(tmp_path / "model")
    assert 0 < export_model(tmp_path / "export", model=tmp_path / "model", precision="int8") < 0.2

    runtime, pixels = open_runtime(tmp_path / "export"), made_up_pixels(model.crop, 2)
    logits, scores = runtime.session.run(["branch_logits", "attack_score"], {"pixel_values": pixels})
    np.testing.assert_allclose(scores, torch.tensor(2 * logits[:, 1] - 0.75).sigmoid(), atol=1e-5)
    assert json.loads((tmp_path / "export/config.json").read_text())["license"] == STARTER_LICENSE
    assert "non-commercial" in (tmp_path / "export/README.md").read_text()


@pytest.mark.parametrize(("lora_rank", "is_calibrated", "num_rounded"), [(0, False, 5), (0, True, 6), (2, False, 6)])
def test_a_layer_stays_in_float_only_under_a_frozen_readout(tiny_clip, lora_rank, is_calibrated, num_rounded):
    model = SPLUADModel.from_backbone(tiny_clip, readout_blocks=[1], lora_rank=lora_rank)
    arithmetic = Int8Arithmetic(model, is_calibrated)
    arithmetic.convert(model.trunk("physical").plain_blocks[0])
    assert len(arithmetic.layers) == num_rounded


def test_calibration_rounds_otherwise_and_stays_close(exports, trained_model, toy_manifest, tmp_path):
    command = ["export", f"--model={trained_model}", f"--output_dir={tmp_path}", "--precision=int8"]
    assert main([*command, "--pictures", str(toy_manifest.parent)]) == 0
    assert (tmp_path / "model.onnx").read_bytes() != (exports["int8"] / "model.onnx").read_bytes()
    rng = np.random.default_rng(5)
    pictures = [toy_picture(label, rng) for label in TOY_LABELS]
    rounded, exact = (Detector.from_pretrained(each).predict(pictures) for each in (tmp_path, trained_model))
    assert [row.attack_score for row in rounded] == pytest.approx([row.attack_score for row in exact], abs=0.03)


@pytest.mark.parametrize(
    ("name", "precision", "message"),
    [("test-0.png", "int8", "at least 16"), ("gone", "int8", "does not exist"), ("", "fp32", "Add --precision int8")],
)
def test_pictures_that_cannot_calibrate_are_refused(trained_model, toy_manifest, tmp_path, name, precision, message):
    with pytest.raises(spl_uad_hf.SPLUADError, match=message):
        export_model(tmp_path, model=trained_model, precision=precision, pictures=toy_manifest.parent / name)


def test_a_graph_with_other_logits_is_not_exported(exports, trained_model, tmp_path, monkeypatch):
    other = shake(SPLUADModel.from_pretrained(trained_model))
    other.fusion = open_runtime(exports["fp32"]).fusion
    other.save_pretrained(tmp_path / "other")
    monkeypatch.setattr(
        graph, "write_graph", lambda _, __, path, faces: shutil.copy(exports["fp32"] / "model.onnx", path)
    )
    with pytest.raises(ModelError, match="differ from torch's"):
        export_model(tmp_path / "export", model=tmp_path / "other")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_a_small_scale_hides_no_difference(exports, trained_model, tmp_path, monkeypatch):
    other = shake(SPLUADModel.from_pretrained(trained_model))
    other.fusion = Fusion(scales=(1e-6, 1e-6), threshold_source="made up")
    other.save_pretrained(tmp_path / "other")
    wrong = onnx_ir.load(exports["fp32"] / "model.onnx")
    set_fused_score(wrong, other.fusion)
    monkeypatch.setattr(graph, "write_graph", lambda _, __, path, faces: onnx_ir.save(wrong, path))
    with pytest.raises(ModelError, match="differ from torch's"):
        export_model(tmp_path / "export", model=tmp_path / "other")


def test_a_graph_with_another_threshold_fails_the_check(exports, trained_model):
    model = SPLUADModel.from_pretrained(trained_model)
    model.fusion = replace(model.fusion, offset=model.fusion.offset + 1)
    with pytest.raises(ModelError, match="fused score"):
        check_export(model, open_runtime(exports["fp32"]), "fp32")


def test_an_uncalibrated_model_is_refused(tiny_clip, tmp_path, capsys):
    SPLUADModel.from_backbone(tiny_clip).save_pretrained(tmp_path / "model")
    assert main(["export", f"--model={tmp_path / 'model'}", f"--output_dir={tmp_path / 'export'}"]) == 2
    assert "never calibrated" in capsys.readouterr().err
    assert not (tmp_path / "export").exists()


def test_an_export_overwrites_nothing_and_is_not_exported_again(exports, trained_model, tmp_path, capsys):
    assert main(["export", f"--model={trained_model}", f"--output_dir={exports['fp32']}"]) == 2
    assert "already exists" in capsys.readouterr().err
    assert main(["export", f"--model={exports['fp32']}", f"--output_dir={tmp_path}"]) == 2
    assert "is an ONNX export" in capsys.readouterr().err
