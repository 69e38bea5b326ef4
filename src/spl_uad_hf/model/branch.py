"""One family's branch at work: equation 1 over its classes, and the consistency loss."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from spl_uad_hf.errors import ModelError
from spl_uad_hf.labels import LIVE
from spl_uad_hf.model import towers
from spl_uad_hf.model.adapter.image import ImageBranch
from spl_uad_hf.model.adapter.text import TextBranch
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.descriptions import Descriptions, attack_types
from spl_uad_hf.model.features import HIDDEN, PLAIN, Features, climb


class BranchOutput(NamedTuple):
    """Each type's (faces, types) log-odds against live, and the tower's last (faces, width) class token."""

    type_logits: Tensor
    pooled: Tensor

    @property
    def log_odds(self) -> Tensor:
        """`z`: the log-mean-exp over the types."""
        return self.type_logits.logsumexp(-1) - math.log(self.type_logits.shape[-1])


class Branch:
    """A branch with all that no picture changes computed once: its prompts' keys and values, and its text features.

    It holds for one state of the adapter's weights.
    """

    def __init__(
        self,
        encoder: PreTrainedModel,
        architecture: Architecture,
        descriptions: Descriptions,
        family: str,
        sample_descriptions: bool,
    ) -> None:
        self.architecture, self.prefix = architecture, architecture.prefix_of(family)
        self.types = attack_types(descriptions, family)
        self.tower = towers.image_tower(encoder.vision_model.base_layer, architecture.num_blocks)
        self.image: ImageBranch = encoder.vision_model.branch(family)
        self.blocks = self.image.prompted_blocks(self.tower)
        self.projection = encoder.visual_projection if towers.towers_are_aligned(encoder) else torch.nn.Identity()

        text: TextBranch = encoder.text_model.branch(family)
        if not text.token_counts.all():
            raise ModelError(
                "This adapter has no descriptions yet. Build the model with SPLUADModel.from_backbone, "
                "or call generate_context(model.encoder, tokenizer)."
            )
        self.class_vectors: Tensor | None = None
        self.text_drift: Tensor | float = 0.0
        if architecture.classifier == "text":
            classes = [descriptions[family][name] for name in (LIVE, *self.types)]
            features = _class_features(encoder, text, classes, sample_descriptions)
            self.text_drift = functional.l1_loss(features, text.embeddings_of(family))
            scale = (encoder.logit_scale if text.logit_scale is None else text.logit_scale).float().exp()
            vectors = functional.normalize(text.project(features).float(), dim=-1)
            # Equation 1's softmax leaves, as a type's log-odds against live, the difference of two scaled cosines.
            self.class_vectors = scale * (vectors[1:] - vectors[0])

    def __call__(self, shared: Features) -> BranchOutput:
        features, pooled, last = self._finish_tower(shared)
        # The score is a small difference of cosines, which half precision would round away.
        with torch.autocast(pooled.device.type, enabled=False):
            feature = self.image.readout(features, last.float())
            if self.class_vectors is None:
                return BranchOutput(feature.expand(-1, len(self.types)), pooled)
            return BranchOutput(functional.normalize(feature, dim=-1) @ self.class_vectors.T, pooled)

    def consistency(self, output: BranchOutput, shared: Features) -> Tensor:
        """Return each face's weighted L1 distance of the prompted features from the frozen ones."""
        loss = self.architecture.text_consistency_weight * self.text_drift + output.type_logits.new_zeros(
            len(output.pooled)
        )
        if weight := self.architecture.image_consistency_weight:
            prompted, frozen = (
                functional.normalize(self.projection(pooled).float(), dim=-1)
                for pooled in (output.pooled, shared[self.prefix + PLAIN])
            )
            loss = loss + weight * (prompted - frozen).abs().mean(-1)
        return loss

    @torch.no_grad()
    def fit_readout(self, shared: Features) -> None:
        """Standardise the readout by the statistics of these faces."""
        features, _, last = self._finish_tower(shared)
        self.image.readout.fit(features, last)

    def _finish_tower(self, shared: Features) -> tuple[Features, Tensor, Tensor]:
        own = {name.removeprefix(self.prefix): shared[name] for name in shared if name.startswith(self.prefix)}
        features = climb(own, self.blocks, self.image.first_block, len(self.tower.blocks), self.architecture)
        pooled = self.tower.final_norm(features[HIDDEN][:, 0])
        return features, pooled, self.projection(pooled) if self.image.readout.extends_clip else pooled


def _class_features(encoder: PreTrainedModel, text: TextBranch, classes: list[list[str]], sample: bool) -> Tensor:
    """Return each class's normalised mean of prompted text features, or an estimate of it from one sentence.

    The estimate is the frozen mean plus what the prompts do to that sentence. The sentence alone would have the same
    expectation, but the class would then jump from step to step and end where evaluation does not look.
    """
    chosen = [[own[int(torch.randint(len(own), ()))]] for own in classes] if sample else classes
    sentences = sorted({sentence for own in chosen for sentence in own})
    _, features = text(towers.text_tower(encoder.text_model.base_layer), *text.tokens_of(sentences))
    if towers.towers_are_aligned(encoder):
        features = encoder.text_projection(features)
    prompted = text.frozen_features.clone()
    prompted[[text.sentences.index(sentence) for sentence in sentences]] = functional.normalize(
        features.float(), dim=-1
    )
    means = text.class_means(text.frozen_features, classes) + text.class_means(prompted - text.frozen_features, chosen)
    return functional.normalize(means, dim=-1)
