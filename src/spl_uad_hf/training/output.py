"""A run's output folder: one run at a time, and a finished model is never overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.hub import folder as layout
from spl_uad_hf.hub.card import place_card
from spl_uad_hf.hub.seen import SEEN_FILE
from spl_uad_hf.storage import atomic_file, clear_leftovers, move_content
from spl_uad_hf.training.checkpoints import LATEST, find_checkpoint, list_checkpoints, resume_hint, write_failure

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
        for name in (*_half_moved(output_dir), STAGING_FOLDER, MOVING_FILE):
            shutil.rmtree(output_dir / name, ignore_errors=True)
            (output_dir / name).unlink(missing_ok=True)
        clear_leftovers(output_dir)
        layout.mark_private(output_dir, "checkpoint-*/", f"{LOGS_FOLDER}/", ".partial-*", LOCK_FILE, SEEN_FILE)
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
        raise write_failure(output_dir, error, output_dir) from error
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
