"""Spoofing Context Prompt Generation (SCPG): from descriptions to class embeddings and their cluster centres."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model import towers
from spl_uad_hf.model.adapter.text import TextBranch, frozen_text_features


@torch.no_grad()
def generate_context(encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, seed: int = 0) -> None:
    """Give a dual encoder's active adapter its tokens, class embeddings and centres. A new adapter needs it once."""
    tower = towers.text_tower(encoder.text_model.base_layer)
    image = encoder.vision_model
    image.settings[image.active_name].backbone_sample = towers.weight_sample(image.base_layer)
    for family in FAMILIES:
        text: TextBranch = encoder.text_model.branch(family)
        _store_tokens(text, tokenizer)
        features = frozen_text_features(tower, *text.tokens_of(text.sentences))
        if towers.towers_are_aligned(encoder):
            features = encoder.text_projection(features)
        text.frozen_features.copy_(functional.normalize(features.float(), dim=-1))
        means = text.class_means(text.frozen_features, list(text.classes.values()))
        text.class_embeddings.copy_(functional.normalize(means, dim=-1))
        for context in (text.context, encoder.vision_model.branch(family).context):
            if len(context.centres):
                context.centres.copy_(_cluster(text.class_embeddings, len(context.centres), family, seed))


def _store_tokens(text: TextBranch, tokenizer: PreTrainedTokenizerBase) -> None:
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
