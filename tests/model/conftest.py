import pytest

from spl_uad_hf import SPLUADModel
from tests.model.tiny_siglip import save_tiny_siglip
from tests.tiny import shake

EVERYTHING = {
    "first_prompted_block": 1,
    "readout_blocks": [1, 2],
    "face_windows": True,
    "patch_block": 2,
    "lora_rank": 2,
    "tune_layer_norms": True,
}


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return save_tiny_siglip(tmp_path_factory.mktemp("tiny-siglip"))


@pytest.fixture(params=["tiny_clip", "tiny_pair", "tiny_siglip"])
def backbone(request):
    return str(request.getfixturevalue(request.param))


@pytest.fixture
def model(backbone):
    """A model with every option on, as if it had been trained."""
    return shake(SPLUADModel.from_backbone(backbone, **EVERYTHING)).eval()
