"""The wrappers that peft puts around the two towers."""

from typing import Any, Self

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPooling

from spl_uad_hf.errors import ModelError
from spl_uad_hf.labels import FAMILIES, PHYSICAL
from spl_uad_hf.model import towers
from spl_uad_hf.model.adapter.config import SPLAdapterConfig
from spl_uad_hf.model.adapter.image import ImageBranch
from spl_uad_hf.model.adapter.text import TextBranch
from spl_uad_hf.model.attention import run_block

BRANCHES = "spl_branches"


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
        self.spl_branches = nn.ModuleDict()
        self.settings: dict[str, SPLAdapterConfig] = {}
        self.merged_adapters: list[str] = []

    @property
    def config(self) -> Any:
        return self.base_layer.config

    @property
    def active_name(self) -> str:
        if self.disable_adapters or len(self.active_adapters) != 1:
            raise ModelError("A verdict needs exactly one active adapter. Enable one, and choose it with set_adapter.")
        return str(self.active_adapters[0])

    def branch(self, family: str) -> Any:
        """Return the active adapter's parameters for a family."""
        name = self.active_name
        return self.spl_branches.get_submodule(f"{name}.{self.settings[name].branch_of(family)}")

    def add_adapter(self, name: str, settings: SPLAdapterConfig, encoder: PreTrainedModel) -> None:
        branches = dict.fromkeys(settings.branch_of(family) for family in FAMILIES)
        modules = nn.ModuleDict({branch: self._new_branch(settings, branch, encoder) for branch in branches})
        if not any(tensor.is_meta for tensor in modules.parameters()):
            modules.to(self.base_layer.device)
        # Float32 whatever the backbone is: Adam's moments underflow in half precision.
        self.spl_branches[name] = modules.float()
        self.settings[name] = settings

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.base_layer.eval()  # A frozen tower has no dropout.
        return self

    def forward(self, *args: Any, spl_branch: str = PHYSICAL, **kwargs: Any) -> Any:
        if self.disable_adapters or not self.active_adapters:
            return self.base_layer(*args, **kwargs)
        return self._prompted(self.branch(spl_branch), *args, **kwargs)

    def _new_branch(self, settings: SPLAdapterConfig, branch: str, encoder: PreTrainedModel) -> nn.Module:
        raise NotImplementedError

    def _prompted(self, *args: Any, **kwargs: Any) -> BaseModelOutputWithPooling:
        raise NotImplementedError


class PromptedImageTower(PromptedTower):
    def _new_branch(self, settings: SPLAdapterConfig, branch: str, encoder: PreTrainedModel) -> ImageBranch:
        architecture, aligned = settings.fitted_to(self.config.num_hidden_layers), towers.towers_are_aligned(encoder)
        tower = towers.image_tower(self.base_layer, architecture.num_blocks)
        return ImageBranch(architecture, tower, towers.text_feature_width(encoder), aligned)

    def _prompted(self, branch: ImageBranch, pixel_values: Tensor, **_: Any) -> BaseModelOutputWithPooling:
        tower = towers.image_tower(self.base_layer, branch.first_block + len(branch.blocks))
        hidden = tower.input_norm(tower.embeddings(pixel_values))
        for block in (*tower.blocks[: branch.first_block], *branch.prompted_blocks(tower)):
            hidden = run_block(block, hidden)
        return BaseModelOutputWithPooling(last_hidden_state=hidden, pooler_output=tower.final_norm(hidden[:, 0]))


class PromptedTextTower(PromptedTower):
    def _new_branch(self, settings: SPLAdapterConfig, branch: str, encoder: PreTrainedModel) -> TextBranch:
        tower, aligned = towers.text_tower(self.base_layer), towers.towers_are_aligned(encoder)
        return TextBranch(settings, branch, tower, towers.text_feature_width(encoder), aligned)

    def _prompted(
        self, branch: TextBranch, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> BaseModelOutputWithPooling:
        tower = towers.text_tower(self.base_layer)
        mask = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        # A sentence padded to the tower's full length would leave no room for the prompts.
        length = int(mask.sum(1).max())
        hidden, pooled = branch(tower, input_ids[:, :length], mask[:, :length])
        return BaseModelOutputWithPooling(last_hidden_state=hidden, pooler_output=pooled)
