"""From a model's name to something that scores faces. An export needs no torch."""

import ctypes
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.export import BRANCH_LOGITS, PIXEL_VALUES, is_export, read_export
from spl_uad_hf.hub.folder import ONNX_FILE, resolve_model
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits

if TYPE_CHECKING:
    from spl_uad_hf.model.modeling import SPLUADModel

Model: TypeAlias = "str | os.PathLike[str] | SPLUADModel"


class Runtime(Protocol):
    """A model that is ready to score faces, and safe to share between threads."""

    @property
    def crop(self) -> CropSettings: ...

    @property
    def quality(self) -> QualityLimits: ...

    @property
    def fusion(self) -> Fusion: ...

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each face's raw (physical, digital) log-odds."""
        ...


def open_runtime(
    model: Model,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    device: str | None = None,
    dtype: str = "float32",
    require_calibration: bool = True,
) -> Runtime:
    """Open "starter", a model folder, an export or a Hub id, or take a model that is in memory."""
    runtime: Runtime
    if (folder := folder_of(model, revision, token)) and is_export(folder):
        if device not in (None, "cpu") or dtype != "float32":
            raise SettingsError(
                f"{folder} is an export, which runs on the CPU in the precision that it was made with. "
                "Leave out the device and the dtype, or give the model that it came from."
            )
        runtime = OnnxRuntime(folder)
    elif find_spec("torch") is None:
        raise ModelError(
            f"{model} is not an export, and torch is not installed. Give the folder that `spl-uad export` wrote, "
            "or run `pip install .` in the project's folder."
        )
    else:
        from spl_uad_hf.inference.torch_runtime import TorchRuntime

        if not folder and (device or dtype != "float32"):
            raise SettingsError("A model in memory runs where it is, and as it is. Move it with `model.to(...)`.")
        runtime = TorchRuntime.open(folder, device, dtype, token) if folder else TorchRuntime(model)  # type: ignore[arg-type]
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


class OnnxRuntime:
    """Scores faces on the CPU, with as many threads as `OMP_NUM_THREADS` says, or else one a core."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.crop, self.quality, self.fusion = read_export(folder)
        self._session = _open_session(folder / ONNX_FILE)
        _open_runtimes.add(self)
        signature = [(each.name, each.shape[1:]) for each in self.session.get_inputs()]
        if signature != [(PIXEL_VALUES, list(self.crop.input_shape))]:
            raise ModelError(f"{folder / ONNX_FILE} does not belong with the files beside it. Export again.")

    def __reduce__(self) -> tuple[type["OnnxRuntime"], tuple[Path]]:
        return type(self), (self.folder,)

    @property
    def session(self) -> Any:
        if self._session is None:
            self._session = OnnxRuntime(self.folder).session
        return self._session

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        # One face fills the cores and stays in their cache, so a batch would cost memory and gain nothing.
        rows = [self.session.run([BRANCH_LOGITS], {PIXEL_VALUES: face[None]})[0] for face in pixel_values]
        return np.concatenate(rows)


def _abandon_sessions() -> None:
    """A forked process has none of its parent's threads, and would wait for them to use or even to free a session."""
    for runtime in _open_runtimes:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime._session))
        runtime._session = None


_open_runtimes: WeakSet[OnnxRuntime] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


def require_extra(job: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise SettingsError(f"{job} needs the extra `onnx`. In the project's folder, run: pip install '.[onnx]'")


def _open_session(path: Path) -> Any:
    require_extra("Running an export", "onnxruntime")
    # Unless told before it loads, ONNX Runtime stores a device id and reports each model to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _count_threads()
    # Between faces, idle threads would spin on the cores that decode the next picture.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base.
        raise ModelError(f"{path} is damaged or missing. Copy or export it again. The cause: {error}") from error


def _count_threads() -> int:
    """0 leaves it to ONNX Runtime, which counts the machine's cores and not those that this process may use."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(wanted)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed
