"""Blocks in 8-bit integers, written in ONNX Runtime's operators. They can be exported, not run in torch.

A vision transformer's residual stream has a few huge channels, which would use up the 8 bits. So the whole stream is
rotated, by a rotation that LayerNorm does not notice and that folds into the weights on either side. Each normalised
token then looks like unit Gaussian noise, and one fixed scale fits all of them, with no calibration data. The two
layers of a block that follow no LayerNorm scale each token by itself. No scale depends on another face.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.onnx.ops import symbolic

from spl_uad_hf.model.arithmetic import Arithmetic
from spl_uad_hf.model.towers import Block, Linear, Norm

NORMED_RANGE = 4.0  # In standard deviations: about where rounding and clipping together cost least.
CENTRED_ZERO = 128
GELU_ZERO = 32  # GELU is never far below zero, so most of the 256 steps go to positive values.
LARGEST_PAIR = 127  # Of two weights, before rounding adds up to 1. Inputs go to 255, and 255 * 128 fits 16 bits.
_TINY = 1e-12


class Int8Arithmetic(Arithmetic):
    """For an image tower of this width.

    With `is_read_out`, each MLP's second layer stays in float: a readout of the middle blocks magnifies small changes
    in them, and most of those come from that layer.
    """

    def __init__(self, width: int, is_read_out: bool = False) -> None:
        super().__init__()
        self.is_read_out = is_read_out
        self.rotation = mean_keeping_rotation(width)

    def prepare(self, block: Block) -> Block:
        return block._replace(
            attention_norm=_without_weights(block.attention_norm),
            query=self._reader(block.query, block.attention_norm),
            key=self._reader(block.key, block.attention_norm),
            value=self._value_reader(block.value, block.attention_norm),
            output=self._writer(block.output, block.attention_gain, CENTRED_ZERO),
            mlp_norm=_without_weights(block.mlp_norm),
            expand=self._reader(block.expand, block.mlp_norm),
            contract=self._writer(block.contract, block.mlp_gain, None if self.is_read_out else GELU_ZERO),
            attention_gain=None,
            mlp_gain=None,
        )

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, num_heads: int) -> Tensor:
        inputs, attributes = (queries, keys, values), {"num_heads": num_heads}
        name = "com.microsoft::MultiHeadAttention"
        return symbolic(name, inputs, attributes, dtype=queries.dtype, shape=queries.shape, version=1)  # type: ignore[arg-type]

    def encode(self, hidden: Tensor) -> Tensor:
        return hidden @ self.rotation

    def decode(self, hidden: Tensor) -> Tensor:
        return hidden @ self.rotation.T

    def _reader(self, layer: Linear, norm: Norm) -> Linear:
        """A layer that reads the stream through a LayerNorm, whose weights it takes over."""
        weight, scales = quantise_weight((layer.weight * norm.weight) @ self.rotation)
        return _FixedScaleLinear(weight, layer(norm.bias), scales)

    def _value_reader(self, layer: Linear, norm: Norm) -> Linear:
        """Attention averages values, which leaves the error that they share. So the mean token gets 8 more bits."""
        exact = (layer.weight * norm.weight) @ self.rotation
        weight, scales = quantise_weight(exact)
        rest, rest_scales = quantise_weight(exact - (weight * scales).T)
        return _MeanCorrectedLinear(weight, layer(norm.bias), scales, _FixedScaleLinear(rest, None, rest_scales))

    def _writer(self, layer: Linear, gain: Tensor | None, zero: int | None) -> Linear:
        """A layer that adds to the stream. With no zero point, it stays in float."""
        rotation = self.rotation if gain is None else gain[:, None] * self.rotation
        exact = Linear(rotation.T @ layer.weight, None if layer.bias is None else layer.bias @ rotation)
        if zero is None:
            return exact
        weight, scales = quantise_weight(exact.weight)
        return _TokenScaleLinear(weight, exact.bias, scales, zero)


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


@dataclass(frozen=True)
class _FixedScaleLinear(Linear):
    scales: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return _multiply(inputs, NORMED_RANGE / 127, CENTRED_ZERO, self.weight, self.scales, self.bias)


@dataclass(frozen=True)
class _MeanCorrectedLinear(_FixedScaleLinear):
    rounding_error: Linear

    def __call__(self, inputs: Tensor) -> Tensor:
        count = inputs.shape[-2]
        mean = torch.full((1, count), 1 / count) @ inputs  # ONNX Runtime's ReduceMean is slower.
        return super().__call__(inputs) + self.rounding_error(mean)


@dataclass(frozen=True)
class _TokenScaleLinear(Linear):
    scales: Tensor
    zero: int

    def __call__(self, inputs: Tensor) -> Tensor:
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
