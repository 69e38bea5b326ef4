"""The float32 export of a model, made on first use and kept, so that later starts need no torch.

Its folder is named by a digest of the model's weights, of its settings and of this package's code. So nothing is
ever out of date: a change to any of them names another folder.
"""

import getpass
import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from huggingface_hub import constants

from spl_uad_hf.errors import ModelError
from spl_uad_hf.export.exporting import finish_export
from spl_uad_hf.export.runtime import OnnxRuntime
from spl_uad_hf.fusion import Branches
from spl_uad_hf.hub.export import read_export
from spl_uad_hf.hub.folder import ADAPTER_CONFIG_FILE, CONFIG_FILE, ONNX_FILE, RECORD_FILE, read_config, read_record
from spl_uad_hf.storage import atomic_folder, private_folder

if TYPE_CHECKING:
    from spl_uad_hf.model.modeling import SPLUADModel

logger = logging.getLogger(__name__)

NUM_KEPT = 8
_HALF = 32  # A name's first half is of the code, and its second of the model.
_PACKAGE = Path(__file__).parents[1]
_MODEL_FILES = (CONFIG_FILE, ADAPTER_CONFIG_FILE, RECORD_FILE, "*.safetensors*")
_PINNED = re.compile(r".+@[0-9a-f]{40}")


def open_graph(
    folder: Path, load: Callable[[], "SPLUADModel"], branches: Branches | None = None
) -> "OnnxRuntime | SPLUADModel":
    """Return the runtime of a model's graph, or the model that `load` gives where it can have none."""
    if (digest := model_digest(folder)) is None:
        return load()
    for root in _roots():
        if runtime := _open(root / digest, branches):
            return runtime
    model = load()
    # Without a threshold there is no export. And the files may have been replaced while they were read.
    if not model.fusion.threshold_source or model_digest(folder) != digest:
        return model
    for root in _roots():
        try:
            return _build(model, root / digest, branches)
        except OSError as error:
            cause = f"{error}. Put a folder that you can write to in HF_ASSETS_CACHE."
        except ModelError as error:
            cause = str(error)
            break
    logger.warning("Judging with torch, which starts more slowly, since the graph cannot be kept: %s", cause)
    return model


def model_digest(folder: Path) -> str | None:
    """Name all that a model's graph depends on. None where its backbone may change under the same name."""
    folders = [folder]
    if not (folder / CONFIG_FILE).exists():
        if not (backbone := read_config(folder, ADAPTER_CONFIG_FILE).get("backbone_name")):
            folders.append(folder.parent)
        elif not all(map(_PINNED.fullmatch, str(backbone).split("+"))):
            return None
    files = [path for each in folders for pattern in _MODEL_FILES for path in sorted(each.glob(pattern))]
    try:
        return _digest(sorted(_PACKAGE.rglob("*.py"))) + _digest(files)
    except OSError:  # Opening the model will say what is wrong.
        return None


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:_HALF]


def _roots() -> Iterator[Path]:
    """The Hub's place for a library's own files, and for a home that cannot be written, a temporary folder."""
    yield Path(constants.HF_ASSETS_CACHE, "spl-uad-hf", "graphs")
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        spare = Path(tempfile.gettempdir(), f"spl-uad-hf-{user}")
        spare.mkdir(mode=0o700, exist_ok=True)
        # Anyone may have made it first, and their graph would decide who is live.
        status = spare.lstat()
        if not hasattr(os, "getuid") or (status.st_uid == user and not status.st_mode & 0o077):
            yield spare


def _open(entry: Path, branches: Branches | None) -> OnnxRuntime | None:
    """None for a graph that is missing or damaged. With other bytes than it was written with, it has no threshold."""
    try:
        runtime = OnnxRuntime(entry, branches)
        runtime.fusion.require_calibration()
    except (ModelError, OSError):
        return None
    with suppress(OSError):  # A cache in a read-only image serves too.
        os.utime(entry)
    return runtime


def _build(model: "SPLUADModel", entry: Path, branches: Branches | None) -> OnnxRuntime:
    from spl_uad_hf.export.graph import write_graph

    with FileLock(private_folder(entry.parent) / "building.lock"):
        if runtime := _open(entry, branches):  # Another process has built it meanwhile.
            return runtime
        shutil.rmtree(entry, ignore_errors=True)
        with atomic_folder(entry) as partial:
            if not any(_reuse(other, model, partial) for other in entry.parent.glob(f"{entry.name[:_HALF]}*")):
                logger.info("Building this model's ONNX graph, once, in %s.", entry.parent)
                write_graph(model, "fp32", partial / ONNX_FILE, is_portable=False)
                finish_export(model, partial, "fp32")
        others = sorted(set(entry.parent.glob("[0-9a-f]" * len(entry.name))) - {entry}, key=os.path.getmtime)
        for old in others[: max(0, len(others) + 1 - NUM_KEPT)]:
            shutil.rmtree(old, ignore_errors=True)
        return OnnxRuntime(entry, branches)


def _reuse(other: Path, model: "SPLUADModel", folder: Path) -> bool:
    """Take the graph of the same weights under other settings, as after `calibrate`, if it passes the check."""
    from spl_uad_hf.export.fused_score import copy_graph

    with suppress(ModelError, FileNotFoundError):
        if (read_record(other) or {}).get("weights_digest") == model.weights_digest:
            read_export(other).fusion.require_calibration()
            copy_graph(other / ONNX_FILE, model.fusion, folder / ONNX_FILE)
            finish_export(model, folder, "fp32")
            return True
    return False
