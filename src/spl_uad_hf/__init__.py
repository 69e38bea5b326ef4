"""Tell a live face from physical and digital attacks."""

import lazy_loader

# The names in `__init__.pyi` load on first use, so that `--help`, `metrics` and ONNX prediction never import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
