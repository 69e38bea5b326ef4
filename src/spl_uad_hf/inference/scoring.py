"""Run a model over a dataset, a batch at a time, in one process or several."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from spl_uad_hf.data.rows import read_frames
from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.inference.prefetching import batches_ahead
from spl_uad_hf.inference.runtime import Runtime
from spl_uad_hf.media.crops import CropSettings, crop_face, to_pixel_values
from spl_uad_hf.progress import seconds_between_updates

if TYPE_CHECKING:
    from datasets import Dataset

Logits = list[NDArray[np.float32]]  # Of one presentation: a (faces, 2) array a frame.


class _Face(NamedTuple):
    row: int
    frame: int
    crop: NDArray[np.uint8]


def score_dataset(
    runtime: Runtime, dataset: "Dataset", *, batch_size: int = 16, description: str = "Scoring"
) -> list[Logits | None]:
    """Return each row's raw logits in row order, and None for a row that cannot be read.

    Where `torch.distributed` is initialised, every process must call this, and each gets the whole result.
    """
    results = score_rows(runtime, dataset, batch_size=batch_size, description=description)
    return [None if isinstance(result, str) else result for result in results]


def score_rows(
    runtime: Runtime, dataset: "Dataset", *, batch_size: int = 16, description: str = "Scoring"
) -> list[Logits | str]:
    """Like `score_dataset`, but a row that cannot be read gives the reason."""
    if batch_size < 1:
        raise SettingsError(f"--batch_size is {batch_size}. Give 1 or more.")
    group = _process_group()
    rank, size = (group.get_rank(), group.get_world_size()) if group else (0, 1)
    share = range(rank, len(dataset), size)
    with tqdm(share, desc=description, unit="file", disable=rank > 0, mininterval=seconds_between_updates()) as rows:
        results = _score_share(runtime, ((index, dataset[index]) for index in rows), batch_size)
    if group:
        shares: list[Any] = [None] * size
        group.all_gather_object(shares, results)
        results = {index: result for part in shares for index, result in part.items()}
    return [results[index] for index in range(len(dataset))]


def is_main_process() -> bool:
    """Whether this is the one process that writes results."""
    group = _process_group()
    return group is None or group.get_rank() == 0


def _score_share(
    runtime: Runtime, rows: Iterable[tuple[int, dict[str, Any]]], batch_size: int
) -> dict[int, Logits | str]:
    failures: dict[int, str] = {}
    faces = _faces(rows, runtime.crop, failures)
    logits: dict[int, dict[int, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for batch in batches_ahead(faces, batch_size):
        outputs = runtime.branch_logits(to_pixel_values([face.crop for face in batch], runtime.crop))
        # Plain floats: a view would keep the runtime's own buffer alive.
        for face, output in zip(batch, outputs.tolist(), strict=True):
            logits[face.row][face.frame].append(output)
    scored = {row: [np.array(frame, dtype=np.float32) for frame in frames.values()] for row, frames in logits.items()}
    # Failures come last, so a video that broke halfway is not judged on its first half.
    return {**scored, **failures}


def _faces(
    rows: Iterable[tuple[int, dict[str, Any]]], settings: CropSettings, failures: dict[int, str]
) -> Iterator[_Face]:
    for index, row in rows:
        if row["error"]:
            failures[index] = row["error"]
            continue
        try:
            for number, frame in enumerate(read_frames(row)):
                for box in frame.boxes:
                    yield _Face(index, number, crop_face(frame.picture, box, settings))
        except MediaError as error:
            failures[index] = str(error)


def _process_group() -> Any:
    # Looked up and never imported: whoever started a process group has imported it, and an export needs no torch.
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
