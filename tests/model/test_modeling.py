import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from spl_uad_hf import SPLUADConfig, SPLUADModel, generate_context
from spl_uad_hf.errors import DataError, ModelError, SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.model.backbones import load_backbone, load_tokenizer
from spl_uad_hf.model.descriptions import load_descriptions
from tests.tiny import random_pixels, shake

NO_CONSISTENCY = {"text_consistency_weight": 0, "image_consistency_weight": 0}


def train_step(model, labels, families):
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], 0.01)
    families = None if families is None else torch.tensor(families)
    model.train()(random_pixels(len(labels)), labels=torch.tensor(labels), families=families).loss.backward()
    optimizer.step()


def moved(model, action):
    before = copy.deepcopy(model.state_dict())
    action()
    return {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])}


@pytest.mark.parametrize(("number", "family"), [(0, "physical"), (1, "digital")])
def test_an_attack_moves_its_own_branch_alone(model, number, family):
    names = moved(model, lambda: train_step(model, [1, 1], [number, number]))
    assert names == {name for name, _ in model.named_parameters() if f".{family}." in name}


@pytest.mark.parametrize(("labels", "families"), [([0], [-1]), ([1], [-1]), ([1], None)])
def test_live_faces_and_unknown_attacks_reach_every_trainable_parameter(model, labels, families):
    names = moved(model, lambda: train_step(model, labels, families))
    assert names == {name for name, _ in model.named_parameters() if "spl_branches" in name}
    assert all(parameter.grad.abs().max() > 0 for parameter in model.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("part", ["", "adapter"])
def test_no_backbone_weight_changes_after_a_reload(model, tmp_path, part):
    model.save_pretrained(tmp_path)
    assert not any(parameter.requires_grad for parameter in SPLUADModel.from_pretrained(tmp_path / part).parameters())
    loaded = SPLUADModel.from_pretrained(tmp_path / part, is_trainable=True)
    names = moved(loaded, lambda: train_step(loaded, [0, 1, 1], [-1, 0, 1]))
    assert names == {name for name, _ in loaded.named_parameters() if "spl_branches" in name}


def test_the_loss_is_each_branchs_cross_entropy_on_its_raw_log_odds(tiny_clip):
    model = shake(SPLUADModel.from_backbone(tiny_clip, **NO_CONSISTENCY)).eval()
    model.fusion = Fusion(scales=(3, 0.5), biases=(1, -2), offset=4)
    output = model(random_pixels(4), labels=torch.tensor([0, 1, 1, 1]), families=torch.tensor([0, 0, 1, -1]))
    z, softplus = output.branch_logits, functional.softplus
    expected = softplus(z[0]).sum() + softplus(-z[1, 0]) + softplus(-z[2, 1]) + softplus(-z[3].logsumexp(0))
    torch.testing.assert_close(output.loss, expected / 4)


def test_consistency_is_the_l1_distance_from_the_frozen_features(tiny_clip):
    pixels, targets = random_pixels(2), {"labels": torch.tensor([1, 1]), "families": torch.tensor([1, 1])}
    model = shake(SPLUADModel.from_backbone(tiny_clip, **NO_CONSISTENCY)).eval()
    plain_loss = model(pixels, **targets).loss
    frozen = load_backbone(str(tiny_clip)).get_image_features(pixels).pooler_output
    prompted = model.encoder.get_image_features(pixels, spl_branch="digital").pooler_output
    distance = functional.l1_loss(functional.normalize(prompted, dim=-1), functional.normalize(frozen, dim=-1))

    model.settings.image_consistency_weight = 25
    with_image = model(pixels, **targets).loss
    torch.testing.assert_close(with_image, plain_loss + 25 * distance)
    model.settings.text_consistency_weight = 20
    assert model(pixels, **targets).loss > with_image + 0.1


@pytest.mark.parametrize("branches", [("physical", "digital"), ("digital",)])
def test_logits_are_the_fusion_of_the_branches_that_are_on(model, branches):
    model.fusion = Fusion(scales=(2, 0.5), biases=(1, -1), offset=0.3, branches=branches)
    with torch.no_grad():
        output = model(random_pixels(3))
    assert output.logits[:, 0].tolist() == [0, 0, 0]
    np.testing.assert_allclose(
        output.logits.softmax(-1)[:, 1], model.fusion.attack_scores(output.branch_logits), atol=1e-6
    )


def test_forward_never_switches_a_branch_on(model):
    model.fusion = Fusion(branches=("physical",), threshold_source="made up")
    before = model.fusion
    model.train()(random_pixels(2), labels=torch.tensor([0, 1]))
    with pytest.raises(DataError, match="digital branch is switched off"):
        train_step(model, [0, 1], [-1, 1])
    assert model.fusion == before
    assert not any(".digital." in name for name in moved(model, lambda: train_step(model, [0, 1], None)))


@torch.no_grad()
def test_a_score_does_not_depend_on_the_batch(model):
    pixels = random_pixels(8)
    torch.testing.assert_close(model(pixels[3:4]).logits, model(pixels).logits[3:4], atol=1e-4, rtol=0)


@torch.no_grad()
def test_constants_are_kept_until_any_weight_changes(model):
    pixels = random_pixels(2)
    first, state = model(pixels).branch_logits, copy.deepcopy(model.state_dict())
    assert model.branches()["physical"] is model.branches()["physical"]
    for tower in (model.encoder.text_model, model.encoder.vision_model):
        before = model(pixels).branch_logits
        tower.branch("physical").context.weight.data.neg_()
        assert not torch.allclose(model(pixels).branch_logits, before, atol=1e-5)
    model.load_state_dict(state)
    torch.testing.assert_close(model(pixels).branch_logits, first)


def test_training_samples_descriptions_and_runs_no_dropout(model):
    pixels = random_pixels(2)

    def logits(seed):
        torch.manual_seed(seed)
        return model.train()(pixels).branch_logits

    assert torch.equal(logits(0), logits(0))
    assert not torch.equal(logits(0), logits(1))
    assert not model.encoder.text_model.base_layer.training


def test_a_shared_branch_has_one_set_of_parameters(tiny_clip):
    model = SPLUADModel.from_backbone(tiny_clip, shared_branch=True)
    assert list(map(id, model.branch_parameters("physical"))) == list(map(id, model.branch_parameters("digital")))


def test_a_model_built_from_a_config_asks_for_its_descriptions(tiny_clip):
    model = SPLUADModel(SPLUADConfig(encoder_config=load_backbone(str(tiny_clip)).config, readout_blocks=[2]))
    with pytest.raises(ModelError, match="generate_context"):
        model(random_pixels(1))
    generate_context(model.encoder, load_tokenizer(str(tiny_clip)))
    assert model(random_pixels(3)).logits.shape == (3, 2)


def test_the_default_config_is_clip_vit_b16():
    vision = SPLUADConfig().encoder_config.vision_config
    assert (vision.patch_size, vision.hidden_size, vision.num_hidden_layers) == (16, 768, 12)


@pytest.mark.parametrize(("labels", "families"), [([2], [0]), ([1], [2]), ([1, 1], [0, 0]), ([[1]], [[0]])])
def test_labels_outside_the_contract_are_refused(model, labels, families):
    with pytest.raises(DataError, match=r"labels|families"):
        model(random_pixels(1), labels=torch.tensor(labels), families=torch.tensor(families))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"first_prompted_block": 4}, "has 3 blocks"),
        ({"readout_blocks": [0]}, "from 1 to 3"),
        ({"num_context_tokens": 8}, "only 7 classes"),
        ({"num_text_prompts": -1}, "0 or more"),
        ({"num_text_prompts": 60}, "Shorten it"),
    ],
)
def test_impossible_settings_are_refused(tiny_clip, settings, message):
    with pytest.raises(SettingsError, match=message):
        SPLUADModel.from_backbone(tiny_clip, **settings)


