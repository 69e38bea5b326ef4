"""The PEFT method itself. Importing this module registers it."""

import hashlib
from typing import Any

import numpy as np
import torch
from peft import mapping
from peft.tuners.tuners_utils import BaseTuner
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from spl_uad_hf.errors import ModelError
from spl_uad_hf.labels import PHYSICAL
from spl_uad_hf.model.adapter.config import SPLAdapterConfig, SPLType
from spl_uad_hf.model.adapter.layer import BRANCHES, PromptedImageTower, PromptedTextTower, PromptedTower
from spl_uad_hf.model.adapter.text import frozen_text_features
from spl_uad_hf.model.towers import text_tower, towers_are_aligned, weight_sample

PEFT_PREFIX = "base_model.model."
SAME_TEXT_COSINE = 0.998  # Half precision stays above it.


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
        _refuse_other_text_tower(model, config, stored)
        config.tie_threshold(state_digest(stored))
        return {keys[key]: tensor for key, tensor in stored.items()}


def state_digest(state: dict[str, Tensor]) -> str:
    """Name an adapter's weights."""
    digest = hashlib.sha256()
    for _, tensor in sorted(state.items()):
        digest.update((tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy().tobytes())
    return digest.hexdigest()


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


@torch.no_grad()
def _refuse_other_text_tower(model: nn.Module, config: SPLAdapterConfig, stored: dict[str, Tensor]) -> None:
    """An adapter holds its descriptions' frozen features, so the text tower must give the first of them again."""
    encoder: Any = next(
        each for each in model.modules() if any(isinstance(child, PromptedTextTower) for child in each.children())
    )
    base, branch = encoder.text_model.base_layer, f"text_model.{BRANCHES}.{config.branch_of(PHYSICAL)}"
    ids, count, expected = (stored[f"{branch}.{name}"][0] for name in ("token_ids", "token_counts", "frozen_features"))
    ids = ids[None, :count].to(base.device, torch.long)
    if not count:
        return
    if ids.max() < base.config.vocab_size:
        found = frozen_text_features(text_tower(base), ids, torch.ones_like(ids, dtype=torch.bool))[0]
        found = (encoder.text_projection(found) if towers_are_aligned(encoder) else found).to(expected)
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


mapping.PEFT_TYPE_TO_CONFIG_MAPPING[SPLType.SPL] = SPLAdapterConfig
mapping.PEFT_TYPE_TO_TUNER_MAPPING[SPLType.SPL] = SPLTuner
mapping.PEFT_TYPE_TO_PREFIX_MAPPING[SPLType.SPL] = SPLTuner.prefix
