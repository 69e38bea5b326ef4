"""The baseline of `speed.py`: the paper's equations as they are written, on transformers' own CLIP blocks."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf import SPLUADModel
from spl_uad_hf.labels import FAMILIES, LIVE
from spl_uad_hf.model.backbones.base import TextTower
from spl_uad_hf.model.descriptions import attack_types
from spl_uad_hf.model.prompts import run_text_tower


def plain_features(model: SPLUADModel, pixels: Tensor) -> Tensor:
    """One pass of the backbone, with no prompts."""
    pooled = model.encoder.vision_model.base_layer(pixel_values=pixels).pooler_output
    return functional.normalize(model.encoder.visual_projection(pooled), dim=-1)


def prompted_features(model: SPLUADModel, family: str, pixels: Tensor) -> Tensor:
    """Equation 5: each block takes the tokens with its prompts appended."""
    tower, branch = model.encoder.vision_model.base_layer, model.encoder.vision_model.branch(family)
    hidden, context = tower.pre_layrnorm(tower.embeddings(pixels)), branch.context()
    for place, block in enumerate(tower.encoder.layers):
        prompts = torch.cat([context, branch.blocks[str(place)].prompts]).expand(len(hidden), -1, -1)
        hidden = block(torch.cat([hidden, prompts], dim=1), None)[:, : hidden.shape[1]]
    return functional.normalize(model.encoder.visual_projection(tower.post_layernorm(hidden[:, 0])), dim=-1)


def branch_logits(model: SPLUADModel, class_vectors: dict[str, Tensor], pixels: Tensor) -> Tensor:
    """Two whole passes. The text features, as `class_vectors`, were computed beforehand."""
    logits = [prompted_features(model, family, pixels) @ class_vectors[family].T for family in FAMILIES]
    return torch.stack([_log_mean_exp(own) for own in logits], dim=-1)


def loss(model: SPLUADModel, pixels: Tensor, is_attack: Tensor, families: Tensor) -> Tensor:
    """Both branches on every face, and one description a class padded to the text tower's 77 tokens."""
    settings, total = model.settings, torch.zeros(())
    with torch.no_grad():
        plain = plain_features(model, pixels)
    for number, family in enumerate(FAMILIES):
        image, text = prompted_features(model, family, pixels), _padded_text_features(model, family)
        log_p = (model.encoder.logit_scale.exp() * image @ text.T).log_softmax(-1)
        text_drift = functional.l1_loss(text, model.encoder.text_model.branch(family).embeddings_of(family))
        losses = (
            -torch.where(is_attack, log_p[:, 1:].logsumexp(-1), log_p[:, 0])
            + settings.image_consistency_weight * (image - plain).abs().mean(-1)
            + settings.text_consistency_weight * text_drift
        )
        total = total + (losses * (~is_attack | (families == number))).mean()
    return total


def _padded_text_features(model: SPLUADModel, family: str) -> Tensor:
    text, tower = model.encoder.text_model.branch(family), TextTower.of(model.encoder.text_model)
    descriptions = model.settings.descriptions
    ids, mask = text.tokens_of([descriptions[family][kind][0] for kind in (LIVE, *attack_types(descriptions, family))])
    padding = (0, tower.max_tokens - text.num_slots - ids.shape[1])
    _, pooled = run_text_tower(tower, functional.pad(ids, padding), functional.pad(mask, padding), text())
    return functional.normalize(model.encoder.text_projection(pooled), dim=-1)


def _log_mean_exp(logits: Tensor) -> Tensor:
    return logits.logsumexp(-1) - math.log(logits.shape[-1])
