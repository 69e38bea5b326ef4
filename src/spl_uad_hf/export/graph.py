"""The ONNX graph: pixels in, the branches' logits and the fused score out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn

from spl_uad_hf.errors import ModelError
from spl_uad_hf.export.fused_score import set_fused_score
from spl_uad_hf.export.int8 import Int8Arithmetic
from spl_uad_hf.hub.export import BRANCH_LOGITS, PIXEL_VALUES, Precision
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.freezing import FrozenModel

OPSET = 20
MAX_BYTES = 2_000_000_000  # Protobuf's limit for one file is a little higher.


class _Graph(nn.Module):
    def __init__(self, model: SPLUADModel, precision: Precision) -> None:
        super().__init__()
        self.model = FrozenModel(model, Int8Arithmetic(model) if precision == "int8" else None)

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.model(pixel_values).branch_logits


def write_graph(model: SPLUADModel, precision: Precision, path: Path) -> None:
    """Write a float32 model on the CPU as one file, whose batch size is free."""
    with torch.no_grad(), _quiet_exporter():
        program = torch.onnx.export(
            _Graph(model, precision).eval(),
            (torch.zeros(2, *model.crop.input_shape),),
            input_names=[PIXEL_VALUES],
            output_names=[BRANCH_LOGITS],
            dynamic_shapes=({0: "faces"},),
            opset_version=OPSET,
            verbose=False,
        )
    graph = program.model  # type: ignore[union-attr]
    set_fused_score(graph, model.fusion)
    # The metadata holds stack traces, with this machine's paths.
    passes.ClearMetadataAndDocStringPass()(graph)
    # The exporter copies a weight for each branch that uses it.
    passes.DeduplicateHashedInitializersPass()(graph)
    tensors = (value.const_value for value in graph.graph.initializers.values())
    weights = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    if weights > MAX_BYTES:
        raise ModelError(
            f"This model takes {weights / 1e9:.1f} GB in {precision}, and an ONNX file holds 2. "
            "Use --precision int8, or a smaller backbone."
        )
    onnx_ir.save(graph, path)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of libraries that we do not use, such as torchvision. The check afterwards is what counts."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
