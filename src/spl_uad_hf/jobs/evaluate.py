"""Measure a model on labelled data, at the threshold that it stores."""

import logging
from pathlib import Path

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers import Data
from spl_uad_hf.data.rows import examined_stills
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.report import render_report
from spl_uad_hf.evaluation.results import EVALUATION, write_results
from spl_uad_hf.evaluation.score_files import average_by_video, require_videos
from spl_uad_hf.evaluation.score_table import ScoreTable, describe_problems, read_groups
from spl_uad_hf.fusion import THRESHOLD, Branches
from spl_uad_hf.hub.folder import ROLES, STARTER, read_seen
from spl_uad_hf.inference.evidence import draw_layer, find_evidence, has_maps, tinted
from spl_uad_hf.inference.runtimes import Model, Runtime, folder_of, open_runtime
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.media.crops import crop_region
from spl_uad_hf.text import plain_text
from spl_uad_hf.verdicts import Presentation

logger = logging.getLogger(__name__)


def evaluate_model(
    data: Data,
    output_dir: str | Path,
    *,
    model: Model = STARTER,
    split: str | None = None,
    options: DataOptions | None = None,
    per_video: bool = False,
    group_by: str | None = None,
    embed_faces: bool = False,
    batch_size: int = 16,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    branches: Branches | None = None,
) -> Metrics:
    """Write `scores.csv`, `metrics.json` and `report.html`, and return the metrics.

    Args:
        data: As for `load_faces`.
        output_dir: The files of an earlier evaluation there are replaced.
        model: A folder, an export, a Hub id, "starter", or a model in memory.
        split: By default `test`, or everything where the data has no splits. "all" takes every split.
        options: How to read the data.
        per_video: Average the rows of each recording, and count it once.
        group_by: A column of the manifest. Each of its values gets its own rates, and `scores.csv` keeps it.
        embed_faces: Show the faces of the worst mistakes in the report, and where their evidence lies.
        branches: "physical" or "digital" measures that branch alone.
    """
    output_dir, folder = EVALUATION.check(output_dir), folder_of(model, revision)
    runtime = open_runtime(folder or model, device=device, dtype=dtype, branches=branches)
    seen = (read_seen(folder) if folder else None) or {}
    dataset = load_split(data, split, (options or DataOptions()).for_model(folder))
    if per_video:
        require_videos(dataset["video"])
    groups = read_groups(dataset, group_by) if group_by else None
    group_by = None if groups is None else str(groups.name)

    results = score_rows(runtime, dataset, batch_size=batch_size)
    table = ScoreTable.build(dataset, results, runtime.fusion, groups)
    presentations = average_by_video(table.scores, group_by) if per_video else table.scores
    metrics = measure_table(
        presentations, threshold=THRESHOLD, threshold_source=runtime.fusion.threshold_source, group_by=group_by
    )
    digests = dataset["digest"][:]
    overlap = {role: sum(digest in seen[role] for digest in digests) if role in seen else None for role in ROLES}
    metrics |= {"failures": table.count_failures(), "overlap": overlap}
    if not is_main_process():
        return metrics

    notes = _describe_overlap(overlap, len(dataset)) + describe_problems(metrics)
    if len(runtime.fusion.branches) == 1:
        notes.append(f"These are the rates of the {runtime.fusion.branches[0]} branch alone.")
    table.log_failures()
    for note in notes:
        logger.warning("%s", note)

    def read_face(index: int) -> list[NDArray[np.uint8]]:
        return _worst_face(runtime, dataset, index, results[index])  # type: ignore[arg-type]

    name = "a model" if not folder else folder.resolve().name if Path(str(model)).exists() else str(model)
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


def _worst_face(runtime: Runtime, dataset: Dataset, index: int, presentation: Presentation) -> list[NDArray[np.uint8]]:
    """Return its crop, and where the model has maps, the same with their tint."""
    frame = presentation.frames[int(presentation.frame_log_odds(runtime.fusion).argmax())]
    box = frame.boxes[int(runtime.fusion.log_odds(frame.logits).argmax())]
    still, examination = next(each for each in examined_stills(dataset[index]) if each[0].number == frame.number)
    region, pictures = crop_region(still.picture, still.from_input(box), runtime.crop.crop_width), [still.picture]
    if has_maps(runtime):
        maps, _ = find_evidence(still, examination, box, runtime)
        pictures.append(np.asarray(tinted(still, draw_layer(still, maps))))
    return [region.cut(picture) for picture in pictures]
