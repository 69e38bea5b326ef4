"""A `SPLUADModel` as a `Runtime`."""

import os
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from spl_uad_hf.cores import count_cores
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.fusion import Branches
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.branch import CPU_CHUNK
from spl_uad_hf.model.freezing import Arithmetic, FrozenModel, open_to_freeze
from spl_uad_hf.model.pretrained import one_device

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_IMPORTED_BY, _CORES = os.getpid(), count_cores()


class TorchRuntime:
    """Scores faces with the model as it is now, and leaves it unchanged. Later training needs a new runtime.

    Args:
        model: On the device where it is to run.
        arithmetic: How to multiply. By default, in the model's own type.
        branches: With one, the other is not run.
    """

    def __init__(
        self, model: SPLUADModel, arithmetic: Arithmetic | None = None, branches: Branches | None = None
    ) -> None:
        _limit_threads()
        self.crop, self.quality, self.device = model.crop, model.quality, model.device
        self.fusion, self._model = model.fusion.only(branches), FrozenModel(model, arithmetic)
        self.evidence_names, self.type_names = self._model.evidence_names(self.fusion.branches), self._model.type_names

    @classmethod
    def open(
        cls,
        folder: Path,
        device: str | None,
        dtype: str,
        token: str | bool | None = None,
        branches: Branches | None = None,
    ) -> "TorchRuntime":
        if dtype not in DTYPES:
            raise SettingsError(f"dtype is {dtype!r}. Choose one of {', '.join(DTYPES)}.")
        _limit_threads()
        target = one_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(open_to_freeze(folder, token).to(target), Arithmetic(DTYPES[dtype]), branches)

    @torch.inference_mode()
    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        _limit_threads()
        pixels = torch.tensor(pixel_values, device=self.device)
        chunks = pixels.split(CPU_CHUNK) if self.device.type == "cpu" else [pixels]
        branches = self._model.branches(self.fusion.branches)
        return torch.cat([self._model(chunk, branches=branches).branch_logits for chunk in chunks]).cpu().numpy()

    @torch.inference_mode()
    def evidence(self, pixel_values: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        _limit_threads()
        outputs = self._model.branch_outputs(torch.tensor(pixel_values, device=self.device), self.fusion.branches)
        return {name: tensor.cpu().numpy() for name, tensor in self._model.evidence(outputs).items()}


def _limit_threads() -> None:
    """torch ignores a container's CPU limit. And a forked process, such as a worker of `gunicorn --preload`, would
    wait for ever on its parent's threads."""
    if os.getpid() != _IMPORTED_BY:
        torch.set_num_threads(1)
    elif "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > _CORES:
        torch.set_num_threads(_CORES)
