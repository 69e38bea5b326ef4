"""Blocks in 8-bit integers, written in ONNX Runtime's operators. Once rounded, they run only in an export.

A vision transformer's residual stream has a few huge channels, which would use up the 8 bits. So the whole stream is
rotated, by a rotation that LayerNorm does not notice and that folds into the weights on either side. Each normalised
token then looks like unit Gaussian noise, and one fixed scale fits all of them, with no calibration data. The two
layers of a block that follow no LayerNorm scale each token by itself. No scale depends on another face.

Given real faces, the weights are calibrated too: rounded so that their errors cancel on such inputs, as in GPTQ
(Frantar et al., 2023). Made-up pictures cannot stand in for them: they make the rounding worse.
"""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.onnx.ops import symbolic

from spl_uad_hf.export.fusing import fused_attend, scaled
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.backbones.base import ImageTower
from spl_uad_hf.model.blocks import Block, Step
from spl_uad_hf.model.freezing import Arithmetic, FrozenModel, linear_of
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.model.prompts import Norm

NORMED_RANGE = 4.0  # In standard deviations: about where rounding and clipping together cost least.
CENTRED_ZERO = 128
GELU_ZERO = 32  # GELU is never far below zero, so most of the 256 steps go to positive values.
LARGEST_PAIR = 127  # Of two weights, before rounding adds up to 1. Inputs go to 255, and 255 * 128 fits 16 bits.
DAMPING = 0.03  # Of the inputs' mean square: what calibration assumes of directions that its faces hardly show.
_ROWS_AT_ONCE = 32
_TINY = 1e-12


@torch.no_grad()
def freeze_in_int8(model: SPLUADModel, faces: NDArray[np.float32] | None) -> FrozenModel:
    """Return the model to export, calibrated on these pixel values if there are any."""
    arithmetic = Int8Arithmetic(model, is_calibrated=faces is not None)
    frozen = FrozenModel(model, arithmetic)
    for face in () if faces is None else faces:
        frozen(torch.from_numpy(face[None]))
    for layer in arithmetic.layers:
        layer.round()
    return frozen


class Int8Arithmetic(Arithmetic):
    """Swaps a model's linear layers for ones that can be rounded.

    Without calibration, in a model that reads the middle blocks of a frozen tower, each MLP's second layer stays in
    float: the readout magnifies small changes in them, and most of those come from that layer.
    """

    def __init__(self, model: SPLUADModel, is_calibrated: bool) -> None:
        super().__init__()
        own = [model.encoder.vision_model.branch(family).architecture for family in FAMILIES]
        frozen = [each for each in own if not each.lora_rank]
        is_read_out = any(each.is_read(place) for each in frozen for place in range(1, each.depth + 1))
        self.gelu_zero = None if is_read_out and not is_calibrated else GELU_ZERO
        self.layers: list[_Int8Linear] = []
        self.rotation = mean_keeping_rotation(ImageTower.of(model.encoder.vision_model).width)
        self.encode = partial(torch.matmul, other=self.rotation)
        self.decode = partial(torch.matmul, other=self.rotation.T)

    def convert(self, block: Block) -> Block:
        attention_norm, mlp = block.attention_norm, block.mlp
        expand = _FixedScaleLinear(*self._reading(mlp.fc1, block.mlp_norm))
        contract = self._writer(mlp.fc2, block.mlp_scale, self.gelu_zero)
        converted = block.changed(
            attention_norm=_without_weights(attention_norm),
            query=_FixedScaleLinear(*self._reading(block.query, attention_norm)),
            key=_FixedScaleLinear(*self._reading(block.key, attention_norm)),
            value=_MeanCorrectedLinear(*self._reading(block.value, attention_norm)),
            attend=fused_attend,
            output=self._writer(block.output, block.attention_scale, CENTRED_ZERO),
            mlp_norm=_without_weights(block.mlp_norm),
            mlp=nn.Sequential(expand, mlp.activation_fn, contract),
            attention_scale=None,
            mlp_scale=None,
        )
        layers = (converted.query, converted.key, converted.value, converted.output, expand, contract)
        self.layers += [layer for layer in layers if isinstance(layer, _Int8Linear)]
        return converted

    def _reading(self, layer: nn.Linear, norm: Norm) -> tuple[Tensor, Tensor]:
        """The weight and bias of a layer that reads the stream through a LayerNorm, and takes over its weights."""
        return (layer.weight * norm.weight) @ self.rotation, layer(norm.bias)

    def _writer(self, layer: nn.Linear, scale: Step | None, zero: int | None) -> nn.Module:
        """A layer that adds to the stream. With no zero point, it stays in float."""
        weight, bias = scaled(layer, scale)
        weight, bias = self.rotation.T @ weight, None if bias is None else bias @ self.rotation
        return linear_of(weight, bias) if zero is None else _TokenScaleLinear(weight, bias, zero)


