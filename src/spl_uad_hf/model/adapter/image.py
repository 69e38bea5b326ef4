"""One branch's parameters in the image tower."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from spl_uad_hf.model.adapter.prompts import Context, new_prompts
from spl_uad_hf.model.adapter.readout import Readout
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.attention import with_prompts
from spl_uad_hf.model.towers import Block, ImageTower, Linear, Norm


class LowRank(nn.Module):
    """LoRA for one square linear layer."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, width) * width**-0.5)
        self.up = nn.Parameter(torch.zeros(width, rank))

    def forward(self, frozen: Linear) -> Linear:
        return replace(frozen, weight=frozen.weight + (self.up @ self.down).to(frozen.weight.dtype))


class NormOffset(nn.Module):
    """What a branch adds to a frozen LayerNorm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, frozen: Norm) -> Norm:
        dtype = frozen.weight.dtype
        return replace(frozen, weight=frozen.weight + self.weight.to(dtype), bias=frozen.bias + self.bias.to(dtype))


class BlockTuning(nn.Module):
    """One block's prompts, and its changes to the frozen layers, named as the parts of `Block`."""

    def __init__(self, architecture: Architecture, width: int) -> None:
        super().__init__()
        self.prompts = new_prompts(architecture.num_image_prompts, width)
        self.changes = nn.ModuleDict()
        if architecture.lora_rank:
            self.changes.update({name: LowRank(width, architecture.lora_rank) for name in ("query", "value")})
        if architecture.tune_layer_norms:
            self.changes.update({name: NormOffset(width) for name in ("attention_norm", "mlp_norm")})

    def forward(self, frozen: Block, context: Tensor) -> Block:
        # The changes come first, so that they reach the prompts' keys and values too.
        block = frozen._replace(**{name: change(getattr(frozen, name)) for name, change in self.changes.items()})
        tokens = context if self.prompts is None else torch.cat([context, self.prompts])
        return with_prompts(block, tokens.to(frozen.key.weight.dtype))


class ImageBranch(nn.Module):
    """The context (equation 3), the prompts (equation 5) and the readout."""

    def __init__(self, architecture: Architecture, tower: ImageTower, text_width: int, aligned: bool) -> None:
        super().__init__()
        self.first_block = int(architecture.first_prompted_block)
        places = range(self.first_block, len(tower.blocks))
        self.context = Context(architecture.context_tokens("image") if places else 0, text_width, tower.width)
        self.blocks = nn.ModuleDict({str(place): BlockTuning(architecture, tower.width) for place in places})
        self.readout = Readout(architecture, tower.width, text_width if aligned else None)

    def prompted_blocks(self, tower: ImageTower) -> list[Block]:
        """Return the tower's blocks from `first_prompted_block` on, as this branch runs them."""
        context = self.context()
        return [
            self.blocks[str(place)](tower.blocks[place], context)
            for place in range(self.first_block, len(tower.blocks))
        ]
