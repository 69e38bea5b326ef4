"""From inputs, or a dataset's rows, through the gate and the model to their logits."""

import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from spl_uad_hf.data.rows import examined_stills
from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.inference.runtimes import Runtime
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.media.gate import Examination, Still, admit
from spl_uad_hf.text import seconds_between_updates
from spl_uad_hf.verdicts import Presentation, ScoredFrame

if TYPE_CHECKING:
    from datasets import Dataset

Result = Presentation | str  # The text says why an input cannot be read.


class Prepared(NamedTuple):
    """An input whose frames still lack their logits, and the crops of their faces in order."""

    result: Result
    crops: list[NDArray[np.uint8]]


def prepare(stills: Iterable[tuple[Still, Examination]], runtime: Runtime) -> Prepared:
    """Crop the faces that the gate admits. A video that breaks halfway is not judged on its first half."""
    frames, crops, per_second = [], [], 1
    try:
        for still, examination in stills:
            scene, (faces, reason) = examination.scene, admit(examination, runtime.quality)
            crops += [crop_face(scene.cut(still.picture), box, runtime.crop) for box, _ in faces]
            boxes, logits = (
                [box.shifted(scene.x, scene.y) for box, _ in faces],
                np.empty((len(faces), len(FAMILIES)), np.float32),
            )
            sharpness, per_second = faces[0][1].sharpness if faces else 0, still.per_second
            frames.append(
                ScoredFrame(boxes, logits, reason, still.number, still.repeats, sharpness, examination.is_blank)
            )
    except MediaError as error:
        return Prepared(str(error), [])
    return Prepared(Presentation(frames, per_second), crops)


def score_batch(batch: list[Prepared], runtime: Runtime, batch_size: int) -> list[Result]:
    """Fill in the logits, `batch_size` faces at a time."""
    crops = [crop for prepared in batch for crop in prepared.crops]
    chunks = (
        to_pixel_values(crops[start : start + batch_size], runtime.crop) for start in range(0, len(crops), batch_size)
    )
    logits = (row for chunk in chunks for row in runtime.branch_logits(chunk))
    for result, _ in batch:
        for frame in () if isinstance(result, str) else result.frames:
            for face in frame.logits:
                face[:] = next(logits)
    return [prepared.result for prepared in batch]


def score_stream(inputs: Iterator[Prepared], runtime: Runtime, batch_size: int) -> Iterator[Result]:
    """Yield each input's result, and prepare the next batch in a thread while the model runs."""

    def next_batch() -> tuple[list[Prepared], Exception | None]:
        batch: list[Prepared] = []
        try:
            while sum(max(1, len(each.crops)) for each in batch) < batch_size and (prepared := next(inputs, None)):
                batch.append(prepared)
        except Exception as error:  # The caller's iterable has raised. What it gave before is still judged.
            return batch, error
        return batch, None

    with ThreadPoolExecutor(max_workers=1) as pool:
        batch, error = next_batch()
        while batch and not error:
            pending = pool.submit(next_batch)
            yield from score_batch(batch, runtime, batch_size)
            batch, error = pending.result()
    yield from score_batch(batch, runtime, batch_size)
    if error:
        raise error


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
        prepared = (prepare(examined_stills(dataset[index]), runtime) for index in rows)
        shares: list[Any] = [list(score_stream(prepared, runtime, batch_size))] * size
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
