"""Measure a model on labelled data, at the threshold that it stores."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.rows import read_frame
from spl_uad_hf.data.sources import Data
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.report import render_report
from spl_uad_hf.evaluation.results import check_output_dir, write_results
from spl_uad_hf.evaluation.score_files import average_by_video, require_videos
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.hub.folder import STARTER, resolve_model
from spl_uad_hf.hub.seen import ROLES, read_seen
from spl_uad_hf.inference.opening import open_runtime
from spl_uad_hf.inference.runtime import Runtime
from spl_uad_hf.inference.score_table import ScoreTable, describe_problems
from spl_uad_hf.inference.scoring import Logits, is_main_process, score_rows
from spl_uad_hf.media.crops import crop_face
from spl_uad_hf.text import plain_text

logger = logging.getLogger(__name__)


def evaluate_model(
    data: Data,
    output_dir: str | Path,
    *,
    model: str | Path = STARTER,
    split: str | None = None,
    options: DataOptions | None = None,
    per_video: bool = False,
    embed_faces: bool = False,
    batch_size: int = 16,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
) -> Metrics:
    """Write `scores.csv`, `metrics.json` and `report.html`, and return the metrics.

    Args:
        data: As for `load_faces`.
        output_dir: The files of an earlier evaluation there are replaced.
        model: A folder, a Hub id or "starter".
        split: By default `test`, or everything where the data has no splits. "all" takes every split.
        options: How to read the data.
        per_video: Average the rows of each recording, and count it once.
        embed_faces: Show the faces of the worst mistakes in the report.
    """
    output_dir = Path(output_dir)
    check_output_dir(output_dir)
    runtime = open_runtime(str(model), revision=revision, device=device, dtype=dtype)
    seen = read_seen(resolve_model(str(model), revision)) or {}
    dataset = load_split(data, split, options)
    if per_video:
        require_videos(dataset["video"])

    results = score_rows(runtime, dataset, batch_size=batch_size)
    table = ScoreTable.build(dataset, results, runtime.fusion)
    presentations = average_by_video(table.scores) if per_video else table.scores
    metrics = measure_table(presentations, threshold=THRESHOLD, threshold_source=runtime.fusion.threshold_source)
    digests = dataset["digest"][:]
    overlap = {role: sum(digest in seen[role] for digest in digests) if role in seen else None for role in ROLES}
    metrics |= {"failures": table.count_failures(), "overlap": overlap}
    if not is_main_process():
        return metrics

    notes = _describe_overlap(overlap, len(dataset)) + describe_problems(metrics)
    table.log_failures()
    for note in notes:
        logger.warning("%s", note)

    def read_face(index: int) -> NDArray[np.uint8]:
        return _worst_face(runtime, dataset, index, results[index])  # type: ignore[arg-type]

    name = Path(model).resolve().name if Path(model).exists() else str(model)
    title = plain_text(f"Evaluation of {name}" + (f" (split: {split})" if split else ""))
    report = render_report(
        presentations, metrics, title=title, notes=notes, read_face=read_face if embed_faces else None
    )
    write_results(output_dir, table.scores, metrics, report)
    logger.info("Wrote scores.csv, metrics.json and report.html to %s", output_dir)
    return metrics


def _describe_overlap(overlap: dict[str, int | None], total: int) -> list[str]:
    notes = [
        f"{count:,} of these {total:,} files overlap the model's {role} data, which flatters the rates."
        for role, count in overlap.items()
        if count
    ]
    if unknown := [role for role, count in overlap.items() if count is None]:
        notes.append(f"Could not check for reused files: the model has no record of its {' or '.join(unknown)} data.")
    return notes


def _worst_face(runtime: Runtime, dataset: Dataset, index: int, logits: Logits) -> NDArray[np.uint8]:
    log_odds = [runtime.fusion.log_odds(faces) for faces in logits]
    number = int(np.argmax([faces.max() for faces in log_odds]))
    frame = read_frame(dataset[index], number)
    box = frame.boxes[int(log_odds[number].argmax())]
    return crop_face(frame.picture, box, replace(runtime.crop, close_up_width=None))
