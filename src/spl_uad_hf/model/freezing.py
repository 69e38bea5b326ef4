"""A model frozen for prediction: LoRA merged, constants computed, and the blocks' modules swapped for faster ones."""

import math
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import QuickGELUActivation

from spl_uad_hf.hub.export import PATCH_LOGITS, TYPE_LOGITS
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.backbones.base import Backbone, ImageTower
from spl_uad_hf.model.blocks import LINEAR_LAYERS, Block, Step
from spl_uad_hf.model.branch import Branch, BranchOutput
from spl_uad_hf.model.prompts import LORA_NAME

PROJECTIONS = ("query", "key", "value", "output")


class Arithmetic:
    """How a frozen model's blocks multiply: in `dtype`, by default the model's own.

    The residual stream and the norms keep the model's type, as they do under autocast.

    Attributes:
        encode: Takes the residual stream into the basis in which converted blocks work. `decode` undoes it.
    """

    encode: Step = nn.Identity()
    decode: Step = nn.Identity()

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        self.dtype = dtype

    def convert(self, block: Block) -> Block:
        """Return the block as it will be run."""
        mlp, parts = block.mlp, {name: self.linear(getattr(block, name)) for name in PROJECTIONS}
        activation = _QuickGELU() if isinstance(mlp.activation_fn, QuickGELUActivation) else mlp.activation_fn
        if activation is mlp.activation_fn and parts["query"] is block.query:
            return block
        return block.changed(mlp=nn.Sequential(self.linear(mlp.fc1), activation, self.linear(mlp.fc2)), **parts)

    def linear(self, layer: nn.Linear) -> nn.Module:
        if self.dtype in (None, layer.weight.dtype):
            return layer
        bias = None if layer.bias is None else layer.bias.to(self.dtype)
        return linear_of(layer.weight.to(self.dtype), bias, _CastingLinear)


class FrozenModel(SPLUADModel):
    """`SPLUADModel.forward` for the weights that a model has now, with no text tower. The model is not changed.

    It shares the backbone's modules where it can, so it is for prediction alone, and stays on that model's device.
    """

    @torch.no_grad()
    def __init__(self, model: SPLUADModel, arithmetic: Arithmetic | None = None) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(
            {name: copy(hooks) for name, hooks in vars(model).items() if name.startswith("_forward_")}
        )
        self.config, self.training = deepcopy(model.config), False
        self.config.update({"output_hidden_states": False, "output_attentions": False, "return_dict": True})
        self._weights_digest, self._crop = model.weights_digest, model.crop
        self._branches = {family: Branch(model.encoder, model.crop, family, False) for family in FAMILIES}
        _freeze(list(self._branches.values()), Backbone.of(model.encoder).image, arithmetic or Arithmetic())

    @property
    def weights_digest(self) -> str:
        return self._weights_digest

    @property
    def crop(self) -> CropSettings:
        return self._crop

    def branches(self, families: Sequence[str] = FAMILIES) -> dict[str, Branch]:
        return {family: self._branches[family] for family in families}

    @property
    def type_names(self) -> dict[str, list[str]]:
        """The columns of each output of type logits. A linear head, CoCoOp and CFPL-FAS tell no types apart."""
        branches = self._branches.items()
        return {
            TYPE_LOGITS.format(family): own.types
            for family, own in branches
            if not (own.architecture.is_linear or own.architecture.is_conditional)
        }

    def evidence(self, outputs: Mapping[str, BranchOutput]) -> dict[str, Tensor]:
        """Return what `branch_outputs` say of where and what the attack is, under the names of a graph's outputs."""
        named = {TYPE_LOGITS.format(family): output.type_logits for family, output in outputs.items()}
        for family, output in outputs.items():
            if (patches := output.patch_logits) is not None:
                named[PATCH_LOGITS.format(family)] = patches[..., 0].unflatten(1, (math.isqrt(patches.shape[1]), -1))
        return {name: named[name] for name in self.evidence_names(list(outputs))}

    def evidence_names(self, families: Sequence[str]) -> list[str]:
        patches = [PATCH_LOGITS.format(each) for each in families if self._branches[each].readout.patch_scores]
        return patches + [name for name in map(TYPE_LOGITS.format, families) if name in self.type_names]


