"""An export as a `Runtime`. No torch here."""

import ctypes
import json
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
from spl_uad_hf.fusion import Branches
from spl_uad_hf.hub.export import ATTACK_SCORE, BRANCH_LOGITS, PATCH_LOGITS, PIXEL_VALUES, TYPE_LOGITS, read_export
from spl_uad_hf.hub.folder import ONNX_FILE
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.sessions import import_onnxruntime, parse_model

# ONNX Runtime fixes a session's threads when it opens. Inputs that share one with many threads take a tenth longer,
# so they get a second, with one thread and its own copy of the weights, for a graph of up to this many bytes.
LARGEST_COPY, LARGEST_COPY_IN_SERVICE = 512e6, 45e6


class OnnxRuntime:
    """Scores faces on the CPU: on every core, or in the caller's thread while other inputs keep the cores busy.

    Args:
        folder: An export.
        branches: With one, the other is cut out of the graph as it is read.
    """

    def __init__(self, folder: Path, branches: Branches | None = None) -> None:
        self.folder, self._cores, self._opening = folder.absolute(), count_cores(), threading.Lock()
        self.crop, self.quality, fusion = read_export(folder)
        self.fusion, self._branches = fusion.only(branches), branches
        self._is_on = np.isin(FAMILIES, self.fusion.branches)
        self._stamp = self._stamp_now()
        self._sessions = {self._cores: _open_session(folder / ONNX_FILE, self._cores, branches)}
        self._size = (folder / ONNX_FILE).stat().st_size
        self._crowded_threads = 1 if self._size <= LARGEST_COPY else self._cores
        _open_runtimes.add(self)
        signature = [(each.name, each.shape[1:]) for each in self.session.get_inputs()]
        if signature != [(PIXEL_VALUES, list(self.crop.input_shape))]:
            raise ModelError(f"{folder / ONNX_FILE} does not belong with the files beside it. Export again.")
        outputs = [each.name for each in self.session.get_outputs()]
        self.evidence_names = [name for name in outputs if name not in (BRANCH_LOGITS, ATTACK_SCORE)]
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.type_names = {name: json.loads(metadata[name]) for name in outputs if name in metadata}

    def __reduce__(self) -> tuple[type["OnnxRuntime"], tuple[Path, Branches | None]]:
        return type(self), (self.folder, self._branches)

    @property
    def session(self) -> Any:
        return self._session_with(self._cores)

    def settle(self) -> None:
        """Take now all the memory that a service will need. Opening costs twice a graph's size for a moment."""
        if self._size > LARGEST_COPY_IN_SERVICE:
            self._crowded_threads = self._cores
        self._session_with(self._crowded_threads)

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.where(self._is_on, self._run([BRANCH_LOGITS], pixel_values)[0], np.float32("nan"))

    def evidence(self, pixel_values: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        return dict(zip(self.evidence_names, self._run(self.evidence_names, pixel_values), strict=False))

    def _run(self, names: list[str], pixel_values: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        session = self._session_with(self._crowded_threads if 2 * count_busy() > self._cores else self._cores)
        # One face's products run at the processor's peak, so a batch would cost memory and gain nothing.
        rows = [session.run(names, {PIXEL_VALUES: face[None]}) for face in pixel_values]
        return [np.concatenate(output) for output in zip(*rows, strict=True)]

    def _session_with(self, threads: int) -> Any:
        with self._opening:
            if threads not in self._sessions and self._stamp_now() == self._stamp:
                self._sessions[threads] = _open_session(self.folder / ONNX_FILE, threads, self._branches)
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


def _open_session(path: Path, threads: int, branches: Branches | None) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    # With 0, it takes the machine's physical cores, which beats a thread for each logical one.
    options.intra_op_num_threads = 0 if threads == os.cpu_count() else threads
    # Between faces, idle threads would spin on the cores that decode the next picture.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Within a face, its default spins for so long that a busy machine takes half as long again.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    try:
        graph = _one_branch(path, branches) if branches in FAMILIES else path
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base.
        raise ModelError(f"{path} is damaged or missing. Copy or export it again. The cause: {error}") from error
    # glibc would keep the file's parsed copy, which is free by now.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    return session


def _one_branch(path: Path, family: str) -> bytes:
    """Return a graph whose two logits are both this family's. ONNX Runtime runs every node, whatever is asked for."""
    model = parse_model(path.read_bytes())
    (graph,) = model.graph
    (stack,) = (node for node in graph.node if BRANCH_LOGITS in node.output)
    stack.input[:] = [stack.input[FAMILIES.index(family)]] * len(FAMILIES)
    needed = {BRANCH_LOGITS, PATCH_LOGITS.format(family), TYPE_LOGITS.format(family)}
    for number, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[number]
        else:
            needed.update(filter(None, node.input))
    for values in (graph.output, graph.initializer, graph.value_info):
        for number in reversed(range(len(values))):
            if needed.isdisjoint(values[number].name):
                del values[number]
    return model.SerializeToString()
