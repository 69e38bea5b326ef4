import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from spl_uad_hf import SPLUADModel
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.inference.runtimes import open_runtime
from spl_uad_hf.inference.torch_runtime import TorchRuntime
from tests.tiny import random_pairs, random_pixels, shake

READ = {"face_windows": True, "patch_block": 2}
ARCHITECTURES = {
    "paper": {},
    "last block prompted": {"first_prompted_block": 2, "readout_blocks": [1, 2], **READ},
    "prompted blocks read": {"first_prompted_block": 1, "readout_blocks": [1, 2, 3], **READ},
    "close-up": {"close_up_width": 1.3, "readout_blocks": [1], **READ},
    "close-up, one branch": {"close_up_width": 1.3, "shared_branch": True, "first_prompted_block": 2},
    "fewer blocks": {"num_blocks": 2, "first_prompted_block": 1, "readout_blocks": [1]},
    "all shared": {"first_prompted_block": 3},
    "all shared and read": {"first_prompted_block": 3, "readout_blocks": [3]},
    "no prompts": {"context": "none", "num_image_prompts": 0, "readout_blocks": [1]},
    "one branch": {"shared_branch": True},
    "linear": {"classifier": "linear"},
    "lora": {"lora_rank": 2, "tune_layer_norms": True, "first_prompted_block": 1, "readout_blocks": [2]},
}


@pytest.mark.parametrize("backbone", ["tiny_clip", "tiny_pair"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_runtime_gives_the_models_logits(request, backbone, architecture):
    model = shake(SPLUADModel.from_backbone(request.getfixturevalue(backbone), **ARCHITECTURES[architecture])).eval()
    pixels, runtime = random_pixels(5, squares=len(model.crop.widths)), TorchRuntime(model)
    with torch.no_grad():
        expected = model(pixel_values=pixels).branch_logits.numpy()
    np.testing.assert_allclose(runtime.branch_logits(pixels.numpy()), expected, atol=2e-5)
    np.testing.assert_allclose(runtime.branch_logits(pixels[3:4].numpy()), expected[3:4], atol=2e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_used_only_when_asked_for_and_stays_close(trained_model, dtype):
    pixels = random_pairs(3).numpy()
    with torch.no_grad():
        exact = SPLUADModel.from_pretrained(trained_model)(pixel_values=torch.from_numpy(pixels)).branch_logits
    default, half = (
        open_runtime(trained_model, device="cpu", **options).branch_logits(pixels)
        for options in ({}, {"dtype": dtype})
    )
    assert half.dtype == np.float32
    np.testing.assert_allclose(default, exact, atol=5e-5)
    assert 5e-5 < np.abs(half - default).max() < 0.3


def test_a_model_in_half_precision_runs_in_it(tiny_clip):
    model, pixels = shake(SPLUADModel.from_backbone(tiny_clip)).eval(), random_pixels(2).numpy()
    exact = TorchRuntime(model).branch_logits(pixels)
    for tower in (model.encoder.vision_model, model.encoder.text_model):
        tower.base_layer.bfloat16()
    for projection in (model.encoder.visual_projection, model.encoder.text_projection):
        projection.bfloat16()
    np.testing.assert_allclose(TorchRuntime(model).branch_logits(pixels), exact, atol=0.3)


@pytest.mark.parametrize(("options", "message"), [({"dtype": "int8"}, "Choose one"), ({"device": "gpu"}, "Try cpu")])
def test_a_dtype_or_device_that_cannot_work_is_named(trained_model, options, message):
    with pytest.raises(SettingsError, match=message):
        open_runtime(trained_model, **options)


FORKING = """
import os, pickle, signal, sys
from skimage.data import astronaut
from spl_uad_hf import Detector
detector = Detector.from_pretrained(sys.argv[1])
first = detector.predict(astronaut())
assert first.faces and pickle.loads(pickle.dumps(detector)).predict(astronaut()) == first
if not os.fork():
    signal.alarm(60)
    sys.exit(detector.predict(astronaut()) != first)
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork")
def test_a_detector_of_an_export_pickles_and_survives_a_fork():
    export = Path(__file__).parents[1] / "released" / "format_2" / "export"
    subprocess.run([sys.executable, "-c", FORKING, export], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)
