import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save_file
from skimage.data import astronaut

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.errors import ModelError
from spl_uad_hf.export import cache, graph
from spl_uad_hf.export.cache import model_digest
from spl_uad_hf.inference import runtimes
from spl_uad_hf.inference.runtimes import OnnxRuntime, open_runtime
from spl_uad_hf.inference.torch_runtime import TorchRuntime
from tests.export.test_opening import edit, predict_without_torch

KILLED_WHILE_WRITING = """
import os, sys
from pathlib import Path
from filelock import FileLock
from spl_uad_hf.storage import atomic_folder
with FileLock(Path(sys.argv[1]).with_name("building.lock")), atomic_folder(sys.argv[1]) as partial:
    (partial / "model.onnx").write_bytes(b"half")
    os._exit(9)
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty cache, for a user with no GPU and no option."""
    monkeypatch.delenv("SPL_UAD_DEVICE")
    monkeypatch.setattr(runtimes, "_has_cuda", lambda: False)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "assets" / "spl-uad-hf" / "graphs"


@pytest.fixture
def builds(root, exports, monkeypatch):
    """Count the graphs that are written, and spare the exporter's seconds: they are all of one model's weights."""
    paths = []

    def write_graph(model, precision, path, **_):
        paths.append(shutil.copy(exports[precision] / "model.onnx", path))

    monkeypatch.setattr(graph, "write_graph", write_graph)
    return paths


@pytest.fixture
def model(trained_model, tmp_path):
    return shutil.copytree(trained_model, tmp_path / "model")


def test_a_second_start_needs_no_torch_and_gives_torchs_score(root, model, tmp_path):
    Image.fromarray(astronaut()).save(picture := tmp_path / "face.png")
    first = Detector.from_pretrained(model).predict(picture)
    result = predict_without_torch(picture, "--model", model)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout.splitlines()[0]) == first.to_dict()
    in_torch = Detector.from_pretrained(model, device="cpu").predict(picture)
    assert first.attack_score == pytest.approx(in_torch.attack_score, abs=1e-4)


def test_a_device_a_dtype_or_a_gpu_gives_torch(builds, model, monkeypatch):
    for options in ({"device": "cpu"}, {"dtype": "float32"}):
        assert isinstance(open_runtime(model, **options), TorchRuntime)
    monkeypatch.setattr(runtimes, "_has_cuda", lambda: True)
    assert isinstance(open_runtime(model), TorchRuntime)
    assert not builds


def test_a_changed_limit_crop_or_threshold_takes_effect(builds, model):
    before, config = open_runtime(model), json.loads((model / "config.json").read_bytes())
    edit("config.json", quality=config["quality"] | {"min_size": 99})(model)
    assert open_runtime(model).quality.min_size == 99
    edit("config.json", crop=config["crop"] | {"crop_width": 1.9})(model)
    assert open_runtime(model).crop.crop_width == 1.9
    edit("config.json", fusion=config["fusion"] | {"offset": before.fusion.offset + 3})(model)
    assert open_runtime(model).fusion.offset == before.fusion.offset + 3
    assert len(builds) == 1


def test_the_graph_of_the_same_adapter_on_another_backbone_is_not_reused(builds, model):
    pixels = np.ones((1, *open_runtime(model).crop.input_shape), np.float32)
    tensors = load_file(model / "model.safetensors")
    tensors[next(name for name in tensors if name.endswith("patch_embedding.weight"))] *= -1
    save_file(tensors, model / "model.safetensors", metadata={"format": "pt"})
    expected = open_runtime(model, device="cpu").branch_logits(pixels)
    np.testing.assert_allclose(open_runtime(model).branch_logits(pixels), expected, atol=1e-4)
    assert len(builds) == 2


def test_changed_weights_do_not_meet_the_old_graph(builds, model):
    open_runtime(model)
    tensors = load_file(model / "model.safetensors")
    tensors[next(name for name in tensors if name.endswith("prompts"))] += 1
    save_file(tensors, model / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(ModelError, match="have changed"):
        open_runtime(model)


def test_an_adapters_digest_holds_its_backbone(model):
    before = model_digest(model / "adapter")
    with (model / "model.safetensors").open("ab") as file:
        file.write(b"more")
    assert model_digest(model / "adapter") != before
    edit("adapter/adapter_config.json", backbone_name="acme/clip@main")(model)
    assert model_digest(model / "adapter") is None


def test_a_model_that_is_replaced_while_it_loads_is_not_kept(builds, model):
    def load():
        edit("config.json", license="mit")(model)
        return SPLUADModel.from_pretrained(model)

    assert isinstance(cache.open_graph(model, load), SPLUADModel)
    assert not builds


def test_two_first_starts_build_one_graph(builds, model):
    loaded = SPLUADModel.from_pretrained(model)
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: cache.open_graph(model, lambda: loaded), range(2)))
    assert (len(builds), both[0].folder) == (1, both[1].folder)


def test_a_kill_leaves_nothing_in_the_way(builds, root, model):
    root.mkdir(parents=True)
    entry = root / model_digest(model)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, entry], check=False).returncode == 9
    assert open_runtime(model).folder == entry
    assert not list(root.glob(".partial*"))


@pytest.mark.parametrize("name", ["model.onnx", "config.json", "preprocessor_config.json"])
def test_a_damaged_graph_is_built_again(builds, model, name):
    first = open_runtime(model)
    content = bytearray((first.folder / name).read_bytes())
    content[len(content) // 2] ^= 0xFF
    (first.folder / name).write_bytes(content)
    pixels = np.ones((1, *first.crop.input_shape), np.float32)
    np.testing.assert_array_equal(open_runtime(model).branch_logits(pixels), first.branch_logits(pixels))
    assert len(builds) == 2


def test_without_a_home_the_graph_is_kept_in_a_temporary_folder(builds, model, tmp_path):
    (tmp_path / "assets").write_text("A file stops even the superuser.")
    assert all(open_runtime(model).folder.is_relative_to(tmp_path / "tmp") for _ in range(2))
    assert len(builds) == 1


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="Each user has a temporary folder of their own")
def test_a_temporary_folder_that_others_can_write_is_not_trusted(builds, model, tmp_path, caplog):
    (tmp_path / "assets").write_text("A file stops even the superuser.")
    open_runtime(model).folder.parent.chmod(0o777)
    assert isinstance(open_runtime(model), TorchRuntime)
    assert "HF_ASSETS_CACHE" in caplog.text


def test_only_the_graphs_used_last_are_kept(builds, root, model):
    for age in range(1, cache.NUM_KEPT + 2):
        (root / f"{age:064x}").mkdir(parents=True)
        os.utime(root / f"{age:064x}", (1000 - age, 1000 - age))
    runtime = open_runtime(model)
    assert isinstance(runtime, OnnxRuntime)
    kept = {runtime.folder.name, *(f"{age:064x}" for age in range(1, cache.NUM_KEPT))}
    assert {path.name for path in root.iterdir() if path.is_dir()} == kept
