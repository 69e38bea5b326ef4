"""ONNX graphs: their export, quantisation, cache and runtime."""