def open_to_freeze(folder: Path, token: str | bool | None = None) -> SPLUADModel:
    """Open a model for prediction or export alone: it may have no text tower, so it is not to be trained or saved.

    It is in float32 whatever its blocks will multiply in: the readout costs next to nothing, and stays exact.
    """
    return SPLUADModel.from_pretrained(folder, dtype=torch.float32, token=token, _only_to_freeze=True)


def linear_of(weight: Tensor, bias: Tensor | None, kind: type[nn.Linear] = nn.Linear) -> nn.Linear:
    layer = kind(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}), assign=True)
    return layer.requires_grad_(False)


def _freeze(branches: Sequence[Branch], tower: ImageTower, arithmetic: Arithmetic) -> None:
    # The originals are kept too, so that no other object takes their ids.
    converted: dict[tuple[int, ...], tuple[Block, Block]] = {}

    def convert(block: Block) -> Block:
        """Branches that leave a block's layers alone share one copy of its weights."""
        key = tuple(map(id, (block.query, block.value, block.attention_norm, block.mlp_norm, block.whole)))
        if key not in converted:
            converted[key] = block, arithmetic.convert(_merged(block))
        return replace(converted[key][1], prompts=block.prompts)

    for branch in branches:
        trunk = branch.trunk
        trunk.embed, trunk.decode = _PatchEmbedding(tower, trunk.size, arithmetic.encode), arithmetic.decode
        trunk.blocks, branch.blocks = list(map(convert, trunk.blocks)), list(map(convert, branch.blocks))
        branch.last_blocks, branch.readout = list(map(_merged, branch.last_blocks)), deepcopy(branch.readout)
        branch.head.network = deepcopy(branch.head.network)
        del trunk.plain_blocks


def _merged(block: Block) -> Block:
    layers = {name: layer for name in LINEAR_LAYERS if isinstance(layer := block.part(name), lora.Linear)}
    return block.changed(
        **{
            name: linear_of(layer.weight + layer.get_delta_weight(LORA_NAME).to(layer.weight.dtype), layer.bias)
            for name, layer in layers.items()
        }
    )


class _PatchEmbedding:
    """A tower's embedding at one size, as a matrix product. A blank picture gives all that no pixel changes: the class
    token, the bias, and the positions, which would otherwise be interpolated at every call."""

    def __init__(self, tower: ImageTower, size: int, encode: Step) -> None:
        weight = tower.patch_embedding.weight.detach()
        self.side, self.weight = weight.shape[-1], weight.flatten(1)
        self.blank_tokens = tower.embeddings(weight.new_zeros(1, 3, size, size))
        self.input_norm, self.encode = tower.input_norm, encode
        if isinstance(tower.input_norm, nn.Identity):
            self.weight, self.blank_tokens = encode(self.weight.T).T, encode(self.blank_tokens)
            self.encode = nn.Identity()

    def __call__(self, pixels: Tensor) -> Tensor:
        side = self.side
        span = pixels.shape[-1] // side * side
        grid = pixels[..., :span, :span].unflatten(3, (-1, side)).unflatten(2, (-1, side))
        patches = grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)  # (faces, patches, 3 * side * side)
        tokens = functional.linear(patches.to(self.weight.dtype), self.weight)
        tokens = functional.pad(tokens, (0, 0, self.blank_tokens.shape[1] - tokens.shape[1], 0))
        return self.encode(self.input_norm(tokens + self.blank_tokens))


class _CastingLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.to(self.weight.dtype))


class _QuickGELU(nn.Module):
    """With one temporary tensor in place of three, which a pass with no gradients can afford."""

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs * 1.702).sigmoid_().mul_(inputs)
