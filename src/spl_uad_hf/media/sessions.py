"""ONNX Runtime for a small convolutional network whose file fixes the size of its input."""

import os
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# The part of onnx.proto that leads to a graph's shapes, as {message: {field: (number, message)}}. Protobuf keeps all
# other fields as they are. The onnx package would take a second to import.
_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {"input": (11, "Value"), "output": (12, "Value"), "value_info": (13, "Value")},
    "Value": {"type": (2, "Type")},
    "Type": {"tensor_type": (1, "Tensor")},
    "Tensor": {"shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension")},
    "Dimension": {},
}


def open_with_free_sizes(content: bytes) -> Any:
    """Return a session that takes a picture of any size, and runs on the thread that calls it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    model = _model_class().FromString(content)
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


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="shapes.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            message.field.add(name=field, number=number, type_name=kind, label="LABEL_REPEATED")
    return message_factory.GetMessages([file])["Model"]
