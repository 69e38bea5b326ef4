"""From what the image tower gave to a branch's image feature."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.features import Features, patches_name, pooled_names
from spl_uad_hf.model.windows import face_windows, pool_windows

# A projection starts near zero: random weights that no training picture corrects would stay as noise in the score.
INITIAL_STD = 1e-3
# How fast each part learns at one learning rate. A saved model's weights mean nothing without these.
POOLED_GAIN = 3
PATCH_GAIN = 2
LINEAR_HEAD_GAIN = 10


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


class Readout(nn.Module):
    """Adds earlier blocks' evidence to CLIP's image feature, or projects all of it where no projection was trained."""

    def __init__(self, architecture: Architecture, width: int, aligned_width: int | None) -> None:
        super().__init__()
        self.architecture = architecture
        is_linear = architecture.classifier == "linear"
        self.extends_clip = aligned_width is not None and not is_linear
        # CLIP's feature is wide, so evidence reaches it through a narrow layer.
        outputs = 1 if is_linear else architecture.projection_dim
        per_block = 2 + len(face_windows(architecture)) * architecture.face_windows
        inputs = width * (per_block * len(architecture.readout_blocks) + (not self.extends_clip))
        gain = LINEAR_HEAD_GAIN if is_linear else POOLED_GAIN
        self.pooled = StandardLinear(inputs, outputs, INITIAL_STD, gain * inputs**-0.5) if inputs else None
        has_patches = architecture.patch_block is not None
        self.patches = PatchDetectors(architecture, width, outputs) if has_patches else None
        self.origin = None if self.extends_clip else nn.Parameter(torch.randn(outputs) * (not is_linear))
        widens = self.extends_clip and (inputs or has_patches)
        self.widen = (
            nn.Parameter(torch.randn(aligned_width or 0, outputs) * (aligned_width or 1) ** -0.5) if widens else None
        )

    def fit(self, features: Features, last: Tensor) -> None:
        """Standardise by the statistics of these faces."""
        if self.pooled is not None:
            self.pooled.fit(self._pooled_inputs(features, last))
        if self.patches is not None:
            self.patches.detect.fit(features[patches_name(self.architecture)].float())

    @torch.no_grad()
    def decay(self, share: float) -> None:
        """Shrink the weights of the pooled features, if this step has taught them."""
        if self.pooled is not None and self.pooled.weight.grad is not None:
            self.pooled.weight.mul_(max(0.0, 1 - share))

    def forward(self, features: Features, last: Tensor) -> Tensor:
        """`last` is the tower's own feature: CLIP's projected one, or else the last class token."""
        evidence = [] if self.origin is None else [self.origin]
        if self.pooled is not None:
            evidence.append(self.pooled(self._pooled_inputs(features, last)))
        if self.patches is not None:
            evidence.append(self.patches(features[patches_name(self.architecture)]))
        if not evidence:
            return last
        total = sum(evidence[1:], evidence[0])
        return total if self.widen is None else last + functional.linear(total, self.widen)

    def _pooled_inputs(self, features: Features, last: Tensor) -> Tensor:
        pooled = [features[name] for name in pooled_names(self.architecture)]
        return torch.cat(pooled if self.extends_clip else [*pooled, last], dim=-1).float()
