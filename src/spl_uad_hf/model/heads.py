"""From a branch's image feature to each attack type's log-odds against live. `classifier` chooses the head."""

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf.model.backbones.base import Backbone
from spl_uad_hf.model.prompts import TextBranch


class Head:
    """A head for one state of the adapter's weights. All that no picture changes is computed on construction.

    Args:
        backbone: The frozen dual encoder.
        text: The branch's descriptions and parameters in the text tower.
        family: Whose classes to tell apart: live, and then its types.
        sample: Estimate each class from one of its descriptions, as training does.

    Attributes:
        text_drift: How far prompts have moved the text features, for the consistency loss.
    """

    text_drift: Tensor | float = 0.0

    def __init__(self, backbone: Backbone, text: TextBranch, family: str, sample: bool) -> None:
        self.classes = [sentences for (owner, _), sentences in text.classes.items() if owner == family]

    def __call__(self, features: Tensor) -> Tensor:
        """(faces, width) gives (faces, types)."""
        raise NotImplementedError


class TextHead(Head):
    """Equation 1: p(c | v) is the softmax over the classes of cos(v, l_c) / temperature."""

    def __init__(self, backbone: Backbone, text: TextBranch, family: str, sample: bool) -> None:
        super().__init__(backbone, text, family, sample)
        features = _class_features(backbone, text, self.classes, sample)
        self.text_drift = functional.l1_loss(features, text.embeddings_of(family))
        if text.projection is not None:
            # All descriptions of faces lie close together. What tells them apart is their distance from the middle.
            features = functional.linear(features - text.class_embeddings.mean(0), text.projection)
        self.class_features = functional.normalize(features.float(), dim=-1)
        [logit_scale] = [scale for scale in (backbone.logit_scale, text.logit_scale) if scale is not None]
        self.temperature = (-logit_scale.float()).exp()

    def __call__(self, features: Tensor) -> Tensor:
        logits = functional.normalize(features, dim=-1) @ self.class_features.T / self.temperature
        return logits[:, 1:] - logits[:, :1]  # log p(type | v) - log p(live | v)


class LinearHead(Head):
    """The readout projects to one number, which serves for every type."""

    def __call__(self, features: Tensor) -> Tensor:
        return features.expand(-1, len(self.classes) - 1)


HEADS: dict[str, type[Head]] = {"text": TextHead, "linear": LinearHead, "linear+text": TextHead}


def _class_features(backbone: Backbone, text: TextBranch, classes: list[list[str]], sample: bool) -> Tensor:
    """Return each class's normalised mean of prompted text features, or an estimate of it from one sentence.

    The estimate is the frozen mean plus what the prompts do to that sentence. The sentence alone would have the same
    expectation, but the class would then jump from step to step and end where evaluation does not look.
    """
    if not text.num_slots:
        return functional.normalize(text.class_means(text.frozen_features, classes), dim=-1)
    chosen = [[own[int(torch.randint(len(own), ()))]] for own in classes] if sample else classes
    sentences = sorted({sentence for own in chosen for sentence in own})
    prompted = text.frozen_features.clone()
    prompted[[text.sentences.index(sentence) for sentence in sentences]] = text.encode(backbone, sentences)
    means = text.class_means(text.frozen_features, classes) + text.class_means(prompted - text.frozen_features, chosen)
    return functional.normalize(means, dim=-1)
