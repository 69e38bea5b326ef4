import torch
from safetensors.torch import load_file


def adapter_weights(folder):
    return load_file(folder / "adapter" / "adapter_model.safetensors")


def assert_same_weights(first, second, atol=0.0):
    torch.testing.assert_close(adapter_weights(first), adapter_weights(second), atol=atol, rtol=0)
