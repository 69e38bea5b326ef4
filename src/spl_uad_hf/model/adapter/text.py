"""One branch's descriptions and parameters in the text tower."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from spl_uad_hf.labels import FAMILIES, LIVE
from spl_uad_hf.model.adapter.config import DetectorSettings
from spl_uad_hf.model.adapter.prompts import Context, new_prompts
from spl_uad_hf.model.descriptions import attack_types
from spl_uad_hf.model.towers import TextTower

MAX_TOKENS = 128
INITIAL_LOGIT_SCALE = 10.0


class TextBranch(nn.Module):
    """The context (equation 2), the prompts (equation 4), and the descriptions as tokens.

    Tokens are saved, so a saved model needs no tokenizer. `generate_context` fills every buffer.
    """

    token_ids: Tensor
    token_counts: Tensor
    frozen_features: Tensor
    class_embeddings: Tensor

    def __init__(
        self, settings: DetectorSettings, name: str, tower: TextTower, text_width: int, aligned: bool
    ) -> None:
        super().__init__()
        self.classes = {
            (family, kind): settings.descriptions[family][kind]
            for family in FAMILIES
            if settings.branch_of(family) == name
            for kind in (LIVE, *attack_types(settings.descriptions, family))
        }
        self.sentences = sorted({sentence for sentences in self.classes.values() for sentence in sentences})
        self.register_buffer(
            "token_ids", torch.zeros(len(self.sentences), min(tower.max_tokens, MAX_TOKENS), dtype=torch.int32)
        )
        self.register_buffer("token_counts", torch.zeros(len(self.sentences), dtype=torch.int32))
        self.register_buffer("frozen_features", torch.zeros(len(self.sentences), text_width))
        self.register_buffer("class_embeddings", torch.zeros(len(self.classes), text_width))

        is_used = settings.classifier == "text"
        self.depth = min(settings.text_prompt_depth or len(tower.blocks), len(tower.blocks))
        self.context = Context(settings.context_tokens("text") * is_used, text_width, tower.width)
        self.prompts = new_prompts(self.depth, settings.num_text_prompts * is_used, tower.width)
        self.num_slots = len(self.context.centres) + settings.num_text_prompts * is_used

        owns_projection = is_used and not aligned
        self.projection = (
            nn.Parameter(torch.randn(settings.projection_dim, text_width) * text_width**-0.5)
            if owns_projection
            else None
        )
        self.logit_scale = nn.Parameter(torch.tensor(math.log(INITIAL_LOGIT_SCALE))) if owns_projection else None

    def tokens_of(self, sentences: list[str]) -> tuple[Tensor, Tensor]:
        """Return ids and the mask of real tokens, with no padding past the longest of these sentences."""
        rows = [self.sentences.index(sentence) for sentence in sentences]
        counts = self.token_counts[rows]
        mask = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
        return self.token_ids[rows, : mask.shape[1]].long(), mask

    def class_means(self, features: Tensor, classes: list[list[str]]) -> Tensor:
        """Average features, which have a row for each of `sentences`, over each class's own."""
        return torch.stack([features[[self.sentences.index(sentence) for sentence in own]].mean(0) for own in classes])

    def embeddings_of(self, family: str) -> Tensor:
        """Return the frozen embeddings of live and of a family's types."""
        return self.class_embeddings[[row for row, (owner, _) in enumerate(self.classes) if owner == family]]

    def project(self, features: Tensor) -> Tensor:
        """Take normalised text features to where they meet the image feature."""
        if self.projection is None:
            return features
        # All descriptions of faces lie close together. What tells them apart is their distance from the middle.
        return functional.linear(features - self.class_embeddings.mean(0), self.projection)

    def forward(self, tower: TextTower, token_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Run the prompted tower, and return the last hidden states of the sentences' own tokens and their pool."""
        slots = self.num_slots
        # Placeholders hold the prompts' positions after the start token: a causal tower would never see them later.
        token_ids = torch.cat([token_ids[:, :1].expand(-1, 1 + slots), token_ids[:, 1:]], dim=1)
        hidden = tower.embeddings(input_ids=token_ids)
        bias = _attention_bias(functional.pad(mask, (slots, 0), value=True), tower.is_causal, hidden.dtype)
        context = self.context()
        for place, block in enumerate(tower.blocks):
            if slots and place < self.depth:
                tokens = context if self.prompts is None else torch.cat([context, self.prompts[place]])
                tokens = tokens.to(hidden.dtype).expand(len(hidden), -1, -1)
                hidden = torch.cat([hidden[:, :1], tokens, hidden[:, 1 + slots :]], dim=1)
            hidden = block(hidden, bias)
        hidden = torch.cat([hidden[:, :1], hidden[:, 1 + slots :]], dim=1)
        return hidden, tower.pool(hidden, mask)


def frozen_text_features(tower: TextTower, token_ids: Tensor, mask: Tensor) -> Tensor:
    """Pool the tower's output with no prompts."""
    hidden = tower.embeddings(input_ids=token_ids)
    bias = _attention_bias(mask, tower.is_causal, hidden.dtype)
    for block in tower.blocks:
        hidden = block(hidden, bias)
    return tower.pool(hidden, mask)


def _attention_bias(mask: Tensor, is_causal: bool, dtype: torch.dtype) -> Tensor:
    """An explicit (batch, 1, tokens, tokens) mask: the only kind that sdpa and eager attention read alike."""
    allowed = mask[:, None, None, :].expand(-1, -1, mask.shape[1], -1)
    allowed = allowed.tril() if is_causal else allowed
    return torch.zeros(allowed.shape, dtype=dtype, device=mask.device).masked_fill(~allowed, -torch.inf)
