"""The PEFT method: its wrappers around the two towers, and its files in peft's format.

Importing this module registers it.
"""

import hashlib
import json
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from peft import mapping, set_peft_model_state_dict
from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPooling

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.folder import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, read_config, read_record
from spl_uad_hf.labels import FAMILIES, PHYSICAL
from spl_uad_hf.model.backbones import refuse_mismatch
from spl_uad_hf.model.backbones.base import Backbone, ImageTower, TextTower
from spl_uad_hf.model.blocks import Trace
from spl_uad_hf.model.configuration import SPLAdapterConfig, SPLType, SPLUADConfig
from spl_uad_hf.model.prompts import ImageBranch, TextBranch, run_text_tower

BRANCHES = "spl_branches"
PEFT_PREFIX = "base_model.model."
SAME_TEXT_COSINE = 0.998  # Half precision stays above it.
TOWERS = ("vision_model", "text_model")


class _Float32Modules(nn.ModuleDict):
    """They stay as they are under `half()`: Adam's moments would underflow, and the threshold would be lost."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def keep_dtype(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keep_dtype, recurse)


class PromptedTower(nn.Module, BaseTunerLayer):
    """A frozen tower with any number of named adapters, each of which holds both branches.

    Called as the tower is, it runs the branch that the keyword `spl_branch` names. Were the branches two adapters,
    peft would freeze one to run the other.
    """

    adapter_layer_names = (BRANCHES,)
    active_adapters: list[str]

    def __init__(self, base_layer: PreTrainedModel) -> None:
        super().__init__()
        self.base_layer = base_layer.eval()
        self.spl_branches = _Float32Modules()
        self.settings: dict[str, SPLAdapterConfig] = {}
        self.merged_adapters: list[str] = []
        self._followers: list[SPLUADConfig] = []

    @property
    def config(self) -> Any:
        return self.base_layer.config

    @property
    def active_name(self) -> str:
        if self.disable_adapters or len(self.active_adapters) != 1:
            raise ModelError("A verdict needs exactly one active adapter. Enable one, and choose it with set_adapter.")
        return str(self.active_adapters[0])

    @property
    def active_settings(self) -> SPLAdapterConfig:
        return self.settings[self.active_name]

    def branch(self, family: str) -> Any:
        """Return the active adapter's parameters for a family."""
        branch = self.active_settings.branch_of(known_family(family))
        return self.spl_branches.get_submodule(f"{self.active_name}.{branch}")

    def add_adapter(self, name: str, settings: SPLAdapterConfig, backbone: Backbone) -> None:
        families = {settings.branch_of(family): family for family in FAMILIES}
        modules = nn.ModuleDict(
            {branch: self._new_branch(settings, family, backbone) for branch, family in families.items()}
        )
        if not any(tensor.is_meta for tensor in modules.parameters()):
            modules.to(self.base_layer.device)
        self.spl_branches[name] = modules.float()
        self.settings[name] = settings

    def lead(self, config: SPLUADConfig) -> None:
        """Keep a model's config on the active adapter's settings, whoever switches adapters."""
        self._followers.append(config)
        config.settings = self.active_settings

    def set_adapter(self, adapter_names: str | list[str], inference_mode: bool = False) -> None:
        super().set_adapter(adapter_names, inference_mode)
        for config in self._followers:
            config.settings = self.settings.get(next(iter(self.active_adapters), ""), config.settings)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.base_layer.eval()  # A frozen tower has no dropout.
        return self

    def forward(self, *args: Any, spl_branch: str = PHYSICAL, **kwargs: Any) -> Any:
        if self.disable_adapters or not self.active_adapters:
            return self.base_layer(*args, **kwargs)
        return self._prompted(self.branch(spl_branch), *args, **kwargs)

    def _new_branch(self, settings: SPLAdapterConfig, family: str, backbone: Backbone) -> nn.Module:
        raise NotImplementedError

    def _prompted(self, *args: Any, **kwargs: Any) -> BaseModelOutputWithPooling:
        raise NotImplementedError


class PromptedImageTower(PromptedTower):
    def _new_branch(self, settings: SPLAdapterConfig, family: str, backbone: Backbone) -> ImageBranch:
        return ImageBranch(settings.of_branch(family, len(backbone.image.blocks)), backbone)

    def _prompted(self, branch: ImageBranch, pixel_values: Tensor, **options: Any) -> BaseModelOutputWithPooling:
        tower = ImageTower.of(self.base_layer)
        trace = Trace(options.get("output_hidden_states"), options.get("output_attentions"))
        hidden = tower.embed(pixel_values)
        for block in branch(tower.blocks):
            hidden = trace(block, hidden)
        return BaseModelOutputWithPooling(hidden, tower.pool(hidden), **trace.outputs())


class PromptedTextTower(PromptedTower):
    def _new_branch(self, settings: SPLAdapterConfig, family: str, backbone: Backbone) -> TextBranch:
        return TextBranch(settings, settings.branch_of(family), backbone)

    def _prompted(
        self, branch: TextBranch, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any
    ) -> BaseModelOutputWithPooling:
        if options.get("output_hidden_states") or options.get("output_attentions"):
            raise ModelError("The prompted text tower gives only its last hidden state. Hook its blocks for others.")
        mask = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        # A sentence padded to the tower's full length would leave no room for the prompts.
        length = int(mask.sum(1).max())
        tower, input_ids, mask = TextTower.of(self.base_layer), input_ids[:, :length], mask[:, :length]
        return BaseModelOutputWithPooling(*run_text_tower(tower, input_ids, mask, branch(), branch.first))


