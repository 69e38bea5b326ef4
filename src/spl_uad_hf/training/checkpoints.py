"""Checkpoints: the adapter, the best adapter so far and the optimiser. The backbone is never in them."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.hub.folder import FORMAT_VERSION, read_config
from spl_uad_hf.model.adapter import files
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.storage import atomic_folder

LATEST = "latest"
STATE_FILE = "state.json"
OPTIMIZER_FILE = "optimizer.safetensors"
BEST_FILE = "best_adapter.safetensors"
_FINGERPRINTS = ("data", "boxes", "subjects", "videos", "sources", "descriptions", "weights to start from")


@dataclass
class Progress:
    """How far a run has come.

    Attributes:
        identity: The settings and the data that decide the weights. A resumed run must have the same.
        step: Steps done.
        history: The result of each validation.
        best_step: The step of `best`.
        scaler: The state of float16's gradient scaler.
        best: The adapter that validated best.
    """

    identity: dict[str, Any]
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    best_step: int | None = None
    scaler: dict[str, Any] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)


def list_checkpoints(folder: Path) -> list[Path]:
    """Return a run's checkpoints, oldest first. One that was cut short has another name."""
    whole = (state.parent for state in folder.glob(f"checkpoint-*/{STATE_FILE}"))
    found = (path for path in whole if re.fullmatch(r"checkpoint-\d+", path.name))
    return sorted(found, key=lambda path: int(path.name.partition("-")[2]))


def find_checkpoint(name: str | None, output_dir: Path) -> Path | None:
    """Return the checkpoint that `resume_from_checkpoint` means."""
    if name is None or name.lower() in (LATEST, "true"):
        return next(reversed(list_checkpoints(output_dir)), None) if name else None
    for path in (Path(name), *reversed(list_checkpoints(Path(name)))):
        if (path / STATE_FILE).exists():
            return path
    raise TrainingError(f"{name} is not a checkpoint. Give a checkpoint-N folder, or {LATEST}.")


def save_checkpoint(
    output_dir: Path, model: SPLUADModel, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    """Write a checkpoint whole, and only then remove the older ones."""
    older, target = list_checkpoints(output_dir), output_dir / f"checkpoint-{progress.step}"
    state = {name: value for name, value in vars(progress).items() if name != "best"}
    moments = {
        f"{number}.{name}": tensor.cpu()
        for number, own in optimizer.state_dict()["state"].items()
        for name, tensor in own.items()
    }
    try:
        with atomic_folder(target) as folder:
            files.save_adapter(model.encoder, folder)
            save_file(moments, folder / OPTIMIZER_FILE)
            save_file(progress.best, folder / BEST_FILE)
            (folder / STATE_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION, **state}), encoding="utf-8")
    except (OSError, SafetensorError) as error:
        raise write_failure(target, error, output_dir) from error
    for path in older:
        # Only our own files, and first the one that marks a checkpoint.
        for name in (STATE_FILE, *(written.name for written in target.iterdir())):
            (path / name).unlink(missing_ok=True)
        with suppress(OSError):
            path.rmdir()


def stored_identity(folder: Path) -> dict[str, Any]:
    return dict(read_config(folder, STATE_FILE)["identity"])


def load_checkpoint(
    folder: Path, model: SPLUADModel, optimizer: torch.optim.Optimizer, identity: dict[str, Any]
) -> Progress:
    """Put a checkpoint's state into the model and the optimiser."""
    state = read_config(folder, STATE_FILE)
    del state["format_version"]
    _require_same(folder, state["identity"], identity)
    try:
        files.load_adapter_weights(model.encoder, folder)
        moments: dict[int, dict[str, Tensor]] = {}
        # Read and not mapped: Windows and NFS cannot remove a checkpoint that is still mapped.
        for key, tensor in load((folder / OPTIMIZER_FILE).read_bytes()).items():
            number, _, name = key.partition(".")
            moments.setdefault(int(number), {})[name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return Progress(**state, best=load((folder / BEST_FILE).read_bytes()))
    except (OSError, SafetensorError) as error:
        raise TrainingError(f"The checkpoint {folder} is damaged: {error}") from error


def _require_same(folder: Path, stored: dict[str, Any], identity: dict[str, Any]) -> None:
    changed = [name for name, value in stored.items() if identity.get(name, value) != value]
    if settings := [name for name in changed if name not in _FINGERPRINTS]:
        differences = "; ".join(f"{name} {stored[name]!r}, not {identity[name]!r}" for name in settings)
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in stored.items()}
        options = shlex.join(f"--{name}={texts[name]}" for name in settings)
        raise TrainingError(f"{folder} was trained with {differences}. Start anew, or resume with: {options}")
    if changed:
        raise TrainingError(
            f"{folder} was trained with other {changed[0]}. Resume with the same data, face detector and options, "
            "or start anew."
        )


def write_failure(target: Path, error: Exception, output_dir: Path) -> TrainingError:
    cause = error.__cause__ or error
    return TrainingError(f"{target} cannot be written ({cause}). Free some space. {resume_hint(output_dir)}")


def resume_hint(output_dir: Path) -> str:
    checkpoints = list_checkpoints(output_dir)
    if not checkpoints:
        return "No checkpoint had been written yet."
    return f"{checkpoints[-1]} is intact: go on from it with --resume_from_checkpoint {LATEST}."
