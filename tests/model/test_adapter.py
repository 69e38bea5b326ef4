"""The adapter leans on peft's internals. These tests are the contract with them."""

import pytest
import torch
from peft import PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from spl_uad_hf import SPLAdapterConfig, SPLUADModel, generate_context
from spl_uad_hf.errors import ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.model.backbones import load_backbone, load_tokenizer
from tests.tiny import random_pixels, shake

PIXELS = random_pixels(2)


def new_peft_model(backbone, seed=0, **settings):
    peft_model = get_peft_model(load_backbone(backbone), SPLAdapterConfig(**settings))
    generate_context(peft_model.get_base_model(), load_tokenizer(backbone))
    return shake(peft_model, seed).eval()


@torch.no_grad()
def logits(model):
    return (SPLUADModel.from_peft(model) if isinstance(model, PeftModel) else model)(PIXELS).logits


@torch.no_grad()
def features(encoder, backbone):
    text = load_tokenizer(backbone)(["a face", "a printed face"], padding=True, return_tensors="pt")
    return encoder.get_image_features(PIXELS).pooler_output, encoder.get_text_features(**text).pooler_output


def test_only_the_adapter_is_trainable(backbone):
    named = dict(new_peft_model(backbone).named_parameters())
    assert {name for name, parameter in named.items() if parameter.requires_grad} == {
        name for name in named if "spl_" in name
    }


@pytest.mark.parametrize("options", [{}, {"adapter_name": "other"}, {"low_cpu_mem_usage": True}])
def test_saving_and_loading_through_peft(backbone, tmp_path, options):
    peft_model = new_peft_model(backbone, lora_rank=2, readout_blocks=[1])
    peft_model.save_pretrained(tmp_path)
    assert all(
        "spl_branches" in name and "default" not in name for name in load_file(tmp_path / "adapter_model.safetensors")
    )
    loaded = PeftModel.from_pretrained(load_backbone(backbone), tmp_path, **options)
    torch.testing.assert_close(logits(loaded), logits(peft_model))
    torch.testing.assert_close(logits(SPLUADModel.from_pretrained(tmp_path, backbone=backbone)), logits(peft_model))


def test_peft_opens_a_model_folders_adapter(model, backbone, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = PeftModel.from_pretrained(load_backbone(backbone), tmp_path, subfolder="adapter")
    torch.testing.assert_close(logits(loaded), logits(model))


def test_the_disabled_adapter_leaves_the_plain_backbone(backbone):
    peft_model, plain = (
        new_peft_model(backbone, lora_rank=2, tune_layer_norms=True),
        features(load_backbone(backbone).requires_grad_(False), backbone),
    )
    with peft_model.disable_adapter():
        torch.testing.assert_close(features(peft_model, backbone), plain, atol=0, rtol=0)
        with pytest.raises(ModelError, match="active adapter"):
            logits(peft_model)
    for prompted, frozen in zip(features(peft_model, backbone), plain, strict=True):
        assert not torch.allclose(prompted, frozen, atol=1e-3)
    torch.testing.assert_close(features(peft_model.unload(), backbone), plain, atol=0, rtol=0)


def test_the_model_disables_and_enables_its_adapter(model, backbone):
    before = logits(model)
    model.disable_adapters()
    torch.testing.assert_close(features(model.encoder, backbone), features(load_backbone(backbone), backbone))
    model.enable_adapters()
    torch.testing.assert_close(logits(model), before)


@pytest.mark.parametrize("through_peft", [True, False])
def test_two_named_adapters_each_keep_their_scores_and_threshold(backbone, tmp_path, through_peft):
    first = new_peft_model(backbone)
    second = new_peft_model(backbone, seed=1, first_prompted_block=2, fusion=Fusion(offset=3).to_dict())
    second.save_pretrained(tmp_path / "second")
    expected = {"default": logits(first), "second": logits(second)}

    model = SPLUADModel.from_peft(first)
    holder = first if through_peft else model
    holder.load_adapter(tmp_path / "second", "second")
    for name in ("second", "default", "second"):
        holder.set_adapter(name)
        torch.testing.assert_close(logits(model), expected[name])
    model.save_pretrained(tmp_path / "whole")
    torch.testing.assert_close(
        logits(SPLUADModel.from_pretrained(tmp_path / "whole")), expected["second"], atol=1e-4, rtol=0
    )


def test_peft_refuses_an_adapter_that_lacks_a_tensor(tiny_clip, tmp_path):
    new_peft_model(str(tiny_clip)).save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "adapter_model.safetensors")
    del tensors["base_model.model.text_model.spl_branches.digital.prompts"]
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    with pytest.raises(ModelError, match=r"digital\.prompts"):
        PeftModel.from_pretrained(load_backbone(str(tiny_clip)), tmp_path)
