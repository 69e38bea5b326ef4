"""From what the image tower gave to a branch's image feature."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.backbones.base import Backbone

# Tensors by name, each with one row a face. A name says at which place its tensor was taken.
Features = dict[str, Tensor]
PATCHES, LAST_PATCHES = "patches", "last_patches"
STYLE, CONTENT = "style", "content"

# A projection starts near zero: random weights that no training picture corrects would stay as noise in the score.
INITIAL_STD = 1e-3
# How fast each part learns at one learning rate. A saved model's weights mean nothing without these.
POOLED_GAIN = 3
PATCH_GAIN = 2
LINEAR_HEAD_GAIN = 10


class Window(NamedTuple):
    """A Gaussian and its mirror image: how far it lies beside and below the centre, and its spreads."""

    aside: float
    below: float
    wide: float
    tall: float


# A saved model's weights mean nothing without these.
# In crop widths: where the eyes, the nose and the mouth tend to be when the face's size varies.
CROP_WINDOWS = (Window(0, -0.06, 0.14, 0.06), Window(0, 0.03, 0.08, 0.08), Window(0, 0.16, 0.1, 0.08))
# In face widths, where a close-up fixes the face's size: the eyes, the nose, the mouth and the whole face.
CLOSE_UP_WINDOWS = (
    Window(0.19, -0.11, 0.085, 0.075),
    Window(0, 0.1, 0.085, 0.08),
    Window(0, 0.29, 0.12, 0.07),
    Window(0, 0.05, 0.25, 0.3),
)


def face_windows(architecture: Architecture) -> Sequence[Window]:
    """Return a model's windows, in crop widths. Those of a close-up serve its wide crop too, as broad regions."""
    if not (width := architecture.close_up_width):
        return CROP_WINDOWS
    return [Window(*(value / width for value in window)) for window in CLOSE_UP_WINDOWS]


def pool_windows(patches: Tensor, windows: Sequence[Window]) -> Tensor:
    """(..., patches, width) gives (..., windows * width). An edit covers few patches, and vanishes in their mean."""
    side = round(int(patches.shape[-2]) ** 0.5)
    centres = (torch.arange(side, device=patches.device) + 0.5) / side - 0.5
    down, across = centres.repeat_interleave(side), centres.repeat(side).abs()
    distances = [((across - aside) / wide) ** 2 + ((down - below) / tall) ** 2 for aside, below, wide, tall in windows]
    return ((torch.stack(distances) / -2).softmax(-1).to(patches.dtype) @ patches).flatten(-2)


def read_out(hidden: Tensor, place: int, architecture: Architecture, has_class_token: bool) -> Features:
    """Return what the readout takes of the (..., tokens, width) at a place of the tower."""
    tokens = functional.layer_norm(hidden, hidden.shape[-1:])
    patches = tokens[..., int(has_class_token) :, :]
    features = {PATCHES: patches} if place == architecture.patch_block else {}
    if architecture.scores_patches_at(place):
        features[LAST_PATCHES] = patches
    if architecture.classifier == "cfpl":
        centre = patches.mean(-2, keepdim=True)
        spread = ((patches - centre).square().mean(-2, keepdim=True) + 1e-6).sqrt()
        features[f"{STYLE}.{place}"] = torch.cat([centre, spread], dim=-1)[..., 0, :]
        if place == architecture.depth:
            features[CONTENT] = (patches - centre) / spread
    if place in architecture.readout_blocks:
        mean = patches.mean(-2)
        features[f"readout.{place}"] = torch.cat([tokens[..., 0, :], mean], dim=-1) if has_class_token else mean
        if architecture.face_windows:
            features[f"windows.{place}"] = pool_windows(patches, face_windows(architecture))
    return features


class StandardLinear(nn.Module):
    """A linear layer on standardised inputs. A frozen tower's features vary little around a large constant."""

    mean: Tensor
    std: Tensor

    def __init__(self, inputs: int, outputs: int, initial_std: float, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * initial_std)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("std", torch.ones(inputs))

    def fit(self, samples: Tensor) -> None:
        variance, mean = torch.var_mean(samples.flatten(0, -2), dim=0, correction=0)
        self.mean.copy_(mean)
        # The floor keeps a feature that barely moved in a small sample from being blown up.
        self.std.copy_((variance + 0.05 * variance.mean() + 1e-6).sqrt())

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs - self.mean, self.weight * (self.gain / self.std))