class SPLTuner(BaseTuner):
    """Wraps both towers of a dual encoder."""

    prefix = "spl_"
    tuner_layer_cls = PromptedTower

    def _create_and_replace(
        self,
        peft_config: SPLAdapterConfig,
        adapter_name: str,
        target: nn.Module,
        target_name: str,
        parent: PreTrainedModel,
        **_: Any,
    ) -> None:
        backbone = Backbone.of(parent)
        # Refuse before anything is wrapped.
        backbone.check(parent.config.to_dict())
        peft_config.fitted_to(len(backbone.image.blocks))
        peft_config.crop_for(backbone.image)
        if not isinstance(target, PromptedTower):
            target = (PromptedImageTower if target_name == "vision_model" else PromptedTextTower)(target)
            setattr(parent, target_name, target)
        target.add_adapter(adapter_name, peft_config, backbone)

    def _replace_module(self, parent: nn.Module, child_name: str, new_module: nn.Module, child: nn.Module) -> None:
        # peft's own expects a layer with one `weight`.
        setattr(parent, child_name, new_module)

    @classmethod
    def _remove_adapter_name_from_key(cls, key: str, adapter_name: str) -> str:
        # peft's own leaves the name in the keys of nested modules.
        return key.replace(f"{BRANCHES}.{adapter_name}.", f"{BRANCHES}.")

    @classmethod
    def _remap_adapter_state_dict_for_load(
        cls, model: nn.Module, config: SPLAdapterConfig, adapter_name: str, state_dict: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Match stored tensors with the model's, and refuse a mismatch, of which peft would only warn."""
        [encoder] = [each for each in model.modules() if PromptedImageTower in map(type, each.children())]
        backbone = Backbone.of(encoder)
        _refuse_other_image_tower(backbone, config)
        keys = {
            _from_tower(cls._remove_adapter_name_from_key(key, adapter_name)): key
            for key in model.state_dict()
            if f"{BRANCHES}.{adapter_name}." in key
        }
        stored = {_from_tower(key): tensor for key, tensor in state_dict.items()}
        refuse_mismatch("The adapter", missing=keys.keys() - stored.keys(), unexpected=stored.keys() - keys.keys())
        _refuse_other_text_tower(backbone, config, stored)
        config.tie_threshold(state_digest(stored))
        return {keys[key]: tensor for key, tensor in stored.items()}


def known_family(family: str) -> str:
    if family not in FAMILIES:
        raise ModelError(f"There is no branch {family!r}. Give {' or '.join(FAMILIES)}.")
    return family


def state_digest(state: dict[str, Tensor]) -> str:
    """Name an adapter's weights."""
    digest = hashlib.sha256()
    for _, tensor in sorted(state.items()):
        digest.update((tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy().tobytes())
    return digest.hexdigest()


def _refuse_other_image_tower(backbone: Backbone, config: SPLAdapterConfig) -> None:
    found, expected = backbone.image.weight_sample(), config.backbone_sample
    if expected and (len(found) != len(expected) or not np.allclose(found, expected, rtol=0.01, atol=1e-5)):
        raise ModelError(
            f"This adapter was trained on other backbone weights ({config.backbone_name or 'a local folder'}). "
            "On these its scores would mean nothing."
        )


@torch.no_grad()
def _refuse_other_text_tower(backbone: Backbone, config: SPLAdapterConfig, stored: dict[str, Tensor]) -> None:
    """An adapter holds its descriptions' frozen features, so the text tower must give the first of them again."""
    tower, branch = backbone.text, f"text_model.{BRANCHES}.{config.branch_of(PHYSICAL)}"
    ids, count, expected = (stored[f"{branch}.{name}"][0] for name in ("token_ids", "token_counts", "frozen_features"))
    ids = ids[None, :count].to(tower.model.device, torch.long)
    if not count or getattr(tower.model, "is_hollow", False):  # Its stored features name their own backbone.
        return
    if ids.max() < tower.model.config.vocab_size:
        _, pooled = run_text_tower(tower, ids, torch.ones_like(ids, dtype=torch.bool))
        found = backbone.text_projection(pooled[0]).to(expected)
        if found.shape == expected.shape and functional.cosine_similarity(found, expected, dim=0) > SAME_TEXT_COSINE:
            return
    raise ModelError(
        f"This adapter was trained with another text tower ({config.backbone_name or 'a local folder'}). "
        "With this one its scores would mean nothing."
    )


def _from_tower(key: str) -> str:
    """Drop what comes before the tower's name, which depends on what holds the dual encoder."""
    holder, found, rest = key.partition(f".{BRANCHES}.")
    return holder.rpartition(".")[2] + found + rest if found else key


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


mapping.PEFT_TYPE_TO_CONFIG_MAPPING[SPLType.SPL] = SPLAdapterConfig
mapping.PEFT_TYPE_TO_TUNER_MAPPING[SPLType.SPL] = SPLTuner
mapping.PEFT_TYPE_TO_PREFIX_MAPPING[SPLType.SPL] = SPLTuner.prefix
