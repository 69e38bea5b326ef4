import numpy as np
import pytest
import torch
from torch.nn import functional

from spl_uad_hf import SPLUADModel, TrainingSettings
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.model.conditioning import mix_styles
from spl_uad_hf.model.freezing import FrozenModel
from tests.tiny import random_pixels, shake

LIVE, FAKE = ["a real face", "someone alive"], {"physical": "a mask", "digital": "a swap, blended"}
DESCRIPTIONS = {
    family: {"live": LIVE, "one": ["the first", sentence], "two": [sentence, "the second"]}
    for family, sentence in FAKE.items()
}


def baseline(backbone, recipe, **changes):
    settings = values_of(TrainingSettings.from_recipe(recipe), Architecture) | {"descriptions": DESCRIPTIONS}
    return shake(SPLUADModel.from_backbone(backbone, **settings | changes)).eval()


@pytest.mark.parametrize("first", [0, 1])
@torch.no_grad()
def test_cocoop_is_coop_with_each_pictures_shift_added_to_its_prompts(backbone, first):
    named = {family: {"live": LIVE[:1], "any": [sentence]} for family, sentence in FAKE.items()}
    model, pixels = baseline(backbone, "cocoop", first_prompted_text_block=first), random_pixels(3)
    coop = baseline(backbone, "coop", num_text_prompts=4, first_prompted_text_block=first, descriptions=named)
    text, plain = (each.encoder.text_model.branch("physical") for each in (model, coop))
    coop.encoder.vision_model.load_state_dict(model.encoder.vision_model.state_dict())
    for name in ("projection", "logit_scale"):
        setattr(plain, name, getattr(text, name))
    plain.class_embeddings[:] = text.class_embeddings.mean(0)

    shifts = text.conditioning(functional.normalize(model.get_image_features(pixels).pooler_output, dim=-1))
    assert not torch.allclose(shifts[0], shifts[1])
    for picture, shift, logits in zip(pixels, shifts, model(pixels).branch_logits, strict=True):
        plain.prompts.copy_(text.prompts + shift)
        torch.testing.assert_close(logits, coop(picture[None]).branch_logits[0], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_cfpl_weighs_the_image_feature_by_the_texts_of_its_content_and_style(tiny_siglip):
    model, pixels = baseline(str(tiny_siglip), "cfpl"), random_pixels(3)
    network, tower = model.encoder.text_model.branch("physical").conditioning, model.encoder.text_model.base_layer
    image = model.get_image_features(pixels, output_hidden_states=True)
    layers = [functional.layer_norm(each, each.shape[-1:]) for each in image.hidden_states[1:]]
    style = torch.stack([torch.cat([each.mean(1), each.std(1, correction=0)], dim=-1) for each in layers]).mean(0)
    content = functional.instance_norm(layers[-1].mT, eps=1e-6).mT

    texts = [
        tower.head(tower.final_layer_norm(tower.encoder(inputs_embeds=prompt).last_hidden_state[:, -1]))
        for prompt in (network.content(content), network.style(style[:, None]))
    ]
    gate = network.gate(torch.cat([functional.layer_norm(each, each.shape[-1:]) for each in texts], dim=-1)).sigmoid()
    readout = model.encoder.vision_model.branch("physical").readout
    expected = readout.origin + readout.pooled(2 * gate * image.pooler_output)
    torch.testing.assert_close(model(pixels).branch_logits, expected.expand(-1, 2), atol=1e-4, rtol=1e-4)


def test_cfpl_adds_the_loss_of_matching_each_content_prompt_with_its_own_text(tiny_clip):
    model, pixels = baseline(tiny_clip, "cfpl"), random_pixels(2)
    branch = model.branch("physical")
    output = branch(branch.trunk(pixels))
    matching = functional.softplus(output.match_logits * torch.tensor([[-1, 1], [1, -1]])).mean()
    verdicts = functional.softplus(output.log_odds * torch.tensor([1, -1])).mean()
    loss = model(pixels, torch.tensor([0, 1]), torch.tensor([-1, 0]), branches={"physical": branch}).loss
    torch.testing.assert_close(loss, verdicts + matching)


def test_styles_are_mixed_in_about_half_of_the_batches_and_stay_between_their_sources():
    torch.manual_seed(0)
    mixed = torch.stack([mix_styles(torch.eye(16)) for _ in range(100)])
    assert 35 < sum(torch.equal(each, torch.eye(16)) for each in mixed) < 65
    assert mixed.min() >= 0
    torch.testing.assert_close(mixed.sum(-1), torch.ones(100, 16))


@pytest.mark.parametrize("recipe", ["cocoop", "cfpl"])
def test_every_parameter_learns_in_mixed_precision(backbone, recipe):
    model = baseline(backbone, recipe).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(random_pixels(3), torch.tensor([0, 1, 1]), torch.tensor([-1, 0, 1]), loss_only=True).loss
    gradients = torch.autograd.grad(loss, model.branch_parameters("physical"))
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert np.mean([bool(gradient.any()) for gradient in gradients]) > 0.9


@pytest.mark.parametrize("recipe", ["cocoop", "cfpl"])
@torch.no_grad()
def test_a_face_scores_the_same_alone_saved_and_frozen(backbone, recipe, tmp_path):
    model, pixels = baseline(backbone, recipe), random_pixels(3)
    expected, frozen = model(pixels).branch_logits, FrozenModel(model)
    torch.testing.assert_close(model(pixels[1:2]).branch_logits, expected[1:2], atol=1e-4, rtol=1e-4)
    model.save_pretrained(tmp_path / "model")
    shake(model, seed=1)
    for other in (frozen, SPLUADModel.from_pretrained(tmp_path / "model")):
        torch.testing.assert_close(other(pixels).branch_logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recipe", ["cocoop", "cfpl"])
def test_they_need_prompts(tiny_clip, recipe):
    with pytest.raises(SettingsError, match="num_text_prompts"):
        baseline(tiny_clip, recipe, num_text_prompts=0)
