"""The PEFT method itself. Importing this module registers it."""

from typing import Any

import numpy as np
from peft import mapping
from peft.tuners.tuners_utils import BaseTuner
from torch import Tensor, nn
from transformers import PreTrainedModel

from spl_uad_hf.errors import ModelError
from spl_uad_hf.model.adapter.config import SPLAdapterConfig, SPLType
from spl_uad_hf.model.adapter.layer import BRANCHES, PromptedImageTower, PromptedTextTower, PromptedTower
from spl_uad_hf.model.towers import weight_sample

PEFT_PREFIX = "base_model.model."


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
        peft_config.fitted_to(parent.config.vision_config.num_hidden_layers)  # Refuse before anything is wrapped.
        if not isinstance(target, PromptedTower):
            target = (PromptedImageTower if target_name == "vision_model" else PromptedTextTower)(target)
            setattr(parent, target_name, target)
        target.add_adapter(adapter_name, peft_config, parent)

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
        _refuse_other_backbone(model, config)
        keys = {
            _from_tower(cls._remove_adapter_name_from_key(key, adapter_name)): key
            for key in model.state_dict()
            if f"{BRANCHES}.{adapter_name}." in key
        }
        stored = {_from_tower(key): tensor for key, tensor in state_dict.items()}
        refuse_mismatch("The adapter", missing=keys.keys() - stored.keys(), unexpected=stored.keys() - keys.keys())
        return {keys[key]: tensor for key, tensor in stored.items()}


def refuse_mismatch(what: str, missing: set[str], unexpected: set[str]) -> None:
    """Stop where stored tensors are not exactly the model's: a half-loaded model gives verdicts all the same."""
    for names, fault in ((missing, "lacks"), (unexpected, "has no place for")):
        if names:
            shown = ", ".join(sorted(names)[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            raise ModelError(f"{what} {fault} {shown}. It is damaged or does not match its config: get it again.")


def _refuse_other_backbone(model: nn.Module, config: SPLAdapterConfig) -> None:
    tower = next(module for module in model.modules() if isinstance(module, PromptedImageTower))
    found, expected = weight_sample(tower.base_layer), config.backbone_sample
    if expected and (len(found) != len(expected) or not np.allclose(found, expected, rtol=0.01, atol=1e-5)):
        raise ModelError(
            f"This adapter was trained on other backbone weights ({config.backbone_name or 'a local folder'}). "
            "On these its scores would mean nothing."
        )


def _from_tower(key: str) -> str:
    """Drop what comes before the tower's name, which depends on what holds the dual encoder."""
    holder, found, rest = key.partition(f".{BRANCHES}.")
    return holder.rpartition(".")[2] + found + rest if found else key


mapping.PEFT_TYPE_TO_CONFIG_MAPPING[SPLType.SPL] = SPLAdapterConfig
mapping.PEFT_TYPE_TO_TUNER_MAPPING[SPLType.SPL] = SPLTuner
mapping.PEFT_TYPE_TO_PREFIX_MAPPING[SPLType.SPL] = SPLTuner.prefix
