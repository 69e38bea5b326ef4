"""Float32 blocks in fewer steps, for a graph that only ONNX Runtime will read."""

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from spl_uad_hf.model.blocks import Block, Step, attend
from spl_uad_hf.model.freezing import Arithmetic, linear_of


class FusedArithmetic(Arithmetic):
    """Attention is one operator, and each LayerScale is folded into the layer before it."""

    def convert(self, block: Block) -> Block:
        mlp = block.mlp
        return block.changed(
            attend=fused_attend,
            output=linear_of(*scaled(block.output, block.attention_scale)),
            mlp=nn.Sequential(mlp.fc1, mlp.activation_fn, linear_of(*scaled(mlp.fc2, block.mlp_scale))),
            attention_scale=None,
            mlp_scale=None,
        )


def scaled(layer: nn.Linear, scale: Step | None) -> tuple[Tensor, Tensor | None]:
    """Return the weight and the bias of a layer and its LayerScale together."""
    if scale is None:
        return layer.weight, layer.bias
    return scale(layer.weight.T).T.contiguous(), None if layer.bias is None else scale(layer.bias)


def fused_attend(queries: Tensor, keys: Tensor, values: Tensor, num_heads: int) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return attend(queries, keys, values, num_heads)
    inputs, attributes = (queries, keys, values), {"num_heads": num_heads}
    name = "com.microsoft::MultiHeadAttention"
    return symbolic(name, inputs, attributes, dtype=queries.dtype, shape=queries.shape, version=1)  # type: ignore[arg-type]
