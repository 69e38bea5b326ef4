"""A run's output folder: one run at a time, and a finished model is never overwritten."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.hub import folder as layout
from spl_uad_hf.hub.seen import SEEN_FILE
from spl_uad_hf.training.checkpoints import LATEST, find_checkpoint, list_checkpoints, resume_hint

LOCK_FILE = ".lock"
STAGING_FOLDER = ".partial-model"
_WRITTEN = (
    layout.WEIGHTS_FILE,
    layout.PROCESSOR_FILE,
    layout.RECORD_FILE,
    layout.CARD_FILE,
    layout.ADAPTER_FOLDER,
    layout.ADAPTER_WEIGHTS_FILE,
    SEEN_FILE,
)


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
        for leftover in output_dir.glob(".partial-*/"):
            shutil.rmtree(leftover)
        yield
    finally:
        if not list_checkpoints(output_dir) or (output_dir / layout.CONFIG_FILE).exists():
            with suppress(OSError):  # Windows cannot remove a file that is held.
                (output_dir / LOCK_FILE).unlink()
        lock.release()


@contextmanager
def staged_model(output_dir: Path) -> Iterator[Path]:
    """Yield a folder for the model's files, and then move them in. The config, which marks a model, comes last."""
    staging = output_dir / STAGING_FOLDER
    staging.mkdir()
    try:
        yield staging
        for path in sorted(staging.iterdir(), key=lambda path: path.name == layout.CONFIG_FILE):
            shutil.rmtree(output_dir / path.name, ignore_errors=True)
            path.replace(output_dir / path.name)
    except (OSError, SafetensorError) as error:
        raise TrainingError(
            f"The model cannot be written ({error}). Free some space. {resume_hint(output_dir)}"
        ) from error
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
    elif present := [name for name in _WRITTEN if (output_dir / name).exists()]:
        raise TrainingError(f"Training would overwrite {output_dir / present[0]}. Choose a new --output_dir.")
