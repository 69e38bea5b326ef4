"""The networks that make prompts from the picture, for the paper's baselines CoCoOp and CFPL-FAS."""

import torch
from torch import Tensor, nn
from torch.distributions import Beta
from torch.nn import functional

from spl_uad_hf.model.backbones.base import Backbone
from spl_uad_hf.model.context import PROMPT_STD

REDUCTION, LEAST_WIDTH = 16, 16
# CFPL-FAS mixes the styles of this share of its training batches, by weights from Beta(MIXING_ALPHA, MIXING_ALPHA).
MIXED_SHARE, MIXING_ALPHA = 0.5, 0.1


def bottleneck(inputs: int, outputs: int) -> nn.Sequential:
    """CoCoOp's Meta-Net, and the two layers of CFPL-FAS's gate and of its matcher."""
    narrow = max(inputs // REDUCTION, LEAST_WIDTH)
    return nn.Sequential(nn.Linear(inputs, narrow), nn.ReLU(), nn.Linear(narrow, outputs))


class QFormer(nn.Module):
    """Learnt queries attend to each other and to a picture's (faces, tokens, inputs), and become its prompt."""

    def __init__(self, num_queries: int, inputs: int, backbone: Backbone) -> None:
        super().__init__()
        width, heads = backbone.text.width, backbone.text.model.config.num_attention_heads
        self.queries = nn.Parameter(torch.randn(1, num_queries, width) * PROMPT_STD)
        self.project = nn.Linear(inputs, width)
        self.layer = nn.TransformerDecoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layer(self.queries.expand(tokens.shape[0], -1, -1), self.project(tokens.float()))


class ClassFreePrompts(nn.Module):
    """All that CFPL-FAS learns beside the image tower and its linear classifier."""

    def __init__(self, num_queries: int, backbone: Backbone) -> None:
        super().__init__()
        width = backbone.image.width
        self.content, self.style = QFormer(num_queries, width, backbone), QFormer(num_queries, 2 * width, backbone)
        self.gate = bottleneck(2 * backbone.text_width, width)
        self.matcher = bottleneck(backbone.text.width + backbone.text_width, 1)

    def modulate(self, feature: Tensor, content: Tensor, style: Tensor) -> Tensor:
        """Weigh each channel of the image feature by the text features of both prompts. It starts near 1."""
        both = torch.cat([functional.layer_norm(each.float(), each.shape[-1:]) for each in (content, style)], dim=-1)
        return 2 * self.gate(both).float().sigmoid() * feature

    def match(self, prompts: Tensor, texts: Tensor) -> Tensor:
        """Return the (faces, texts) log-odds that a content prompt belongs to a text, as a mean over its queries."""
        texts = functional.layer_norm(texts, texts.shape[-1:])
        pairs = [torch.cat([prompts, text.expand(*prompts.shape[:2], -1)], dim=-1) for text in texts]
        return self.matcher(torch.stack(pairs, dim=1)).float().mean((2, 3))


def mix_styles(styles: Tensor) -> Tensor:
    """Diversified style prompts: at times, blend each face's style with that of another face of the batch."""
    if torch.rand(()) >= MIXED_SHARE:
        return styles
    weights = Beta(MIXING_ALPHA, MIXING_ALPHA).sample((len(styles), 1)).to(styles)
    return styles.lerp(styles[torch.randperm(len(styles))], weights)
