import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from spl_uad_hf import SPLUADModel
from spl_uad_hf.hub.folder import ADAPTER_WEIGHTS_FILE, TEXT_FEATURES_FILE
from spl_uad_hf.inference.runtimes import open_runtime
from spl_uad_hf.inference.torch_runtime import TorchRuntime
from tests.hub.fake_hub import Repository, running_hub
from tests.tiny import random_pixels, shake

PIXELS = random_pixels(2).numpy()


@pytest.fixture
def hub(tiny_pair, tmp_path):
    with running_hub(tmp_path / "home") as hub:
        for folder in map(Path, tiny_pair.split("+")):
            hub.repositories[f"acme/{folder.name}"] = repository = Repository(private=False)
            repository.commit({path.name: path.read_bytes() for path in folder.iterdir()})
        yield hub


def saved_logits(hub, folder, **settings):
    """Save an adapter, and forget its backbones."""
    model = shake(SPLUADModel.from_backbone("acme/image+acme/text", **settings)).eval()
    model.save_adapter(folder / "adapter")
    shutil.rmtree(folder / "home" / "hub")
    hub.requests.clear()
    return TorchRuntime(model).branch_logits(PIXELS)


def logits_of(folder):
    return open_runtime(folder, require_calibration=False).branch_logits(PIXELS)


@pytest.mark.parametrize("settings", [{}, {"shared_branch": True}, {"classifier": "linear"}])
def test_judging_asks_for_nothing_of_the_text_tower(hub, tmp_path, settings):
    expected = saved_logits(hub, tmp_path, **settings)
    np.testing.assert_allclose(logits_of(tmp_path / "adapter"), expected, atol=1e-5)
    assert "acme/image" in str(hub.requests)
    assert "acme/text" not in str(hub.requests)


@pytest.mark.parametrize("classifier", ["cocoop", "cfpl"])
def test_prompts_that_depend_on_the_picture_get_the_whole_text_tower(hub, tmp_path, classifier):
    expected = saved_logits(hub, tmp_path, classifier=classifier)
    np.testing.assert_allclose(logits_of(tmp_path / "adapter"), expected, atol=1e-5)


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-9], lambda old: old[:-9] + bytes(9)])
def test_damaged_features_are_computed_again(hub, tmp_path, damage):
    expected, path = saved_logits(hub, tmp_path), tmp_path / "adapter" / TEXT_FEATURES_FILE
    path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_allclose(logits_of(tmp_path / "adapter"), expected, atol=1e-5)


def test_features_of_other_weights_are_not_used(hub, tmp_path):
    before, path = saved_logits(hub, tmp_path), tmp_path / "adapter" / ADAPTER_WEIGHTS_FILE
    tensors = load_file(path)
    for name in (name for name in tensors if "text_model" in name and name.endswith("prompts")):
        tensors[name] *= -5
    save_file(tensors, path)
    expected = TorchRuntime(SPLUADModel.from_pretrained(path.parent)).branch_logits(PIXELS)
    assert np.abs(expected - before).max() > 1e-3
    np.testing.assert_allclose(logits_of(path.parent), expected, atol=1e-5)