class PatchDetectors(nn.Module):
    """A small layer on every patch, pooled by maximum, mean and window, which finds a trace wherever it lies."""

    def __init__(self, architecture: Architecture, width: int, outputs: int) -> None:
        super().__init__()
        count, self.windows = architecture.num_patch_detectors, face_windows(architecture)
        self.detect = StandardLinear(width, count, initial_std=(3 * width) ** -0.5, gain=1)
        self.bias = nn.Parameter(torch.zeros(count))
        self.weight = nn.Parameter(torch.randn(outputs, count * (2 + len(self.windows))) * INITIAL_STD)

    def forward(self, patches: Tensor) -> Tensor:
        responses = functional.gelu(self.detect(patches) + self.bias)  # (batch, patches, count)
        pooled = torch.cat([responses.amax(1), responses.mean(1), pool_windows(responses, self.windows)], dim=-1)
        return functional.linear(pooled, self.weight) * (PATCH_GAIN * pooled.shape[-1] ** -0.5)


class LinearScore(nn.Module):
    """The log-odds of any attack, for a picture or for each of its patches."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = StandardLinear(width, 1, INITIAL_STD, LINEAR_HEAD_GAIN * width**-0.5)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features.float()) + LINEAR_HEAD_GAIN * self.bias


def highest_third(values: Tensor) -> Tensor:
    """Of (faces, patches, 1). An edit or a bezel covers only a part of the crop."""
    return values.topk(math.ceil(values.shape[1] / 3), dim=1).values


class Readout(nn.Module):
    """Adds earlier blocks' evidence to an image feature that is aligned with text, or else projects all of it."""

    def __init__(self, architecture: Architecture, backbone: Backbone) -> None:
        super().__init__()
        kinds = ("readout", "windows") if architecture.face_windows else ("readout",)
        self.names = [f"{kind}.{place}" for place in architecture.readout_blocks for kind in kinds]
        is_linear, width, wide = architecture.is_linear, backbone.image.width, backbone.text_width
        self.is_aligned = backbone.is_aligned and not is_linear
        # An aligned feature is wide, so evidence reaches it through a narrow layer.
        outputs = 1 if is_linear else architecture.projection_dim
        per_block = 1 + backbone.image.has_class_token + len(face_windows(architecture)) * architecture.face_windows
        inputs = width * (per_block * len(architecture.readout_blocks) + (not self.is_aligned))
        gain = LINEAR_HEAD_GAIN if is_linear else POOLED_GAIN
        self.pooled = StandardLinear(inputs, outputs, INITIAL_STD, gain * inputs**-0.5) if inputs else None
        has_patches = architecture.patch_block is not None
        self.patches = PatchDetectors(architecture, width, outputs) if has_patches else None
        self.origin = None if self.is_aligned else nn.Parameter(torch.randn(outputs) * (not is_linear))
        widens = self.is_aligned and (inputs or has_patches)
        self.widen = nn.Parameter(torch.randn(wide, outputs) * wide**-0.5) if widens else None
        # A trace must then show in many places, and not in a picture's gist.
        self.patch_scores = LinearScore(width) if architecture.patch_loss_weight else None
        has_score = architecture.classifier == "linear+text"
        self.score = LinearScore(inputs + wide * self.is_aligned) if has_score else None

    def fit(self, features: Features, last: Tensor) -> None:
        """Standardise by the statistics of these faces."""
        if self.pooled is not None:
            self.pooled.fit(self._pooled_inputs(features, last))
        if self.patches is not None:
            self.patches.detect.fit(features[PATCHES].float())
        if self.patch_scores is not None:
            self.patch_scores.linear.fit(features[LAST_PATCHES].float())
        if self.score is not None:
            self.score.linear.fit(self.joined(features, last))

    @torch.no_grad()
    def decay(self, share: float) -> None:
        """Shrink the weights of the pooled features, if this step has taught them."""
        for layer in (self.pooled, None if self.score is None else self.score.linear):
            if layer is not None and layer.weight.grad is not None:
                layer.weight.mul_(max(0.0, 1 - share))

    def forward(self, features: Features, last: Tensor) -> Tensor:
        """`last` is the tower's own feature: projected where it is aligned with text."""
        if self.score is not None:
            # A type is often one source's, so a tower that learnt the types would learn the sources.
            features, last = {name: tensor.detach() for name, tensor in features.items()}, last.detach()
        evidence = [] if self.origin is None else [self.origin]
        if self.pooled is not None:
            evidence.append(self.pooled(self._pooled_inputs(features, last)))
        if self.patches is not None:
            evidence.append(self.patches(features[PATCHES]))
        if not evidence:
            return last
        total = sum(evidence[1:], evidence[0])
        return total if self.widen is None else last + functional.linear(total, self.widen)

    def joined(self, features: Features, *more: Tensor) -> Tensor:
        """Return all that was pooled, side by side."""
        return torch.cat([*(features[name] for name in self.names), *more], dim=-1).float()

    def _pooled_inputs(self, features: Features, last: Tensor) -> Tensor:
        return self.joined(features) if self.is_aligned else self.joined(features, last)
