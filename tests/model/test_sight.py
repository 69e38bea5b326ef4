import pytest
import torch

from spl_uad_hf import SPLUADModel
from spl_uad_hf.errors import DataError, SettingsError
from tests.tiny import IMAGE_SIZE, random_pairs, random_pixels, shake


@pytest.fixture
def model(backbone):
    return shake(SPLUADModel.from_backbone(backbone, close_up_width=1.3, num_blocks=2)).eval()


def test_the_physical_branch_sees_the_left_square_alone_and_the_digital_one_the_right(model):
    pixels = random_pairs(1).repeat(3, 1, 1, 1)
    pixels[1, ..., :IMAGE_SIZE] = pixels[2, ..., IMAGE_SIZE:] = 0
    logits = model(pixels).branch_logits
    assert ((logits[1:] - logits[0]).abs() > 1e-4).tolist() == [[True, False], [False, True]]


def test_each_branch_is_pulled_toward_the_frozen_feature_of_its_own_square(model):
    pixels = random_pairs(1).repeat(2, 1, 1, 1)
    pixels[1, ..., :IMAGE_SIZE] = 0
    digital = {"labels": torch.tensor([1]), "families": torch.tensor([1])}
    torch.testing.assert_close(model(pixels[:1], **digital).loss, model(pixels[1:], **digital).loss)


def test_a_single_square_is_refused(model):
    with pytest.raises(DataError, match="side by side, but pixel_values are 32 x 32"):
        model(random_pixels(1))


@pytest.mark.parametrize(("height", "width"), [(32, 64), (64, 64)])
def test_a_model_with_one_crop_refuses_any_other_size(backbone, height, width):
    with pytest.raises(DataError, match=f"one crop of 32 x 32, but pixel_values are {width} x {height}"):
        SPLUADModel.from_backbone(backbone)(torch.zeros(1, 3, height, width))


def test_the_close_up_and_the_depth_survive_saving(model, tmp_path):
    model.save_pretrained(tmp_path)
    opened = SPLUADModel.from_pretrained(tmp_path)
    assert opened.crop.input_shape == (3, IMAGE_SIZE, 2 * IMAGE_SIZE)
    torch.testing.assert_close(opened(random_pairs(2)).branch_logits, model(random_pairs(2)).branch_logits)


def test_a_place_past_the_blocks_in_use_is_refused(backbone):
    with pytest.raises(SettingsError, match=r"readout_blocks has 3.*2 blocks.*num_blocks"):
        SPLUADModel.from_backbone(backbone, num_blocks=2, readout_blocks=[3])
