"""DINOv2, and the sentence encoders that lend it a text tower."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from spl_uad_hf.errors import ModelError
from spl_uad_hf.model.backbones.base import ClassToken, ImageTower, TextTower
from spl_uad_hf.model.blocks import Block


class Dinov2(ImageTower):
    model_type = "dinov2"
    image_mean, image_std = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.embeddings, self.patch_embedding = model.embeddings, model.embeddings.patch_embeddings.projection
        self.blocks = [_block(layer) for layer in model.encoder.layer]
        self.pool = nn.Sequential(ClassToken(), model.layernorm)

    @property
    def image_size(self) -> int:
        """It states 518, where it costs five times as much, and interpolates its positions to any size."""
        return min(self.model.config.image_size, 224)

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        if config.get("use_swiglu_ffn"):
            raise ModelError("Its image tower has SwiGLU blocks. Use DINOv2 small, base or large.")


class Bert(TextTower):
    model_type = "bert"

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layer

    def pool(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _block(layer: Any) -> Block:
    attention = layer.attention
    projections = (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj)
    modules = (layer.norm1, *projections, layer.norm2, layer.mlp, layer.layer_scale1, layer.layer_scale2)
    return Block(layer, attention.num_attention_heads, *modules)
