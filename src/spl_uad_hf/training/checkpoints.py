"""A run's folder: one run at a time, its checkpoints, and its finished model, which is never overwritten."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.hub import folder as layout
from spl_uad_hf.hub.card import place_card
from spl_uad_hf.model import adapter
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.storage import atomic_file, atomic_folder, clear_leftovers, move_content

LATEST = "latest"
STATE_FILE = "state.json"
OPTIMIZER_FILE = "optimizer.safetensors"
BEST_FILE = "best_adapter.safetensors"
_FINGERPRINTS = ("data", "boxes", "subjects", "videos", "sources", "descriptions", "weights to start from")
LOCK_FILE = ".lock"
LOGS_FOLDER = "logs"
STAGING_FOLDER = ".partial-model"
MOVING_FILE = ".partial-moving.json"  # While the model is moved in: which files are ours, should the run be killed.
_WRITTEN = (
    layout.WEIGHTS_FILE,
    layout.PROCESSOR_FILE,
    layout.RECORD_FILE,
    layout.CODE_FILE,
    layout.ADAPTER_FOLDER,
    layout.ADAPTER_WEIGHTS_FILE,
    layout.SEEN_FILE,
)


@dataclass
class Progress:
    """How far a run has come.

    Attributes:
        identity: The settings and the data that decide the weights. A resumed run must have the same.
        step: Steps done.
        history: The result of each validation.
        best_step: The last step from which `best` holds a branch.
        scaler: The state of float16's gradient scaler.
        best: Each branch as it validated best.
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
    """Write the adapter, the best one so far and the optimiser whole, and only then remove older checkpoints."""
    older, target = list_checkpoints(output_dir), output_dir / f"checkpoint-{progress.step}"
    state = {name: value for name, value in vars(progress).items() if name != "best"}
    moments = {
        f"{number}.{name}": tensor.cpu()
        for number, own in optimizer.state_dict()["state"].items()
        for name, tensor in own.items()
    }
    try:
        with atomic_folder(target) as folder:
            adapter.save_adapter(model.encoder, folder)
            save_file(moments, folder / OPTIMIZER_FILE)
            save_file(progress.best, folder / BEST_FILE)
            (folder / STATE_FILE).write_text(
                json.dumps({"format_version": layout.FORMAT_VERSION, **state}), encoding="utf-8"
            )
    except (OSError, SafetensorError) as error:
        raise _write_failure(target, error, output_dir) from error
    for path in older:
        # Only our own files, and first the one that marks a checkpoint.
        for name in (STATE_FILE, *(written.name for written in target.iterdir())):
            (path / name).unlink(missing_ok=True)
        with suppress(OSError):
            path.rmdir()


def stored_identity(folder: Path) -> dict[str, Any]:
    return dict(layout.read_config(folder, STATE_FILE)["identity"])


def load_checkpoint(
    folder: Path, model: SPLUADModel, optimizer: torch.optim.Optimizer, identity: dict[str, Any]
) -> Progress:
    """Put a checkpoint's state into the model and the optimiser."""
    state = layout.read_config(folder, STATE_FILE)
    del state["format_version"]
    _require_same(folder, state["identity"], identity)
    try:
        adapter.load_adapter_weights(model.encoder, folder)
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


def _write_failure(target: Path, error: Exception, output_dir: Path) -> TrainingError:
    cause = error.__cause__ or error
    return TrainingError(f"{target} cannot be written ({cause}). Free some space. {resume_hint(output_dir)}")


def resume_hint(output_dir: Path) -> str:
    checkpoints = list_checkpoints(output_dir)
    if not checkpoints:
        return "No checkpoint had been written yet."
    return f"{checkpoints[-1]} is intact: go on from it with --resume_from_checkpoint {LATEST}."


@contextmanager
def claimed(output_dir: Path, checkpoint_name: str | None) -> Iterator[None]:
    """Hold the folder for one run, after checking that the run would overwrite nothing."""
    _check(output_dir, checkpoint_name)
    output_dir.mkdir(parents=True, exist_ok=True)
    lock = FileLock(output_dir / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise TrainingError(
            f"Another run is writing to {output_dir}. Wait for it, or choose a new --output_dir."
        ) from error
    try:
        _check(output_dir, checkpoint_name)  # Another run may have finished just now.
        for name in (*_half_moved(output_dir), STAGING_FOLDER, MOVING_FILE):
            shutil.rmtree(output_dir / name, ignore_errors=True)
            (output_dir / name).unlink(missing_ok=True)
        clear_leftovers(output_dir)
        layout.mark_private(output_dir, "checkpoint-*/", f"{LOGS_FOLDER}/", ".partial-*", LOCK_FILE, layout.SEEN_FILE)
        yield
    finally:
        if not list_checkpoints(output_dir) or (output_dir / layout.CONFIG_FILE).exists():
            with suppress(OSError):  # Windows cannot remove a file that is held.
                (output_dir / LOCK_FILE).unlink()
        lock.release()


@contextmanager
def staged_model(output_dir: Path) -> Iterator[Path]:
    """Yield a folder for the model's files, and then move them in, over nothing that is there."""
    staging = output_dir / STAGING_FOLDER
    staging.mkdir()
    try:
        yield staging
        (staging / ".gitignore").unlink(missing_ok=True)  # `claimed` has added its lines to the folder's own.
        names = [path.name for path in staging.iterdir() if path.name != layout.CARD_FILE]
        _refuse_overwriting(output_dir, names)
        place_card(output_dir, (staging / layout.CARD_FILE).read_text(encoding="utf-8"))
        (staging / layout.CARD_FILE).unlink()
        with atomic_file(output_dir / MOVING_FILE) as partial:
            partial.write_text(json.dumps(names), encoding="utf-8")
        move_content(staging, output_dir)
        (output_dir / MOVING_FILE).unlink()
    except (OSError, SafetensorError) as error:
        raise _write_failure(output_dir, error, output_dir) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _check(output_dir: Path, checkpoint_name: str | None) -> None:
    if (output_dir / layout.CONFIG_FILE).exists():
        raise TrainingError(
            f"{output_dir} holds a finished model, which is never overwritten. Choose a new --output_dir."
        )
    if checkpoints := list_checkpoints(output_dir):
        resumed = find_checkpoint(checkpoint_name, output_dir)
        if resumed is None or not resumed.samefile(checkpoints[-1]):
            raise TrainingError(
                f"{output_dir} holds an unfinished run. Go on with --resume_from_checkpoint {LATEST}, "
                "or choose a new --output_dir."
            )
    else:
        _refuse_overwriting(output_dir, [layout.CARD_FILE])  # In a run that has begun, ours goes beside the user's.
    _refuse_overwriting(output_dir, [name for name in _WRITTEN if name not in _half_moved(output_dir)])


def _refuse_overwriting(output_dir: Path, names: list[str]) -> None:
    if present := [name for name in names if (output_dir / name).exists()]:
        fix = f"Move it away. {resume_hint(output_dir)}" if list_checkpoints(output_dir) else None
        raise TrainingError(
            f"Training would overwrite {output_dir / present[0]}. {fix or 'Choose a new --output_dir.'}"
        )


def _half_moved(output_dir: Path) -> list[str]:
    moving = output_dir / MOVING_FILE
    names = json.loads(moving.read_bytes()) if moving.exists() else []
    return [path.name for path in output_dir.glob("*") if path.name in names]
