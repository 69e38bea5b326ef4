"""From a model's name to a `Runtime`."""

import os
from importlib.util import find_spec
from pathlib import Path

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.hub.export import is_export
from spl_uad_hf.hub.folder import resolve_model
from spl_uad_hf.inference.onnx_runtime import OnnxRuntime
from spl_uad_hf.inference.runtime import Runtime


def open_runtime(
    model: str | os.PathLike[str],
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    device: str | None = None,
    dtype: str = "float32",
    require_calibration: bool = True,
) -> Runtime:
    """Open "starter", a model folder, an export or a Hub id."""
    folder = resolve_model(model, revision, token)
    runtime: Runtime
    if is_export(folder):
        runtime = _open_export(folder, device, dtype)
    elif find_spec("torch") is None:
        raise ModelError(
            f"{model} is not an export, and torch is not installed. Give the folder that `spl-uad export` wrote, "
            "or run `pip install .` in the project's folder."
        )
    else:
        from spl_uad_hf.inference.torch_runtime import TorchRuntime

        runtime = TorchRuntime.open(folder, device, dtype, token)
    if require_calibration:
        runtime.fusion.require_calibration()
    return runtime


def _open_export(folder: Path, device: str | None, dtype: str) -> OnnxRuntime:
    if device not in (None, "cpu") or dtype != "float32":
        raise SettingsError(
            f"{folder} is an export, which runs on the CPU in the precision that it was made with. "
            "Leave out the device and the dtype, or give the model that it came from."
        )
    return OnnxRuntime(folder)
