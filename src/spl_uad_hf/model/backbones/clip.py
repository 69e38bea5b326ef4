"""CLIP, the paper's backbone."""

from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from spl_uad_hf.model.backbones.base import Backbone, ClassToken, ImageTower, TextTower, clip_style_block


class ClipImage(ImageTower):
    model_type = "clip_vision_model"
    image_mean, image_std = OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.embeddings = partial(model.embeddings, interpolate_pos_encoding=True)
        self.patch_embedding, self.input_norm = model.embeddings.patch_embedding, model.pre_layrnorm
        self.blocks = [clip_style_block(layer) for layer in model.encoder.layers]
        self.pool = nn.Sequential(ClassToken(), model.post_layernorm)


class ClipText(TextTower):
    model_type = "clip_text_model"
    is_causal = True

    def pool(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return self.model.final_layer_norm(hidden[torch.arange(hidden.shape[0]), mask.sum(1) - 1])


class Clip(Backbone):
    model_type = "clip"

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.image_projection, self.text_projection = model.visual_projection, model.text_projection
        self.logit_scale, self.text_width = model.logit_scale, model.config.projection_dim