def test_fractions_are_shares_of_the_depth(tiny_clip):
    architecture = SPLUADModel.from_backbone(
        tiny_clip, first_prompted_block=0.92, readout_blocks=[0.1, 0.5, 0.7]
    ).architecture
    assert (architecture.first_prompted_block, architecture.readout_blocks) == (2, [1, 2])


@pytest.mark.parametrize(("value", "blocks"), [(1.0, 3), (1, 1), (2.0, 2)])
def test_the_share_one_is_every_block(tiny_clip, value, blocks):
    assert SPLUADModel.from_backbone(tiny_clip, num_blocks=value).architecture.num_blocks == blocks


OWN_DESCRIPTIONS = """
live: {sentences: [a person]}
physical: {sentences: [an object], groups: {flat: {sentences: [flat], types: {poster: [a café's poster]}}}}
digital: {sentences: [a file], groups: {made: {sentences: [made up], types: {morph: [two faces]}}}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_type_is_described_at_three_granularities(tmp_path, encoding):
    (tmp_path / "own.yaml").write_text(OWN_DESCRIPTIONS, encoding=encoding, newline="\r\n")
    expected = {"live": ["a person"], "poster": ["an object", "flat", "a café's poster"]}
    assert load_descriptions(tmp_path / "own.yaml")["physical"] == expected


@pytest.mark.parametrize(
    "damage", [("digital:", "other:"), ("[a person]", "a person"), ("poster:", "live:"), ("}}}}", "")]
)
def test_broken_descriptions_are_refused(tmp_path, damage):
    (tmp_path / "own.yaml").write_text(OWN_DESCRIPTIONS.replace(*damage), encoding="utf-8")
    with pytest.raises(SettingsError, match=r"own\.yaml"):
        load_descriptions(tmp_path / "own.yaml")
