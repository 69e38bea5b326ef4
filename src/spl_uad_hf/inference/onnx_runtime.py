"""An export as a `Runtime`. No torch here."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.hub.export import BRANCH_LOGITS, PIXEL_VALUES, read_export
from spl_uad_hf.hub.folder import ONNX_FILE


class OnnxRuntime:
    """Scores faces on the CPU, with as many threads as `OMP_NUM_THREADS` says, or else one a core."""

    def __init__(self, folder: Path) -> None:
        self.crop, self.fusion = read_export(folder)
        self.session = _open_session(folder / ONNX_FILE)
        signature = [(each.name, each.shape[1:]) for each in self.session.get_inputs()]
        if signature != [(PIXEL_VALUES, list(self.crop.input_shape))]:
            raise ModelError(f"{folder / ONNX_FILE} does not belong with the files beside it. Export again.")

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        # One face fills the cores and stays in their cache, so a batch would cost memory and gain nothing.
        rows = [self.session.run([BRANCH_LOGITS], {PIXEL_VALUES: face[None]})[0] for face in pixel_values]
        return np.concatenate(rows)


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