def mean_keeping_rotation(width: int) -> Tensor:
    """Return a seeded orthogonal matrix that keeps a vector's mean, and so commutes with a plain LayerNorm."""
    bases = torch.randn(2, width, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    bases[..., 0] = 1
    first, second = torch.linalg.qr(bases).Q
    return (first @ second.T).float()


def quantise_weight(weight: Tensor, moments: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return an (outputs, inputs) weight as (inputs, outputs) int8, and each output's scale.

    Without VNNI, x86 adds the products of inputs 2k and 2k + 1 in 16 bits, which saturate. Bounding each such pair
    of weights rules that out, and keeps half a bit more than 7-bit weights would.

    Args:
        moments: The sum of the outer products of real inputs, to calibrate on.
    """
    pairs = functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(-1)
    scales = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp_min(_TINY) / LARGEST_PAIR
    steps = (weight.T / scales).contiguous()
    if moments is not None and 0 < moments.trace() < torch.inf:
        steps = torch.from_numpy(_round_in_turn(steps.numpy(), moments))
    return steps.round().to(torch.int8), scales


def _round_in_turn(steps: NDArray[np.float32], moments: Tensor) -> NDArray[np.float32]:
    """Round each input's weights, and let those of the later inputs make up for the error."""
    damped = moments.double() / moments.diag().mean() + DAMPING * torch.eye(len(moments))
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True)
    shares = (factor / factor.diag()[:, None]).float().numpy()
    for start in range(0, len(steps), _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, len(steps))
        errors = np.zeros_like(steps[start:stop])
        for row in range(start, stop):
            wanted = steps[row] - shares[start:stop, row] @ errors
            partner = steps[row - 1] * (row % 2)
            low, high = -LARGEST_PAIR - partner.clip(max=0), LARGEST_PAIR - partner.clip(min=0)
            steps[row] = wanted.round().clip(low, high)
            errors[row - start] = wanted - steps[row]
        steps[stop:] -= shares[start:stop, stop:].T @ errors
    return steps


class _Int8Linear(nn.Module):
    """Until it is rounded, it runs in float and gathers its inputs' moments."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self.moments: Tensor | None = None

    def round(self) -> None:
        self.weight, self.scales = quantise_weight(self.weight, self.moments)
        self.moments = None

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.weight.is_floating_point():
            return self.multiply(inputs)
        tokens = inputs.flatten(0, -2)
        self.moments = tokens.T @ tokens if self.moments is None else self.moments.addmm_(tokens.T, tokens)
        return functional.linear(inputs, self.weight, self.bias)

    def multiply(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError


class _FixedScaleLinear(_Int8Linear):
    def multiply(self, inputs: Tensor) -> Tensor:
        return _multiply(inputs, NORMED_RANGE / 127, CENTRED_ZERO, self.weight, self.scales, self.bias)


class _MeanCorrectedLinear(_FixedScaleLinear):
    """Attention averages values, which leaves the error that they share. So the mean token gets 8 more bits."""

    def round(self) -> None:
        exact = self.weight
        super().round()
        self.rounding_error = _FixedScaleLinear(exact - (self.weight * self.scales).T, None)
        self.rounding_error.round()

    def multiply(self, inputs: Tensor) -> Tensor:
        count = inputs.shape[-2]
        mean = torch.full((1, count), 1 / count) @ inputs  # ONNX Runtime's ReduceMean is slower.
        return super().multiply(inputs) + self.rounding_error(mean)


class _TokenScaleLinear(_Int8Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None, zero: int) -> None:
        super().__init__(weight, bias)
        self.zero = zero

    def multiply(self, inputs: Tensor) -> Tensor:
        above, below = inputs.amax(-1, keepdim=True) / (255 - self.zero), inputs.amin(-1, keepdim=True) / -self.zero
        steps = torch.maximum(above, below).clamp_min(_TINY)
        outputs = _multiply(inputs * (1 / steps), 1.0, self.zero, self.weight, self.scales, None) * steps
        return outputs if self.bias is None else outputs + self.bias


def _multiply(inputs: Tensor, step: float, zero: int, weight: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    scale, zero_point = torch.tensor(step), torch.tensor(zero, dtype=torch.uint8)
    quantised = symbolic("QuantizeLinear", (inputs, scale, zero_point), dtype=torch.uint8, shape=inputs.shape)
    return symbolic(
        "com.microsoft::MatMulIntegerToFloat",
        (quantised, weight, scale, scales, zero_point, None, bias),
        dtype=inputs.dtype,
        shape=(*inputs.shape[:-1], weight.shape[1]),
        version=1,
    )


def _without_weights(norm: Norm) -> Norm:
    return Norm(torch.ones_like(norm.weight), torch.zeros_like(norm.bias), norm.eps)
