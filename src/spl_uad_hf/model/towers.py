"""How backbones differ: the one place that knows the names of their parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from spl_uad_hf.errors import ModelError

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Linear:
    """A linear layer as plain tensors, so that a branch can put its own in a frozen layer's place."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight, self.bias)


@dataclass(frozen=True)
class Norm:
    """A LayerNorm as plain tensors."""

    weight: Tensor
    bias: Tensor
    eps: float

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.layer_norm(inputs, self.weight.shape, self.weight, self.bias, self.eps)


class Block(NamedTuple):
    """The parts of a pre-norm transformer block, and its prompts' (heads, tokens, head width) keys and values."""

    num_heads: int
    attention_norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    mlp_norm: Norm
    expand: Linear
    activation: Step
    contract: Linear
    attention_gain: Tensor | None = None
    mlp_gain: Tensor | None = None
    prompt_keys: Tensor | None = None
    prompt_values: Tensor | None = None


class ImageTower(NamedTuple):
    """The parts of a vision transformer. `embeddings` is `patch_projection` plus the class token and positions."""

    width: int
    embeddings: Step
    patch_projection: nn.Conv2d
    input_norm: nn.Module
    blocks: list[Block]
    final_norm: nn.LayerNorm

    @property
    def patch_size(self) -> int:
        return self.patch_projection.weight.shape[-1]


class TextTower(NamedTuple):
    """The parts of a text transformer. `pool` takes the last hidden states and the mask of real tokens."""

    width: int
    max_tokens: int
    embeddings: nn.Module
    blocks: nn.ModuleList
    is_causal: bool
    pool: Callable[[Tensor, Tensor], Tensor]


def towers_are_aligned(encoder: PreTrainedModel) -> bool:
    """Tell whether a dual encoder's own projections and temperature compare pictures with text."""
    return encoder.config.model_type == "clip"


def image_tower(model: PreTrainedModel, num_blocks: float | None = None) -> ImageTower:
    """Return the tower, or its first `num_blocks` blocks."""
    config, embeddings, used = model.config, model.embeddings, slice(num_blocks and int(num_blocks))
    if config.model_type == "clip_vision_model":
        blocks = [_clip_block(layer, config.num_attention_heads) for layer in model.encoder.layers[used]]
        embed, patches = partial(embeddings, interpolate_pos_encoding=True), embeddings.patch_embedding
        return ImageTower(config.hidden_size, embed, patches, model.pre_layrnorm, blocks, model.post_layernorm)
    if config.model_type == "dinov2" and not config.use_swiglu_ffn:
        blocks = [_dinov2_block(layer, config.num_attention_heads) for layer in model.encoder.layer[used]]
        patches = embeddings.patch_embeddings.projection
        return ImageTower(config.hidden_size, embeddings, patches, nn.Identity(), blocks, model.layernorm)
    raise ModelError(f"The image tower is a {config.model_type!r}. Use CLIP's, or DINOv2 small, base or large.")


def text_tower(model: PreTrainedModel) -> TextTower:
    config = model.config

    def end_token(hidden: Tensor, mask: Tensor) -> Tensor:
        return model.final_layer_norm(hidden[torch.arange(len(hidden)), mask.sum(1) - 1])

    width, max_tokens = config.hidden_size, config.max_position_embeddings
    if config.model_type == "clip_text_model":
        return TextTower(width, max_tokens, model.embeddings, model.encoder.layers, True, end_token)
    if config.model_type == "bert":
        return TextTower(width, max_tokens, model.embeddings, model.encoder.layer, False, _mean_token)
    raise ModelError(f"The text tower is a {config.model_type!r}. Use CLIP's, or a BERT such as MiniLM.")


def text_feature_width(encoder: PreTrainedModel) -> int:
    """Return the width of frozen text features, which are projected only where the projection was trained."""
    return encoder.config.projection_dim if towers_are_aligned(encoder) else encoder.config.text_config.hidden_size


def weight_sample(image_model: PreTrainedModel) -> list[float]:
    """Return two weights of each block. Unlike a hash, they still match in another dtype."""
    return [
        round(value, 6) for block in image_tower(image_model).blocks for value in block.expand.weight[0, :2].tolist()
    ]


def input_size(encoder: PreTrainedModel) -> int:
    """Return the side of the pictures that a dual encoder takes."""
    size = encoder.config.vision_config.image_size
    # DINOv2 states 518, where it costs five times as much, and interpolates its positions to any size.
    return min(size, 224) if encoder.config.vision_config.model_type == "dinov2" else size


def pixel_statistics(encoder: PreTrainedModel) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the standard deviation that a dual encoder's pictures were normalised with."""
    if encoder.config.vision_config.model_type == "dinov2":
        return tuple(IMAGENET_DEFAULT_MEAN), tuple(IMAGENET_DEFAULT_STD)
    return tuple(OPENAI_CLIP_MEAN), tuple(OPENAI_CLIP_STD)


def _mean_token(hidden: Tensor, mask: Tensor) -> Tensor:
    return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _clip_block(layer: Any, num_heads: int) -> Block:
    attention = layer.self_attn
    projections = (attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj)
    return _block(num_heads, (layer.layer_norm1, layer.layer_norm2), projections, layer.mlp)


def _dinov2_block(layer: Any, num_heads: int) -> Block:
    attention = layer.attention
    projections = (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj)
    block = _block(num_heads, (layer.norm1, layer.norm2), projections, layer.mlp)
    return block._replace(attention_gain=layer.layer_scale1.lambda1, mlp_gain=layer.layer_scale2.lambda1)


def _block(num_heads: int, norms: Sequence[nn.LayerNorm], projections: Sequence[nn.Linear], mlp: Any) -> Block:
    attention_norm, mlp_norm = (Norm(norm.weight, norm.bias, norm.eps) for norm in norms)
    layers = (*projections, mlp.fc1, mlp.fc2)
    query, key, value, output, expand, contract = (Linear(layer.weight, layer.bias) for layer in layers)
    return Block(num_heads, attention_norm, query, key, value, output, mlp_norm, expand, mlp.activation_fn, contract)
