"""Blocks in 8-bit integers, written in ONNX Runtime's operators. They can be exported, not run in torch.

A vision transformer's residual stream has a few huge channels, which would use up the 8 bits. So the whole stream is
rotated, by a rotation that LayerNorm does not notice and that folds into the weights on either side. Each normalised
token then looks like unit Gaussian noise, and one fixed scale fits all of them, with no calibration data. The two
layers of a block that follow no LayerNorm scale each token by itself. No scale depends on another face.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.backbones.base import ImageTower
from spl_uad_hf.model.blocks import Block, Step
from spl_uad_hf.model.freezing import Arithmetic, linear_of
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.model.prompts import Norm

NORMED_RANGE = 4.0  # In standard deviations: about where rounding and clipping together cost least.
CENTRED_ZERO = 128
GELU_ZERO = 32  # GELU is never far below zero, so most of the 256 steps go to positive values.
LARGEST_PAIR = 127  # Of two weights, before rounding adds up to 1. Inputs go to 255, and 255 * 128 fits 16 bits.
_TINY = 1e-12


class Int8Arithmetic(Arithmetic):
    """Swaps a model's linear layers for quantised ones.

    In a model that reads its middle blocks, each MLP's second layer stays in float: the readout magnifies small
    changes in them, and most of those come from that layer.
    """

    def __init__(self, model: SPLUADModel) -> None:
        super().__init__()
        own = [model.encoder.vision_model.branch(family).architecture for family in FAMILIES]
        self.is_read_out = any(each.readout_blocks or each.patch_block for each in own)
        self.rotation = mean_keeping_rotation(ImageTower.of(model.encoder.vision_model).width)
        self.encode = partial(torch.matmul, other=self.rotation)
        self.decode = partial(torch.matmul, other=self.rotation.T)

    def convert(self, block: Block) -> Block:
        attention_norm, mlp = block.attention_norm, block.mlp
        expand = _FixedScaleLinear(*self._reading(mlp.fc1, block.mlp_norm))
        contract = self._writer(mlp.fc2, block.mlp_scale, None if self.is_read_out else GELU_ZERO)
        return block.changed(
            attention_norm=_without_weights(attention_norm),
            query=_FixedScaleLinear(*self._reading(block.query, attention_norm)),
            key=_FixedScaleLinear(*self._reading(block.key, attention_norm)),
            value=_MeanCorrectedLinear(*self._reading(block.value, attention_norm)),
            attend=_attend,
            output=self._writer(block.output, block.attention_scale, CENTRED_ZERO),
            mlp_norm=_without_weights(block.mlp_norm),
            mlp=nn.Sequential(expand, mlp.activation_fn, contract),
            attention_scale=None,
            mlp_scale=None,
        )

    def _reading(self, layer: nn.Linear, norm: Norm) -> tuple[Tensor, Tensor]:
        """The weight and bias of a layer that reads the stream through a LayerNorm, and takes over its weights."""
        return (layer.weight * norm.weight) @ self.rotation, layer(norm.bias)

    def _writer(self, layer: nn.Linear, scale: Step | None, zero: int | None) -> nn.Module:
        """A layer that adds to the stream. With no zero point, it stays in float."""
        rotation = self.rotation if scale is None else scale(self.rotation.T).T
        weight, bias = rotation.T @ layer.weight, None if layer.bias is None else layer.bias @ rotation
        return linear_of(weight, bias) if zero is None else _TokenScaleLinear(weight, bias, zero)


def mean_keeping_rotation(width: int) -> Tensor:
    """Return a seeded orthogonal matrix that keeps a vector's mean, and so commutes with a plain LayerNorm."""
    bases = torch.randn(2, width, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    bases[..., 0] = 1
    first, second = torch.linalg.qr(bases).Q
    return (first @ second.T).float()


def quantise_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return an (outputs, inputs) weight as (inputs, outputs) int8, and each output's scale.

    Without VNNI, x86 adds the products of inputs 2k and 2k + 1 in 16 bits, which saturate. Bounding each such pair
    of weights rules that out, and keeps half a bit more than 7-bit weights would.
    """
    pairs = torch.nn.functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(-1)
    scales = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp_min(_TINY) / LARGEST_PAIR
    return (weight.T / scales).round().to(torch.int8).contiguous(), scales


class _FixedScaleLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        (self.weight, self.scales), self.bias = quantise_weight(weight), bias

    def forward(self, inputs: Tensor) -> Tensor:
        return _multiply(inputs, NORMED_RANGE / 127, CENTRED_ZERO, self.weight, self.scales, self.bias)


class _MeanCorrectedLinear(_FixedScaleLinear):
    """Attention averages values, which leaves the error that they share. So the mean token gets 8 more bits."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self.rounding_error = _FixedScaleLinear(weight - (self.weight * self.scales).T, None)

    def forward(self, inputs: Tensor) -> Tensor:
        count = inputs.shape[-2]
        mean = torch.full((1, count), 1 / count) @ inputs  # ONNX Runtime's ReduceMean is slower.
        return super().forward(inputs) + self.rounding_error(mean)


class _TokenScaleLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, zero: int) -> None:
        super().__init__()
        (self.weight, self.scales), self.bias, self.zero = quantise_weight(weight), bias, zero

    def forward(self, inputs: Tensor) -> Tensor:
        above, below = inputs.amax(-1, keepdim=True) / (255 - self.zero), inputs.amin(-1, keepdim=True) / -self.zero
        steps = torch.maximum(above, below).clamp_min(_TINY)
        outputs = _multiply(inputs * (1 / steps), 1.0, self.zero, self.weight, self.scales, None) * steps
        return outputs if self.bias is None else outputs + self.bias


def _attend(queries: Tensor, keys: Tensor, values: Tensor, num_heads: int) -> Tensor:
    inputs, attributes = (queries, keys, values), {"num_heads": num_heads}
    name = "com.microsoft::MultiHeadAttention"
    return symbolic(name, inputs, attributes, dtype=queries.dtype, shape=queries.shape, version=1)  # type: ignore[arg-type]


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
