"""The tokens that both towers receive."""

import torch
from torch import Tensor, nn

PROMPT_STD = 0.02


class Context(nn.Module):
    """Equations 2 and 3: fixed cluster centres, and a trainable linear map to a tower's width."""

    centres: Tensor

    def __init__(self, num_tokens: int, text_width: int, tower_width: int) -> None:
        super().__init__()
        self.tower_width = tower_width
        self.register_buffer("centres", torch.zeros(num_tokens, text_width))
        self.weight = new_prompts(tower_width, text_width) if num_tokens else None

    def forward(self) -> Tensor:
        return self.centres.new_zeros(0, self.tower_width) if self.weight is None else self.centres @ self.weight.T


def new_prompts(*shape: int) -> nn.Parameter | None:
    """Return small random parameters, or None in place of an empty tensor, which no gradient would reach."""
    return nn.Parameter(torch.randn(shape) * PROMPT_STD) if all(shape) else None
