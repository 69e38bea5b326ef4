"""An export as a `Runtime`. No torch here."""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.cores import count_busy, count_cores
from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.export import BRANCH_LOGITS, PIXEL_VALUES, read_export
from spl_uad_hf.hub.folder import ONNX_FILE

# ONNX Runtime fixes a session's threads when it opens. Inputs that share one with many threads take a tenth longer,
# so they get a second, with one thread and its own copy of the weights, for a graph of up to this many bytes.
LARGEST_COPY, LARGEST_COPY_IN_SERVICE = 512e6, 45e6


class OnnxRuntime:
    """Scores faces on the CPU: on every core, or in the caller's thread while other inputs keep the cores busy."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._cores, self._opening = folder.absolute(), count_cores(), threading.Lock()
        self.crop, self.quality, self.fusion = read_export(folder)
        self._stamp = self._stamp_now()
        self._sessions = {self._cores: _open_session(folder / ONNX_FILE, self._cores)}
        self._size = (folder / ONNX_FILE).stat().st_size
        self._crowded_threads = 1 if self._size <= LARGEST_COPY else self._cores
        _open_runtimes.add(self)
        signature = [(each.name, each.shape[1:]) for each in self.session.get_inputs()]
        if signature != [(PIXEL_VALUES, list(self.crop.input_shape))]:
            raise ModelError(f"{folder / ONNX_FILE} does not belong with the files beside it. Export again.")

    def __reduce__(self) -> tuple[type["OnnxRuntime"], tuple[Path]]:
        return type(self), (self.folder,)

    @property
    def session(self) -> Any:
        return self._session_with(self._cores)

    def settle(self) -> None:
        """Take now all the memory that a service will need. Opening costs twice a graph's size for a moment."""
        if self._size > LARGEST_COPY_IN_SERVICE:
            self._crowded_threads = self._cores
        self._session_with(self._crowded_threads)

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        session = self._session_with(self._crowded_threads if 2 * count_busy() > self._cores else self._cores)
        # One face's products run at the processor's peak, so a batch would cost memory and gain nothing.
        return np.concatenate([session.run([BRANCH_LOGITS], {PIXEL_VALUES: face[None]})[0] for face in pixel_values])

    def _session_with(self, threads: int) -> Any:
        with self._opening:
            if threads not in self._sessions and self._stamp_now() == self._stamp:
                self._sessions[threads] = _open_session(self.folder / ONNX_FILE, threads)
            # A graph that has taken the file's place must not meet this one's threshold.
            if not self._sessions:
                raise ModelError(f"{self.folder / ONNX_FILE} has changed since it was opened. Open the model again.")
            return self._sessions.get(threads) or next(iter(self._sessions.values()))

    def _stamp_now(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            status = (self.folder / ONNX_FILE).stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None


def _abandon_sessions() -> None:
    """A forked process has none of its parent's threads, and would wait for them to use or even to free a session."""
    for runtime in _open_runtimes:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime._sessions))
        runtime._sessions, runtime._opening = {}, threading.Lock()


_open_runtimes: WeakSet[OnnxRuntime] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


def _open_session(path: Path, threads: int) -> Any:
    # Unless told before it loads, ONNX Runtime stores a device id and reports each model to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # With 0, it takes the machine's physical cores, which beats a thread for each logical one.
    options.intra_op_num_threads = 0 if threads == os.cpu_count() else threads
    # Between faces, idle threads would spin on the cores that decode the next picture.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Within a face, its default spins for so long that a busy machine takes half as long again.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base.
        raise ModelError(f"{path} is damaged or missing. Copy or export it again. The cause: {error}") from error
    # glibc would keep the file's parsed copy, which is free by now.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    return session
