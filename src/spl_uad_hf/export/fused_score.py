"""The end of an export's graph, from the branches' logits to the fused score. No torch here."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
from onnx_ir.passes import common as passes

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.export import ATTACK_SCORE


def copy_graph(source: Path, fusion: Fusion, target: Path) -> None:
    """Write a graph's file again, with another fusion."""
    graph = onnx_ir.load(source)
    set_fused_score(graph, fusion)
    onnx_ir.save(graph, target)


def set_fused_score(model: onnx_ir.Model, fusion: Fusion) -> None:
    """Give a graph the output `attack_score` of this fusion, in place of any that it has."""
    graph = model.graph
    logits, *evidence = (output for output in graph.outputs if output.name != ATTACK_SCORE)
    graph.outputs.clear()
    graph.outputs.extend([logits, *evidence])
    passes.RemoveUnusedNodesPass()(model)

    def apply(operator: str, *inputs: onnx_ir.Value, **attributes: Any) -> onnx_ir.Value:
        node = onnx_ir.node(operator, inputs, attributes)
        node.name = node.outputs[0].name = f"fusion_{len(graph)}"
        graph.append(node)
        return node.outputs[0]

    def constant(values: Any, dtype: type) -> onnx_ir.Value:
        return apply("Constant", value=onnx_ir.tensor(np.array(values, dtype)))

    columns, scales, biases = zip(*fusion.terms(), strict=True)
    on = apply("Gather", logits, constant(columns, np.int64), axis=1)
    calibrated = apply("Add", apply("Mul", on, constant(scales, np.float32)), constant(biases, np.float32))
    score = apply("Sigmoid", apply("ReduceLogSumExp", calibrated, constant([1], np.int64), keepdims=0))
    score.name, score.type, score.shape = ATTACK_SCORE, logits.type, onnx_ir.Shape(["faces"])
    graph.outputs.insert(1, score)
