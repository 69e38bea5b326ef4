"""From a branch's image feature to each attack type's log-odds against live. `classifier` chooses the head."""

from collections.abc import Callable
from statistics import mode
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf.model.backbones.base import Backbone
from spl_uad_hf.model.conditioning import mix_styles
from spl_uad_hf.model.prompts import TextBranch, run_text_blocks
from spl_uad_hf.model.readout import CONTENT, STYLE, Features


class Given(NamedTuple):
    """The head for some faces, their feature as the readout is to take it, and `BranchOutput.match_logits`."""

    head: Callable[[Tensor], Tensor]
    last: Tensor
    match_logits: Tensor | None = None


class Head:
    """A head for one state of the adapter's weights. All that no picture changes is computed on construction.

    Args:
        backbone: The frozen dual encoder.
        text: The branch's descriptions and parameters in the text tower.
        family: Whose classes to tell apart: live, and then its types.
        sample: Estimate each class from one of its descriptions, as training does.

    Attributes:
        text_drift: How far prompts have moved the text features, for the consistency loss.
        network: What makes prompts from the picture, in a head that does.
    """

    text_drift: Tensor | float = 0.0
    network: Any = None

    def __init__(self, backbone: Backbone, text: TextBranch, family: str, sample: bool) -> None:
        self.classes = [sentences for (owner, _), sentences in text.classes.items() if owner == family]

    def __call__(self, features: Tensor) -> Tensor:
        """(faces, width) gives (faces, types)."""
        raise NotImplementedError

    def given(self, features: Features, last: Tensor) -> Given:
        """Do what depends on the picture and may run in half precision. `last` is the image tower's feature."""
        return Given(self, last)


class TextHead(Head):
    """Equation 1: p(c | v) is the softmax over the classes of cos(v, l_c) / temperature."""

    def __init__(self, backbone: Backbone, text: TextBranch, family: str, sample: bool) -> None:
        super().__init__(backbone, text, family, sample)
        features, self.space = _class_features(backbone, text, self.classes, sample), _Space.of(backbone, text)
        self.text_drift = functional.l1_loss(features, text.embeddings_of(family))
        self.class_features = self.space.place(features)

    def __call__(self, features: Tensor) -> Tensor:
        logits = functional.normalize(features, dim=-1) @ self.class_features.T / self.space.temperature
        return logits[:, 1:] - logits[:, :1]  # log p(type | v) - log p(live | v)


class LinearHead(Head):
    """The readout projects to one number, which serves for every type."""

    def __call__(self, features: Tensor) -> Tensor:
        return features.expand(-1, len(self.classes) - 1)


class CoCoOpHead(LinearHead):
    """Equation 1 over live and the family, with one shift from the picture added to each of the first prompts."""

    def __init__(self, backbone: Backbone, text: TextBranch, family: str, sample: bool) -> None:
        super().__init__(backbone, text, family, sample)
        self.backbone, self.network, self.prompts = backbone, text.conditioning, text()
        self.space, self.first = _Space.of(backbone, text), text.first
        self.embedded = text.embed(backbone.text, _two_names(self.classes))

    def given(self, features: Features, last: Tensor) -> Given:
        shifts = self.network(functional.normalize(last, dim=-1))[:, None, None].expand(-1, 2, -1, -1).flatten(0, 1)
        hidden, mask = (each.expand(last.shape[0], *each.shape).flatten(0, 1) for each in self.embedded)
        prompts = [self.prompts[0] + shifts, *self.prompts[1:]]
        _, pooled = run_text_blocks(self.backbone.text, hidden, mask, prompts, self.first)
        texts = functional.normalize(self.backbone.text_projection(pooled).float(), dim=-1).unflatten(0, (-1, 2))

        def compare(image: Tensor) -> Tensor:
            cosines = (functional.normalize(image, dim=-1)[:, None] * self.space.place(texts)).sum(-1)
            return self((cosines[:, 1:] - cosines[:, :1]) / self.space.temperature)

        return Given(compare, last)


class CfplHead(LinearHead):
    """Prompts from the picture's content and style pass through the text tower, and weigh its feature's channels."""

    def __init__(self, backbone: Backbone, text: TextBranch, family: str, sample: bool) -> None:
        super().__init__(backbone, text, family, sample)
        self.backbone, self.network, self.mixes_styles = backbone, text.conditioning, sample
        self.texts = text.frozen_features[[text.sentences.index(name) for name in _two_names(self.classes)]]

    def given(self, features: Features, last: Tensor) -> Given:
        styles = torch.stack([features[name] for name in sorted(features) if name.startswith(STYLE)]).float().mean(0)
        content = self.network.content(features[CONTENT])
        style = self.network.style((mix_styles(styles) if self.mixes_styles else styles)[:, None])
        # They name no class, so each is the tower's whole input.
        tower, prompts = self.backbone.text, torch.stack([content, style], dim=1).flatten(0, 1)
        mask = torch.ones_like(prompts[..., 0], dtype=torch.bool)
        _, pooled = run_text_blocks(tower, prompts.to(tower.model.dtype), mask)
        texts = self.backbone.text_projection(pooled).unflatten(0, (-1, 2))
        return Given(self, self.network.modulate(last, *texts.unbind(1)), self.network.match(content, self.texts))


HEADS: dict[str, type[Head]] = {
    "text": TextHead,
    "linear": LinearHead,
    "linear+text": TextHead,
    "cocoop": CoCoOpHead,
    "cfpl": CfplHead,
}


class _Space(NamedTuple):
    """Where texts are compared with pictures. Towers that were never aligned get there by a projection."""

    temperature: Tensor
    middle: Tensor
    projection: Tensor | None

    @classmethod
    def of(cls, backbone: Backbone, text: TextBranch) -> "_Space":
        [logit_scale] = [scale for scale in (backbone.logit_scale, text.logit_scale) if scale is not None]
        projection = None if text.projection is None else text.projection.clone()
        return cls((-logit_scale.float()).exp(), text.class_embeddings.mean(0), projection)

    def place(self, features: Tensor) -> Tensor:
        if self.projection is not None:
            # All descriptions of faces lie close together. What tells them apart is their distance from the middle.
            features = functional.linear(features - self.middle, self.projection)
        return functional.normalize(features.float(), dim=-1)


def _two_names(classes: list[list[str]]) -> list[str]:
    """Return live's first sentence and the family's. A pass for each type's would be paid for every picture."""
    return [classes[0][0], mode(sentence for own in classes[1:] for sentence in own)]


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
