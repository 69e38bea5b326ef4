"""Real models' maps. `tests/inference/test_explain.py` has their place in the picture."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.export.graph import made_up_pixels
from spl_uad_hf.inference.evidence import NO_PATCH_SCORES
from spl_uad_hf.inference.runtimes import open_runtime
from spl_uad_hf.labels import FAMILIES
from tests.export.test_one_branch import RELEASED
from tests.export.test_opening import PREDICT_WITHOUT
from tests.serving.faces import toy_faces


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("int8", 0.5)])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_torchs_maps_and_type(exports, trained_model, precision, tolerance, family):
    given, expected = (
        Detector.from_pretrained(model).explain(toy_faces(family)) for model in (exports[precision], trained_model)
    )
    assert [each[:3] for each in given.maps] == [each[:3] for each in expected.maps]
    assert [each.family for each in given.maps] == list(FAMILIES)
    for own, exact in zip(given.maps, expected.maps, strict=True):
        np.testing.assert_allclose(own.log_odds, exact.log_odds, atol=tolerance)
    assert given.attack_type == expected.attack_type
    assert given.attack_type in SPLUADModel.from_pretrained(trained_model).branches()[given.prediction.family].types


def test_the_highest_third_of_a_map_is_half_of_its_branchs_log_odds(exports, trained_model):
    runtime, model = open_runtime(exports["fp32"]), SPLUADModel.from_pretrained(trained_model)
    pixels = made_up_pixels(runtime.crop, 1)
    with torch.no_grad():
        outputs = model.branch_outputs(torch.from_numpy(pixels))
    for family, log_odds in zip(FAMILIES, runtime.branch_logits(pixels)[0], strict=True):
        patches = np.sort(runtime.evidence(pixels)[f"{family}_patch_logits"], axis=None)
        half = patches[-math.ceil(len(patches) / 3) :].mean() / 2
        assert half + outputs[family].picture_logits.item() / 2 == pytest.approx(log_odds, abs=1e-3)


@pytest.mark.parametrize("folder", ["format_1/export", "format_2/export", "format_2/model"])
def test_a_model_with_no_patch_scores_says_so_and_tints_nothing(folder):
    detector, picture = Detector.from_pretrained(RELEASED / folder), toy_faces("physical")
    explanation = detector.explain(picture)
    assert (detector.has_evidence, explanation.maps, explanation.note) == (False, (), NO_PATCH_SCORES)
    assert explanation.prediction == detector.predict(picture)
    np.testing.assert_array_equal(explanation.overlay, picture)


def test_the_command_needs_no_torch(exports, tmp_path):
    toy_faces("physical").save(picture := tmp_path / "face.png")
    arguments = ["explain", picture, f"--model={exports['int8']}", f"--output_dir={tmp_path}", "--branches=physical"]
    result = subprocess.run([sys.executable, "-c", PREDICT_WITHOUT, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    with Image.open(tmp_path / "face.evidence.png") as figure:
        assert figure.height > figure.width
