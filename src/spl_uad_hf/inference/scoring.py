"""From inputs, or a dataset's rows, through the gate and the model to their logits."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from spl_uad_hf.cores import count_busy, count_cores, in_parallel, working
from spl_uad_hf.data.rows import examined_stills
from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.inference.runtimes import OnnxRuntime, Runtime
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.media.gate import Examination, Still, admit
from spl_uad_hf.text import seconds_between_updates
from spl_uad_hf.verdicts import Presentation, ScoredFrame

if TYPE_CHECKING:
    from datasets import Dataset

Result = Presentation | str  # The text says why an input cannot be read.
Stills = Iterable[tuple[Still, Examination]]


class _Frame(NamedTuple):
    """A frame, and the crops of its faces for as long as it lacks their logits."""

    scored: ScoredFrame
    crops: list[NDArray[np.uint8]]
    per_second: int


class Prepared(NamedTuple):
    """An input's frames, which hold no picture any more, or why it cannot be read."""

    frames: list[_Frame]
    error: str | None = None

    @property
    def result(self) -> Result:
        if self.error is not None:
            return self.error
        return Presentation([frame.scored for frame in self.frames], self.frames[-1].per_second if self.frames else 1)


def prepare(stills: Stills, runtime: Runtime, is_burst: bool = False) -> Prepared:
    """Crop the faces that the gate admits. A video that breaks halfway is not judged on its first half."""
    frames: Iterator[_Frame] = (_crop(still, examination, runtime) for still, examination in stills)
    try:
        first = list(islice(frames, 1))
        frames = chain(first, frames)
        has_many = is_burst or any(frame.per_second > 1 for frame in first)
        if has_many and isinstance(runtime, OnnxRuntime) and count_busy() < count_cores():
            # Idle cores score its faces while this one decodes and searches the next frames.
            frames = in_parallel(lambda frame: _score([frame], runtime, 1)[0], frames)
        return Prepared(list(frames))
    except MediaError as error:
        return Prepared([], str(error))


def _crop(still: Still, examination: Examination, runtime: Runtime) -> _Frame:
    scene, (faces, reason) = examination.scene, admit(examination, runtime.quality)
    crops = [crop_face(scene.cut(still.picture), box, runtime.crop) for box, _ in faces]
    boxes = [still.to_input(box.shifted(scene.x, scene.y)) for box, _ in faces]
    # A face that the model never reached gives an error, and no verdict.
    logits, sharpness = np.full((len(faces), len(FAMILIES)), np.nan, np.float32), faces[0][1].sharpness if faces else 0
    scored = ScoredFrame(
        boxes, logits, reason, still.number, still.repeats, sharpness, examination.is_blank, still.is_followed
    )
    return _Frame(scored, crops, still.per_second)


def _score(frames: list[_Frame], runtime: Runtime, batch_size: int) -> list[_Frame]:
    """Fill in the logits that are missing, `batch_size` faces at a time, and let go of the crops."""
    faces = [face for frame in frames for face in zip(frame.crops, frame.scored.logits, strict=False)]
    for start in range(0, len(faces), batch_size):
        crops, rows = zip(*faces[start : start + batch_size], strict=True)
        for row, logits in zip(rows, runtime.branch_logits(to_pixel_values(crops, runtime.crop)), strict=True):
            row[:] = logits
    for frame in frames:
        frame.crops.clear()
    return frames


def score_input(stills: Stills, runtime: Runtime, batch_size: int, is_burst: bool = False) -> Result:
    with working():
        prepared = prepare(stills, runtime, is_burst)
        _score(prepared.frames, runtime, batch_size)
    return prepared.result


def score_stream(inputs: Iterable[Stills | Prepared], runtime: Runtime, batch_size: int) -> Iterator[Result]:
    """Yield each input's result in order. Every core takes an input, so `Stills` should read nothing until asked."""

    def work(stills: Stills | Prepared) -> Prepared:
        prepared = stills if isinstance(stills, Prepared) else prepare(stills, runtime)
        if isinstance(runtime, OnnxRuntime):
            _score(prepared.frames, runtime, batch_size)
        return prepared

    def finish(batch: list[Prepared]) -> list[Result]:
        # torch wants batches, and the caller's thread, which holds its device and its modes.
        _score([frame for prepared in batch for frame in prepared.frames], runtime, batch_size)
        return [prepared.result for prepared in batch]

    batch: list[Prepared] = []
    ready = in_parallel(work, inputs, ahead=batch_size)
    while True:
        try:
            batch.append(next(ready))
        except StopIteration:
            break
        except Exception:  # The caller's iterable has raised. What it gave before is still judged.
            yield from finish(batch)
            raise
        waiting = sum(len(frame.crops) for prepared in batch for frame in prepared.frames)
        if not waiting or max(waiting, len(batch)) >= batch_size:
            yield from finish(batch)
            batch = []
    yield from finish(batch)


def score_rows(
    runtime: Runtime, dataset: "Dataset", *, batch_size: int = 16, description: str = "Scoring"
) -> list[Result]:
    """Return each row's result in row order.

    Where `torch.distributed` is initialised, every process must call this, and each gets the whole result.
    """
    if batch_size < 1:
        raise SettingsError(f"--batch_size is {batch_size}. Give 1 or more.")
    group = _process_group()
    rank, size = (group.get_rank(), group.get_world_size()) if group else (0, 1)
    share = range(rank, len(dataset), size)
    with tqdm(share, desc=description, unit="file", disable=rank > 0, mininterval=seconds_between_updates()) as rows:
        stills = (examined_stills(dataset[index]) for index in rows)
        shares: list[Any] = [list(score_stream(stills, runtime, batch_size))] * size
    if group:
        group.all_gather_object(shares, shares[0])
    return [shares[index % size][index // size] for index in range(len(dataset))]


def is_main_process() -> bool:
    """Whether this is the one process that writes results."""
    group = _process_group()
    return group is None or group.get_rank() == 0


def _process_group() -> Any:
    # Looked up and never imported: whoever started a process group has imported it, and an export needs no torch.
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
