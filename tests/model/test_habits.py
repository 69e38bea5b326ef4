"""What users of transformers, peft and torch expect of a model."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModel, Trainer, TrainingArguments

from spl_uad_hf import SPLUADModel
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.inference.torch_runtime import TorchRuntime
from spl_uad_hf.model.backbones import load_backbone
from spl_uad_hf.model.freezing import Arithmetic
from tests.model.conftest import EVERYTHING
from tests.tiny import random_pixels, shake

PIXELS, LABELS = random_pixels(2), torch.tensor([0, 1])


@pytest.fixture(scope="module")
def folder(tiny_clip, tmp_path_factory):
    model, folder = shake(SPLUADModel.from_backbone(tiny_clip, **EVERYTHING)), tmp_path_factory.mktemp("model")
    model.fusion = Fusion(threshold_source="made up")
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def opened(folder):
    return SPLUADModel.from_pretrained(folder, is_trainable=True)


@pytest.mark.parametrize("part", ["", "adapter"])
def test_the_options_of_from_pretrained_count(folder, part):
    options = {"torch_dtype": "bfloat16", "device_map": {"": "cpu"}, "loss": "squared", "output_hidden_states": True}
    model = SPLUADModel.from_pretrained(folder / part, **options)
    assert (model.dtype, model.settings.loss, len(model(PIXELS).hidden_states)) == (torch.bfloat16, "squared", 4)
    assert model.fusion.threshold_source
    assert len(SPLUADModel.from_pretrained(folder / part, output_attentions=True)(PIXELS).attentions) == 3
    for wrong, message in [
        ({"device_map": "cuda:99"}, "cannot be used"),
        ({"device_map": {"encoder.vision_model": "cpu", "encoder.text_model": "disk"}}, "one device"),
        ({"readout_blocks": [1, 3]}, "shapes the weights"),
    ]:
        with pytest.raises(SettingsError, match=message):
            SPLUADModel.from_pretrained(folder / part, **wrong)
    with pytest.raises((SettingsError, TypeError), match="lose"):
        SPLUADModel.from_pretrained(folder / part, lose="squared")


def test_overrides_count_through_the_auto_classes(folder):
    assert AutoModel.from_pretrained(folder, loss="squared").settings.loss == "squared"
    with pytest.raises(SettingsError, match="shapes the weights"):
        AutoModel.from_pretrained(folder, num_blocks=2)


def test_edits_to_the_config_count_and_are_saved(opened, tmp_path):
    before = opened(PIXELS, LABELS)
    opened.config.image_consistency_weight = 0
    opened.config.fusion["offset"] = 2
    after = opened(PIXELS, LABELS)
    assert after.loss < before.loss
    torch.testing.assert_close(after.logits[:, 1], before.logits[:, 1] - 2)
    opened.save_pretrained(tmp_path)
    for part in ("", "adapter"):
        again = SPLUADModel.from_pretrained(tmp_path / part)
        assert (again.config.image_consistency_weight, again.fusion.offset) == (0, 2)
    with pytest.raises(SettingsError, match="lora_rank shapes the weights"):
        opened.config.lora_rank = 4


def test_the_config_is_the_active_adapters_whoever_switches_it(folder, tiny_clip):
    adapted = PeftModel.from_pretrained(load_backbone(str(tiny_clip)), folder / "adapter")
    config = SPLUADModel.from_peft(adapted).config
    adapted.load_adapter(folder / "adapter", "other")
    adapted.set_adapter("other")
    config.license = "mit"
    assert {name: own.license for name, own in adapted.peft_config.items()} == {"default": None, "other": "mit"}


def test_hidden_states_and_attentions_are_transformers_own_where_nothing_is_added(backbone):
    model = SPLUADModel.from_backbone(backbone, context="none", num_image_prompts=0).eval()
    wanted = {"output_hidden_states": True, "output_attentions": True}
    ours, theirs = model(PIXELS, **wanted), load_backbone(backbone, "eager").vision_model(PIXELS, **wanted)
    torch.testing.assert_close(ours.hidden_states[:-1], theirs.hidden_states[:-1], atol=1e-5, rtol=0)
    torch.testing.assert_close(ours.attentions, theirs.attentions, atol=1e-5, rtol=0)


def test_a_branchs_hidden_states_lead_to_its_logits_and_its_image_features(model):
    output = model(PIXELS, output_hidden_states=True, output_attentions=True, spl_branch="digital")
    torch.testing.assert_close(output.logits, model(PIXELS).logits)
    tokens = output.hidden_states[0].shape[1]
    assert [each.shape[-1] - tokens for each in output.attentions] == [0, 10, 10]
    assert torch.autograd.grad(output.branch_logits[:, 1].sum(), output.hidden_states[2])[0].any()
    features = model.get_image_features(PIXELS, spl_branch="digital")
    torch.testing.assert_close(features.last_hidden_state, output.hidden_states[-1])
    assert not torch.allclose(features.pooler_output, model.get_image_features(PIXELS).pooler_output)


def test_activation_checkpointing_keeps_less_and_gives_the_same_gradients(opened):
    def step():
        torch.manual_seed(0)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
            loss = opened.train()(PIXELS, LABELS).loss
        return len(kept), torch.autograd.grad(loss, [each for each in opened.parameters() if each.requires_grad])

    count, gradients = step()
    opened.activation_checkpointing_enable()
    fewer, again = step()
    assert fewer < count
    torch.testing.assert_close(again, gradients)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pefts_functions_work_or_say_what_to_do(opened, folder):
    state = copy.deepcopy(get_peft_model_state_dict(opened))
    assert opened.active_adapters() == ["default"]
    assert state.keys() == opened.get_adapter_state_dict().keys()
    assert shake(opened).fusion.threshold_source is None
    set_peft_model_state_dict(opened, state)
    for add in (get_peft_model, SPLUADModel.add_adapter):
        with pytest.raises(ModelError, match="lora_rank"):
            add(opened, LoraConfig(target_modules=["q_proj"]))
    assert opened.fusion == SPLUADModel.from_pretrained(folder).fusion


def test_half_leaves_the_adapter_and_its_threshold(opened):
    exact = opened(PIXELS).logits
    assert opened.bfloat16().fusion.threshold_source
    torch.testing.assert_close(opened(PIXELS).logits, exact, atol=0.3, rtol=0)


def test_trainers_metrics_get_plain_logits(opened, tmp_path):
    rows = [{"pixel_values": pixels, "labels": label} for pixels, label in zip(PIXELS, LABELS, strict=True)]
    trainer = Trainer(opened, TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True))
    np.testing.assert_allclose(trainer.predict(rows).predictions, opened(PIXELS).logits.detach(), atol=1e-5)


def replica_of(module):
    """What `nn.DataParallel` makes for each GPU: copies of the modules, whose parameters are plain tensors."""
    replica = module._replicate_for_data_parallel()
    replica._modules = {name: None if child is None else replica_of(child) for name, child in module._modules.items()}
    for name, parameter in module._parameters.items():
        setattr(replica, name, None if parameter is None else parameter * 1)
    return replica


@pytest.mark.parametrize("is_training", [False, True])
def test_a_replica_of_data_parallel_gives_the_models_loss(opened, is_training):
    losses = []
    for each in (lambda: opened, lambda: replica_of(opened)):
        torch.manual_seed(0)
        with torch.set_grad_enabled(is_training):
            opened.train(is_training)
            losses.append(each()(PIXELS, LABELS).loss)
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_runtime_calls_forward_leaves_the_model_alone_and_pickles(model, dtype):
    expected, state, calls = model(PIXELS).branch_logits.detach(), copy.deepcopy(model.state_dict()), []
    runtime = TorchRuntime(model.train(), Arithmetic(dtype))
    logits = runtime.branch_logits(PIXELS.numpy())
    np.testing.assert_allclose(logits, expected, atol=0.3 if dtype else 2e-5)
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert model.training
    assert all(each.requires_grad for each in model.branch_parameters("physical"))

    shake(model).register_forward_hook(lambda *_: calls.append(None))
    for each in (runtime, pickle.loads(pickle.dumps(runtime))):
        np.testing.assert_allclose(each.branch_logits(PIXELS.numpy()), logits, atol=1e-5)
    TorchRuntime(model).branch_logits(PIXELS.numpy())
    assert len(calls) == 1


FORKING = """
import os, signal, sys, torch
from spl_uad_hf.inference.torch_runtime import TorchRuntime
torch.set_num_threads(2)
runtime, pixels = TorchRuntime.open(sys.argv[1], "cpu", "float32"), torch.zeros(2, 3, 32, 32).numpy()
torch.ones(2**20).exp()  # A tiny model may not start the threads.
runtime.branch_logits(pixels)
if not os.fork():
    signal.alarm(30)
    runtime.branch_logits(pixels)
    torch.ones(2**20).exp()
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork")
def test_a_forked_process_predicts_after_its_parent_did(folder):
    assert subprocess.run([sys.executable, "-c", FORKING, folder], timeout=300).returncode == 0
