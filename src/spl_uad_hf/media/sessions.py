"""ONNX Runtime, and small changes to a graph as it is opened."""

import os
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_TEXT = "string"
# The part of onnx.proto that leads to a graph's shapes and names, as {message: {field: (number, message)}}, each field
# a list. Protobuf keeps all other fields as they are. The onnx package would take a second to import.
_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {
        "node": (1, "Node"),
        "initializer": (5, "Weight"),
        "input": (11, "Value"),
        "output": (12, "Value"),
        "value_info": (13, "Value"),
    },
    "Node": {"input": (1, _TEXT), "output": (2, _TEXT)},
    "Weight": {"name": (8, _TEXT)},
    "Value": {"name": (1, _TEXT), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "Tensor")},
    "Tensor": {"shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension")},
    "Dimension": {},
}


def import_onnxruntime() -> Any:
    # Unless told before it loads, ONNX Runtime stores a device id and reports each model to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def parse_model(content: bytes) -> Any:
    """Return a message with the fields of `_SCHEMA`, which can be changed and written again."""
    return _model_class().FromString(content)


def open_with_free_sizes(content: bytes) -> Any:
    """Return a session that takes a picture of any size, and runs on the thread that calls it."""
    onnxruntime, model = import_onnxruntime(), parse_model(content)
    (graph,) = model.graph
    graph.ClearField("value_info")
    for output in graph.output:
        output.ClearField("type")
    for dimension in graph.input[0].type[0].tensor_type[0].shape[0].dim[2:]:
        dimension.Clear()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # Errors are raised, and need no log.
    options.enable_mem_pattern = False  # It would keep a plan for every size that it has seen.
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@cache
def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="shapes.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            typed: dict[str, Any] = {"type": "TYPE_STRING"} if kind == _TEXT else {"type_name": kind}
            message.field.add(name=field, number=number, label="LABEL_REPEATED", **typed)
    return message_factory.GetMessages([file])["Model"]
