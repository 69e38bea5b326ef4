"""How a frozen network multiplies: in which type, and with which attention."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from transformers.activations import QuickGELUActivation

from spl_uad_hf.model.towers import Block, Linear

LINEAR_PARTS = ("query", "key", "value", "output", "expand", "contract")


class Arithmetic:
    """Multiplies in `dtype`. The residual stream and the norms keep the model's type, as they do under autocast."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype

    def prepare(self, block: Block) -> Block:
        """Return the block as it will be run, with its weights cast once."""
        layers = {name: self.linear(getattr(block, name)) for name in LINEAR_PARTS}
        activation = _quick_gelu if isinstance(block.activation, QuickGELUActivation) else block.activation
        return block._replace(activation=activation, **layers)  # type: ignore[arg-type]

    def linear(self, layer: Linear) -> Linear:
        bias = None if layer.bias is None else layer.bias.detach().to(self.dtype)
        return _CastingLinear(layer.weight.detach().to(self.dtype), bias)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, num_heads: int) -> Tensor:
        """Attention on (batch, tokens, width)."""
        by_head = (tokens.unflatten(-1, (num_heads, -1)).transpose(1, 2) for tokens in (queries, keys, values))
        return functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)

    def encode(self, hidden: Tensor) -> Tensor:
        """Take the residual stream into the basis in which prepared blocks work."""
        return hidden

    def decode(self, hidden: Tensor) -> Tensor:
        """Undo `encode`."""
        return hidden


@dataclass(frozen=True)
class _CastingLinear(Linear):
    def __call__(self, inputs: Tensor) -> Tensor:
        return super().__call__(inputs.to(self.weight.dtype))


def _quick_gelu(inputs: Tensor) -> Tensor:
    """With one temporary tensor in place of three, which a pass with no gradients can afford."""
    return (inputs * 1.702).sigmoid_().mul_(inputs)
