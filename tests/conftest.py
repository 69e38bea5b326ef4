import os
from pathlib import Path

import pytest

from spl_uad_hf.errors import ModelError

SHARED = Path(__file__).parents[2] / "shared"
YUNET = SHARED / "yunet" / "face_detection_yunet_2023mar.onnx"
TOY_SETTINGS = {"max_steps": 30, "batch_size": 8, "eval_steps": 30, "learning_rate": 0.01, "mixed_precision": "no"}
TOY_CROPS = {"physical": {}, "digital": {}}  # Both at the tiny tower's own size.


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keep the faces and graphs of tests out of the user's cache, in subprocesses too."""
    import datasets
    from huggingface_hub import constants

    folder = tmp_path_factory.mktemp("datasets-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(folder))
        patch.setenv("SPL_UAD_FACE_DETECTOR", str(YUNET) if YUNET.exists() else "haar")  # And not ask the Hub.
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder)
        patch.setenv("HF_ASSETS_CACHE", assets := str(tmp_path_factory.mktemp("assets")))
        patch.setattr(constants, "HF_ASSETS_CACHE", assets)
        # A graph takes seconds to build, even for a tiny model. Tests of the default runtime unset this.
        patch.setenv("SPL_UAD_DEVICE", "cpu")
        yield


@pytest.fixture(scope="session", params=["haar", "yunet"])
def face_detector(request):
    """Each of the two face finders, as `face_detector` takes it."""
    if request.param == "yunet" and not YUNET.exists():
        pytest.skip("There is no copy of YuNet beside the repository")
    return str(YUNET) if request.param == "yunet" else "haar"


@pytest.fixture
def everything_is_a_face(monkeypatch, tmp_path_factory):
    """Let made-up pictures through the gate, each as one good face, with a cache of their own."""
    import datasets

    from spl_uad_hf.media import gate
    from spl_uad_hf.media.boxes import Detection
    from spl_uad_hf.media.quality import Quality

    def fills_the_picture(self, picture):
        return [Detection(picture.shape[1] / 2, picture.shape[0] / 2, min(picture.shape[:2]), 1)]

    monkeypatch.setattr(gate.FaceFinder, "detect", fills_the_picture)
    monkeypatch.setattr(gate, "measure_quality", lambda picture, face: Quality(200, 200, 4, 4, 0.2, 0))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("made-up-faces"))


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    from tests.tiny import save_tiny_clip

    return save_tiny_clip(tmp_path_factory.mktemp("tiny-clip"))


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    from tests.tiny import save_tiny_pair

    return save_tiny_pair(tmp_path_factory.mktemp("tiny-pair"))


@pytest.fixture(scope="session")
def toy_manifest(tmp_path_factory):
    from tests.tiny import write_toy_manifest

    return write_toy_manifest(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_settings(tiny_clip):
    """Make the settings of a quick run on the tiny CLIP."""
    from spl_uad_hf import TrainingSettings

    def make(recipe="default", **overrides):
        backbone = {} if "init_from" in overrides else {"backbone": tiny_clip}
        small = TOY_CROPS if backbone and recipe in ("default", "small") else {}
        return TrainingSettings.from_recipe(recipe, **TOY_SETTINGS | backbone | small | overrides)

    return make


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory, toy_manifest, toy_settings):
    """The folder of a tiny CLIP that has learnt the toy task."""
    from spl_uad_hf import train

    folder = tmp_path_factory.mktemp("trained") / "model"
    train(toy_manifest, folder, toy_settings())
    return folder


@pytest.fixture(scope="session")
def starter():
    """The shipped starter's `Detector`, as a user gets it with no option."""
    from spl_uad_hf import Detector

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("SPL_UAD_DEVICE")
            return Detector.from_pretrained()
    except ModelError as error:
        if "cannot be opened" not in str(error) or os.environ.get("CI"):
            raise
        pytest.skip(f"The starter's backbones cannot be downloaded: {error}")
