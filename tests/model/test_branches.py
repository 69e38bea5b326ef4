import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from peft.tuners import lora

from spl_uad_hf import SPLUADModel, export_model
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.model.backbones.base import ImageTower
from tests.model.views import OWN_VIEWS, pixels_for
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


@pytest.fixture
def own(backbone):
    return shake(SPLUADModel.from_backbone(backbone, **OWN_VIEWS)).eval()


def watch(model, part="mlp"):
    """Return a list that gains (block, faces, patches) whenever the backbone's own module is called on pictures."""
    tower, calls = ImageTower.of(model.encoder.vision_model), []
    for place, block in enumerate(tower.blocks):
        getattr(block, part).register_forward_hook(
            lambda _, inputs, __, place=place: calls.append(
                (place, len(inputs[0]), inputs[0].shape[1] - tower.has_class_token)
            )
        )
    return calls


def test_each_crop_passes_through_its_own_branch_alone(own):
    assert (own.crop.widths, own.crop.sizes, own.crop.input_shape) == ((2.5, 1.3), (16, 24), (3, 24, 40))
    calls = watch(own, "query")
    own(pixels_for(own, 5))
    assert [(place, patches) for place, _, patches in calls][:4] == [(0, 4), (1, 4), (0, 9), (1, 9)]
    assert len(calls) == 5
    branch = own.branch("digital")
    assert [type(block.value) for block in (*branch.blocks, *branch.last_blocks)] == [lora.Linear] * 3


def test_training_runs_a_face_only_through_the_branches_that_learn_from_it(own):
    pixels, (labels, families) = pixels_for(own, 4), torch.tensor([[0, 1, 1, 1], [-1, 0, 0, 1]])
    own.config.image_consistency_weight = 0
    whole, calls = own(pixels, labels, families).loss, watch(own)
    torch.testing.assert_close(own(pixels, labels, families, loss_only=True).loss, whole)
    assert [faces for _, faces, _ in calls] == [3, 3, 2, 2, 2]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.3)])
def test_an_export_merges_each_branchs_lora(own, tmp_path, precision, tolerance):
    own.fusion = Fusion(threshold_source="made up")
    own.save_pretrained(tmp_path / "model")
    assert SPLUADModel.from_pretrained(tmp_path / "model").crop == own.crop
    export_model(tmp_path / "export", model=tmp_path / "model", precision=precision)
    path, pixels = tmp_path / "export/model.onnx", pixels_for(own, 3)
    [logits] = onnxruntime.InferenceSession(path).run(["branch_logits"], {"pixel_values": pixels.numpy()})
    np.testing.assert_allclose(logits, own(pixels).branch_logits.detach(), atol=tolerance)
    assert not [each.name for each in onnx.load(path).graph.initializer if sorted(each.dims) == [3, 32]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"physical": {"depth": 2}}, "physical sets 'depth'. A branch may set crop_width"),
        ({"digital": {"image_size": "big"}}, "digital sets image_size to 'big'"),
        ({"digital": {"image_size": 4}}, "multiple of 8"),
        ({"digital": {"crop_width": 0.5}}, "1 or more"),
        ({"digital": {"num_blocks": 4}}, "has 3 blocks"),
        ({"digital": {"lora_rank": 2}, "shared_branch": True}, "With shared_branch"),
    ],
)
def test_a_branchs_impossible_settings_are_refused(tiny_clip, settings, message):
    with pytest.raises(SettingsError, match=message):
        SPLUADModel.from_backbone(tiny_clip, **settings)
