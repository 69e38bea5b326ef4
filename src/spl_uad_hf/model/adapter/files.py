"""The adapter's files, in peft's format, for a dual encoder that holds it without a `PeftModel`."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from peft import set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.folder import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, read_config, read_record
from spl_uad_hf.model.adapter.tuner import BRANCHES, PEFT_PREFIX, state_digest
from spl_uad_hf.model.backbones.base import Backbone
from spl_uad_hf.model.configuration import SPLAdapterConfig

TOWERS = ("vision_model", "text_model")


def adapter_state(encoder: PreTrainedModel) -> dict[str, Tensor]:
    """Return a copy of the active adapter's tensors, under the names that peft saves them by."""
    return {
        f"{PEFT_PREFIX}{name}.{BRANCHES}.{key}": _stored(tensor).clone()
        for name, tower in zip(TOWERS, prompted_towers(encoder), strict=True)
        for key, tensor in tower.spl_branches[tower.active_name].state_dict().items()
    }


def set_adapter_state(encoder: PreTrainedModel, state: dict[str, Tensor]) -> None:
    set_peft_model_state_dict(encoder, state, encoder.vision_model.active_name)


def adapter_digest(encoder: PreTrainedModel) -> str:
    return state_digest(adapter_state(encoder))


def save_adapter(encoder: PreTrainedModel, folder: Path) -> None:
    config = deepcopy(encoder.peft_config[encoder.vision_model.active_name])
    # peft's own fields can name one Hub model, but not a pair, and must not hold a local path.
    is_single = config.backbone_name is not None and "+" not in config.backbone_name
    config.base_model_name_or_path, config.revision = config.backbone_name.split("@") if is_single else (None, None)
    config.inference_mode = True
    config.save_pretrained(str(folder))
    save_file(adapter_state(encoder), folder / ADAPTER_WEIGHTS_FILE, metadata={"format": "pt"})


def read_adapter_config(folder: Path) -> SPLAdapterConfig:
    config = SPLAdapterConfig.from_peft_type(**read_config(folder, ADAPTER_CONFIG_FILE))
    config.tie_threshold((read_record(folder) or {}).get("weights_digest"))
    return config


def load_adapter_weights(encoder: PreTrainedModel, folder: Path) -> None:
    set_adapter_state(encoder, load_file(folder / ADAPTER_WEIGHTS_FILE))


def add_adapter(encoder: PreTrainedModel, folder: Path, name: str, is_trainable: bool) -> None:
    if name in encoder.peft_config:
        raise ModelError(f"An adapter named {name!r} is loaded already. Choose another name.")
    config = read_adapter_config(folder)
    config.inference_mode = not is_trainable
    for tower in prompted_towers(encoder):
        tower.add_adapter(name, config, Backbone.of(encoder))
        tower.set_requires_grad(name, False)
    encoder.peft_config[name] = config
    try:
        set_peft_model_state_dict(encoder, load_file(folder / ADAPTER_WEIGHTS_FILE), name)
    except BaseException:
        del encoder.peft_config[name]
        for tower in prompted_towers(encoder):
            tower.delete_adapter(name)
        raise


def activate(encoder: PreTrainedModel, name: str) -> None:
    if name not in encoder.peft_config:
        raise ModelError(f"No adapter is named {name!r}. The loaded ones are {list(encoder.peft_config)}.")
    for tower in prompted_towers(encoder):
        tower.set_adapter(name, inference_mode=encoder.peft_config[name].inference_mode)


def set_enabled(encoder: PreTrainedModel, enabled: bool) -> None:
    for tower in prompted_towers(encoder):
        # Not `enable_adapters`, which also makes the adapter trainable.
        tower._disable_adapters = not enabled


def without_adapters(encoder: PreTrainedModel) -> PreTrainedModel:
    for name, tower in zip(TOWERS, prompted_towers(encoder), strict=True):
        setattr(encoder, name, tower.base_layer)
    del encoder.peft_config
    return encoder


def checkpoint_state(model: nn.Module, state: dict[str, Tensor] | None) -> dict[str, Tensor]:
    """Return the tensors of a whole checkpoint: float32, with the active adapter alone, named "default"."""
    active = f"{BRANCHES}.{model.get_submodule('encoder.vision_model').active_name}."
    return {
        key.replace(active, f"{BRANCHES}.default."): _stored(tensor)
        for key, tensor in (state or model.state_dict()).items()
        if BRANCHES not in key or active in key
    }


def store_float32_config(path: Path) -> None:
    """Make a saved config state float32, whatever the model ran in, and drop the paths that its towers came from."""

    def cleaned(config: dict) -> dict:
        return {key: "float32" if key == "dtype" else value for key, value in config.items() if key != "_name_or_path"}

    path.write_text(json.dumps(json.loads(path.read_bytes(), object_hook=cleaned), indent=2) + "\n", encoding="utf-8")


def prompted_towers(encoder: PreTrainedModel) -> list[Any]:
    return [getattr(encoder, name) for name in TOWERS]


def _stored(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype).contiguous()
