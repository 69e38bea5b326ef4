"""Spoofing Context Prompt Generation (SCPG), section 3.3: K-Means over the class embeddings, and equations 2 and 3."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.backbones import declared_statistics
from spl_uad_hf.model.backbones.base import Backbone

if TYPE_CHECKING:
    from spl_uad_hf.model.prompts import TextBranch

PROMPT_STD = 0.02


class Context(nn.Module):
    """One tower's context tokens: fixed cluster centres `q`, and a trainable linear map `W` to the tower's width."""

    centres: Tensor

    def __init__(self, num_tokens: int, text_width: int, tower_width: int) -> None:
        super().__init__()
        self.tower_width = tower_width
        self.register_buffer("centres", torch.zeros(num_tokens, text_width))
        self.weight = new_prompts(tower_width, text_width) if num_tokens else None

    def forward(self) -> Tensor:
        if self.weight is None:
            return self.centres.new_zeros(0, self.tower_width)
        return self.centres @ self.weight.T  # Equation 2 in the text tower, and 3 in the image tower: W q_i.


def new_prompts(*shape: int) -> nn.Parameter | None:
    """Return small random parameters, or None in place of an empty tensor, which no gradient would reach."""
    return nn.Parameter(torch.randn(shape) * PROMPT_STD) if all(shape) else None


@torch.no_grad()
def generate_context(encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, seed: int = 0) -> None:
    """Give a dual encoder's active adapter its tokens, class embeddings and centres. A new adapter needs it once."""
    backbone, settings = Backbone.of(encoder), encoder.vision_model.active_settings
    settings.backbone_sample = backbone.image.weight_sample()
    if "image_mean" not in settings.crop and encoder.name_or_path:
        settings.crop = declared_statistics(encoder.name_or_path) | settings.crop
    for family in FAMILIES:
        text: TextBranch = encoder.text_model.branch(family)
        _store_tokens(text, tokenizer)
        text.frozen_features.copy_(text.encode(backbone, text.sentences, with_prompts=False))
        means = text.class_means(text.frozen_features, list(text.classes.values()))
        text.class_embeddings.copy_(functional.normalize(means, dim=-1))
        for context in (text.context, encoder.vision_model.branch(family).context):
            if len(context.centres):
                context.centres.copy_(_cluster(text.class_embeddings, len(context.centres), family, seed))


def _store_tokens(text: "TextBranch", tokenizer: PreTrainedTokenizerBase) -> None:
    room = text.token_ids.shape[1] - text.num_slots
    for row, (sentence, ids) in enumerate(
        zip(text.sentences, tokenizer(text.sentences, verbose=False)["input_ids"], strict=True)
    ):
        if len(ids) > room:
            raise SettingsError(
                f"The description {sentence!r} has {len(ids)} tokens, and the text tower has room for {room} "
                f"beside its {text.num_slots} prompts. Shorten it, or use fewer prompts."
            )
        text.token_ids[row, : len(ids)] = torch.tensor(ids)
        text.token_counts[row] = len(ids)


def _cluster(embeddings: Tensor, count: int, family: str, seed: int) -> Tensor:
    from sklearn.cluster import KMeans  # A second to import, which prediction never needs.

    if count > len(embeddings):
        raise SettingsError(
            f"num_context_tokens is {count}, but the {family} branch has only {len(embeddings)} classes to cluster. "
            "Lower it, or describe more types."
        )
    clusters = KMeans(count, n_init=10, random_state=seed).fit(embeddings.double().cpu().numpy())
    return torch.from_numpy(clusters.cluster_centers_)
