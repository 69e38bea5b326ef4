"""A `SPLUADModel` as a `Runtime`."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.branch import Branch

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


class TorchRuntime:
    """Scores faces with the model as it is now. Later training of the model needs a new runtime."""

    def __init__(self, model: SPLUADModel) -> None:
        self.crop, self.fusion = model.crop, model.fusion
        self._model = model
        with torch.no_grad():
            descriptions = model.settings.descriptions
            self._branches = [
                Branch(model.encoder, model.architecture, descriptions, family, False) for family in FAMILIES
            ]

    @classmethod
    def open(cls, folder: Path, device: str | None, dtype: str, token: str | bool | None = None) -> "TorchRuntime":
        if dtype not in DTYPES:
            raise SettingsError(f"dtype is {dtype!r}. Choose one of {', '.join(DTYPES)}.")
        model = SPLUADModel.from_pretrained(folder, dtype=DTYPES[dtype], token=token)
        return cls(model.to(choose_device(device)))

    @torch.inference_mode()
    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        shared = self._model.shared_features(torch.from_numpy(pixel_values).to(self._model.device))
        return torch.stack([branch(shared).log_odds for branch in self._branches], dim=-1).cpu().numpy()


def choose_device(name: str | None) -> torch.device:
    """Return the named device, by default CUDA where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise SettingsError(f"The device {name!r} cannot be used: {error}. Try cpu.") from error
    return device
