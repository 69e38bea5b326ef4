"""What the hardware is fastest with."""

import torch

from spl_uad_hf.errors import SettingsError


def choose_precision(wanted: str, device: torch.device) -> str:
    """Return Accelerate's name of a mixed precision. Where bfloat16 is emulated, it is many times slower."""
    if wanted == "fp16" and device.type == "cpu":
        raise SettingsError("mixed_precision fp16 needs a GPU. Choose auto, no or bf16.")
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0)
        return "fp16" if has_tensor_cores else "no"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "no"
