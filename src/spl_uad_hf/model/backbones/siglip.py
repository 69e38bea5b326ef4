"""SigLIP. It has no class token, no start token and no projections, and its text always fills every position."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from spl_uad_hf.errors import DataError, ModelError
from spl_uad_hf.model.backbones.base import Backbone, ImageTower, TextTower, clip_style_block

PADDING = 1  # Also the end token.
SIGLIP_2_VOCABULARY = 256_000


class _TokensFirst(nn.Module):
    """Changes only the order in memory, to the one that torch's `MultiheadAttention` transposes its input to. With
    any other, it multiplies by a frozen weight once for each token, which costs more than several blocks."""

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden.transpose(0, 1).contiguous().transpose(0, 1)


class SiglipImage(ImageTower):
    model_type = "siglip_vision_model"
    has_class_token = False
    image_mean = image_std = (0.5, 0.5, 0.5)

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.embeddings = partial(model.embeddings, interpolate_pos_encoding=True)
        self.patch_embedding = model.embeddings.patch_embedding
        self.blocks = [clip_style_block(layer) for layer in model.encoder.layers]
        self.pool = nn.Sequential(model.post_layernorm, _TokensFirst(), model.head)

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        if not config.get("vision_use_head", True):
            raise ModelError("Its image tower has no pooling head. Use a whole SigLIP.")


class SiglipText(TextTower):
    model_type = "siglip_text_model"
    num_start_tokens = 0

    @property
    def feature_width(self) -> int:
        return self.model.head.out_features

    def pad(self, token_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """It was trained on unmasked padding, and pools the last of it. So prompts displace padding."""
        token_ids = token_ids.masked_fill(~mask, PADDING)
        if (token_ids[:, self.max_tokens - 1 :] != PADDING).any():
            raise DataError(f"A text does not fit into {self.max_tokens} tokens beside its prompts. Shorten it.")
        token_ids = functional.pad(token_ids, (0, self.max_tokens - token_ids.shape[1]), value=PADDING)
        return token_ids, torch.ones_like(token_ids, dtype=torch.bool)

    def pool(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return self.model.head(self.model.final_layer_norm(hidden[:, -1]))

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        if config.get("vocab_size") == SIGLIP_2_VOCABULARY:
            raise ModelError("It is a SigLIP 2, which pads its text otherwise. Use google/siglip-base-patch16-224.")

    @classmethod
    def open_tokenizer(cls, folder: Path) -> PreTrainedTokenizerBase:
        """Not `AutoTokenizer`, which needs sentencepiece."""
        if not (path := folder / "tokenizer.json").exists():
            raise FileNotFoundError(f"it has no {path.name}")
        return PreTrainedTokenizerFast(tokenizer_file=str(path), pad_token="</s>")


class Siglip(Backbone):
    model_type = "siglip"

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.logit_scale = model.logit_scale  # Its bias is the same for every class, and cancels in equation 1.

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        SiglipImage.check(config.get("vision_config", {}))
        SiglipText.check(config.get("text_config", {}))
