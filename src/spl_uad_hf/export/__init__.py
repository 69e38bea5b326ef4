"""ONNX export and quantisation. They need the extra `onnx`."""
