"""A trained model frozen for prediction: pixels in, both branches' log-odds out, and no text tower."""

from collections.abc import Sequence
from copy import copy
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model import towers
from spl_uad_hf.model.arithmetic import LINEAR_PARTS, Arithmetic
from spl_uad_hf.model.attention import add_update
from spl_uad_hf.model.branch import Branch
from spl_uad_hf.model.features import HIDDEN, Features, climb, read_out
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.model.sight import seen_by
from spl_uad_hf.model.towers import Block, ImageTower


class _Stack(NamedTuple):
    """Branches that differ only in their prompts, and so go through `blocks` as one batch.

    The prompts' keys and values in these blocks are (branches, 1, tokens, width).
    """

    blocks: list[Block]
    branches: list[Branch]


class _Pass(NamedTuple):
    """The branches that see one crop.

    Attributes:
        family: Any of theirs.
        blank_tokens: A blank picture's embedding, which is all that no pixel changes: the class token, the positions
            and the bias.
        stacks: The branches, in the order of `FAMILIES`.
    """

    family: str
    blank_tokens: Tensor
    stacks: list[_Stack]


class FrozenNetwork(nn.Module):
    """Gives the model's `branch_logits` for the weights that it has now. The torch runtime and the export both run it.

    Args:
        model: On the device where the network is to run.
        arithmetic: How to multiply. By default, in the model's own type.
    """

    @torch.no_grad()
    def __init__(self, model: SPLUADModel, arithmetic: Arithmetic | None = None) -> None:
        super().__init__()
        self.architecture, self.crop = model.architecture, model.crop
        tower = towers.image_tower(model.encoder.vision_model.base_layer, self.architecture.num_blocks)
        self.arithmetic = arithmetic or Arithmetic(tower.final_norm.weight.dtype)
        self.depth, self.patch_size = len(tower.blocks), tower.patch_size
        self.patch_projection, self.input_norm = tower.patch_projection, tower.input_norm

        self.num_shared = int(self.architecture.first_prompted_block)
        # A last block that nobody reads gives the class token alone, which is too little work to gain from a stack.
        self.num_whole = self.depth if self._is_read(self.depth) else self.depth - 1
        shared = tower.blocks[: self.num_shared]
        self.shared_blocks = [self.arithmetic.prepare(block) for block in shared[: self.num_whole]]
        self.last_shared_blocks = shared[self.num_whole :]
        by_crop = groupby(FAMILIES, self.architecture.prefix_of)
        self.passes = [self._pass(model, tower, list(families)) for _, families in by_crop]

    def forward(self, pixel_values: Tensor) -> Tensor:
        """(faces, 3, height, width) gives (faces, 2)."""
        log_odds = []
        for family, blank_tokens, stacks in self.passes:
            pixels = seen_by(family, pixel_values, self.crop, self.patch_size)
            hidden = self.arithmetic.encode(self._embed(pixels, blank_tokens))[None]
            hidden, [shared] = self._climb(hidden, self.shared_blocks, 0, [{}])
            for blocks, branches in stacks:
                own_hidden, features = self._climb(hidden, blocks, self.num_shared, [shared] * len(branches))
                tops = [self._top(tokens) for tokens in self.arithmetic.decode(own_hidden).unbind()]
                for number, branch in enumerate(branches):
                    log_odds.append(branch(features[number] | tops[number % len(tops)]).log_odds)
        return torch.stack(log_odds, dim=-1)

    def _pass(self, model: SPLUADModel, tower: ImageTower, families: list[str]) -> _Pass:
        blank = tower.patch_projection.weight.new_zeros(1, *self.crop.input_shape)
        blank_tokens = tower.embeddings(seen_by(families[0], blank, self.crop, self.patch_size))
        descriptions = model.settings.descriptions
        branches = [Branch(model.encoder, self.architecture, descriptions, family, False) for family in families]
        together = all(map(_same_weights, branches[0].blocks, branches[-1].blocks))
        groups = [branches] if together else [[each] for each in branches]
        return _Pass(families[0], blank_tokens, [self._stack(group) for group in groups])

    def _embed(self, pixels: Tensor, blank_tokens: Tensor) -> Tensor:
        weight, side = self.patch_projection.weight, self.patch_size
        span = pixels.shape[-1] // side * side
        grid = pixels[..., :span, :span].unflatten(3, (-1, side)).unflatten(2, (-1, side))
        patches = grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)  # (faces, patches, 3 * side * side)
        tokens = functional.linear(patches.to(weight.dtype), weight.flatten(1))
        return self.input_norm(functional.pad(tokens, (0, 0, 1, 0)) + blank_tokens)

    def _climb(
        self, hidden: Tensor, blocks: Sequence[Block], start: int, features: list[Features]
    ) -> tuple[Tensor, list[Features]]:
        """`hidden` is (branches, faces, tokens, width), with one row for all branches until their prompts differ."""
        for place, block in enumerate(blocks, start + 1):
            hidden = self._run(block, hidden)
            if self._is_read(place):
                read = [
                    read_out(tokens, place, self.architecture) for tokens in self.arithmetic.decode(hidden).unbind()
                ]
                features = [own | read[number % len(read)] for number, own in enumerate(features)]
        return hidden, features

    def _run(self, block: Block, hidden: Tensor) -> Tensor:
        normed = block.attention_norm(hidden)
        queries, keys, values = block.query(normed), block.key(normed), block.value(normed)
        if block.prompt_keys is not None and block.prompt_values is not None:
            shape = (len(block.prompt_keys), hidden.shape[1], -1, -1)
            if hidden.shape[0] != shape[0]:
                queries, keys, values = (tokens.expand(shape) for tokens in (queries, keys, values))
            keys = torch.cat([keys, block.prompt_keys.to(keys.dtype).expand(shape)], dim=2)
            values = torch.cat([values, block.prompt_values.to(values.dtype).expand(shape)], dim=2)
        attended = self.arithmetic.attend(
            queries.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), block.num_heads
        ).unflatten(0, queries.shape[:2])
        hidden = add_update(hidden, block.output(attended), block.attention_gain)
        update = block.contract(block.activation(block.expand(block.mlp_norm(hidden))))
        return add_update(hidden, update, block.mlp_gain)

    def _top(self, hidden: Tensor) -> Features:
        return climb({HIDDEN: hidden}, self.last_shared_blocks, self.num_whole, self.depth, self.architecture)

    def _is_read(self, place: int) -> bool:
        return place in self.architecture.readout_blocks or place == self.architecture.patch_block

    def _stack(self, branches: list[Branch]) -> _Stack:
        count = max(0, self.num_whole - self.num_shared)
        rows = zip(*(branch.blocks[:count] for branch in branches), strict=True)
        blocks = [self.arithmetic.prepare(_with_all_prompts(row)) for row in rows]
        return _Stack(blocks, [_without_first_blocks(branch, count) for branch in branches])


def _same_weights(first: Block, second: Block) -> bool:
    names = (*LINEAR_PARTS, "attention_norm", "mlp_norm")
    return all(getattr(first, name).weight is getattr(second, name).weight for name in names)


def _with_all_prompts(blocks: Sequence[Block]) -> Block:
    if blocks[0].prompt_keys is None:
        return blocks[0]
    keys, values = (
        torch.stack([getattr(block, name) for block in blocks]).transpose(1, 2).flatten(2)[:, None]
        for name in ("prompt_keys", "prompt_values")
    )
    return blocks[0]._replace(prompt_keys=keys, prompt_values=values)


def _without_first_blocks(branch: Branch, count: int) -> Branch:
    """Return what is left of a branch above its stack. It lets go of the lower blocks' weights."""
    rest = copy(branch)
    rest.blocks, rest.prefix = branch.blocks[count:], ""  # It is given its own features alone.
    rest.image = copy(branch.image)
    rest.image.first_block += count
    rest.tower = branch.tower._replace(blocks=branch.tower.blocks[-1:] * len(branch.tower.blocks))
    return rest
