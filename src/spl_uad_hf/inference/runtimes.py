"""From a model's name to something that scores faces. On a CPU, that is ONNX Runtime unless asked otherwise."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.export.cache import open_graph
from spl_uad_hf.export.runtime import OnnxRuntime
from spl_uad_hf.fusion import Branches, Fusion
from spl_uad_hf.hub.export import is_export
from spl_uad_hf.hub.folder import resolve_model
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits

if TYPE_CHECKING:
    from spl_uad_hf.model.modeling import SPLUADModel

Model: TypeAlias = "str | os.PathLike[str] | SPLUADModel"

DEVICE_VARIABLE = "SPL_UAD_DEVICE"


class Runtime(Protocol):
    """A model that is ready to score faces, and safe to share between threads."""

    @property
    def crop(self) -> CropSettings: ...

    @property
    def quality(self) -> QualityLimits: ...

    @property
    def fusion(self) -> Fusion: ...

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each face's raw (physical, digital) log-odds. That of a branch which is off may be NaN."""
        ...


@runtime_checkable
class EvidenceRuntime(Runtime, Protocol):
    """A runtime that also gives what its log-odds are made of.

    Attributes:
        evidence_names: Those of `PATCH_LOGITS` and `TYPE_LOGITS` that its branches have.
        type_names: The types of each `TYPE_LOGITS`.
    """

    evidence_names: list[str]
    type_names: dict[str, list[str]]

    def evidence(self, pixel_values: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        """Return the raw log-odds of (faces, rows, columns) patches and of (faces, types), by those names."""
        ...


def open_runtime(
    model: Model,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    device: str | None = None,
    dtype: str | None = None,
    branches: Branches | None = None,
    require_calibration: bool = True,
) -> Runtime:
    """Open "starter", a model folder, an export or a Hub id, or take a model that is in memory.

    torch runs a model that is in memory, one that is given a device or a dtype, and any where there is a CUDA GPU.
    With one of `branches`, the other is not computed.
    """
    runtime: Runtime
    if not (folder := folder_of(model, revision, token)):
        if device or dtype not in (None, "float32"):
            raise SettingsError("A model in memory runs where it is, and as it is. Move it with `model.to(...)`.")
        runtime = _in_torch(model, branches)  # type: ignore[arg-type]
    elif is_export(folder):
        if device not in (None, "cpu") or dtype not in (None, "float32"):
            raise SettingsError(
                f"{folder} is an export, which runs on the CPU in the precision that it was made with. "
                "Leave out the device and the dtype, or give the model that it came from."
            )
        runtime = OnnxRuntime(folder, branches)
    elif (device := device or os.environ.get(DEVICE_VARIABLE)) or dtype or _has_cuda():
        _require_torch(folder)
        from spl_uad_hf.inference.torch_runtime import TorchRuntime

        runtime = TorchRuntime.open(folder, device, dtype or "float32", token, branches)
    else:
        opened = open_graph(folder, lambda: _load(folder, token), branches)
        runtime = opened if isinstance(opened, OnnxRuntime) else _in_torch(opened, branches)
    if require_calibration:
        runtime.fusion.require_calibration()
    return runtime


def folder_of(model: Model, revision: str | None = None, token: str | bool | None = None) -> Path | None:
    """Return a model's local folder, or None for a model in memory."""
    if isinstance(model, str | os.PathLike):
        return resolve_model(model, revision, token)
    if not hasattr(model, "fusion"):
        raise SettingsError(f"A model is a folder, a Hub id, starter or an SPLUADModel, not a {type(model).__name__}.")
    return None


def _load(folder: Path, token: str | bool | None) -> "SPLUADModel":
    _require_torch(folder)
    from spl_uad_hf.model.freezing import open_to_freeze

    return open_to_freeze(folder, token)


def _in_torch(model: "SPLUADModel", branches: Branches | None) -> Runtime:
    from spl_uad_hf.inference.torch_runtime import TorchRuntime

    return TorchRuntime(model, branches=branches)


def _require_torch(folder: Path) -> None:
    if find_spec("torch") is None:
        raise ModelError(
            f"{folder} is not an export, and torch is not installed. Give the folder that `spl-uad export` wrote, "
            "or run `pip install .` in the project's folder."
        )


def _has_cuda() -> bool:
    """torch takes seconds to import, so it is asked only where NVIDIA's or AMD's driver is there."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        if not Path("/dev/kfd").exists():
            return False
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()
