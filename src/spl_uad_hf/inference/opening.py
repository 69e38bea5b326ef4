"""From a model's name to a `Runtime`."""

import os

from spl_uad_hf.hub.folder import resolve_model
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
    """Open "starter", a folder or a Hub id."""
    folder = resolve_model(model, revision, token)
    from spl_uad_hf.inference.torch_runtime import TorchRuntime

    runtime = TorchRuntime.open(folder, device, dtype, token)
    if require_calibration:
        runtime.fusion.require_calibration()
    return runtime
