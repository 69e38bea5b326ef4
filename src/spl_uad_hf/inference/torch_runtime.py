"""A `SPLUADModel` as a `Runtime`."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.model.arithmetic import Arithmetic
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.network import FrozenNetwork

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
CPU_CHUNK = 2  # More faces at once fall out of the processor's cache, and run slower.


class TorchRuntime:
    """Scores faces with the model as it is now. Later training of the model needs a new runtime.

    Args:
        model: On the device where it is to run.
        arithmetic: How to multiply. By default, in the model's own type.
    """

    def __init__(self, model: SPLUADModel, arithmetic: Arithmetic | None = None) -> None:
        self.crop, self.quality, self.fusion, self.device = model.crop, model.quality, model.fusion, model.device
        self._network = FrozenNetwork(model, arithmetic)

    @classmethod
    def open(cls, folder: Path, device: str | None, dtype: str, token: str | bool | None = None) -> "TorchRuntime":
        if dtype not in DTYPES:
            raise SettingsError(f"dtype is {dtype!r}. Choose one of {', '.join(DTYPES)}.")
        target = choose_device(device)
        # Opened in float32: the text features and the readout cost next to nothing, and stay exact.
        model = SPLUADModel.from_pretrained(folder, dtype=torch.float32, token=token)
        return cls(model.to(target), Arithmetic(DTYPES[dtype]))

    @torch.inference_mode()
    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        pixels = torch.tensor(pixel_values, device=self.device)
        chunks = pixels.split(CPU_CHUNK) if self.device.type == "cpu" else [pixels]
        return torch.cat([self._network(chunk) for chunk in chunks]).cpu().numpy()


def choose_device(name: str | None) -> torch.device:
    """Return the named device, by default CUDA where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise SettingsError(f"The device {name!r} cannot be used: {str(error).partition('.')[0]}. Try cpu.") from error
    return device
