"""The submission file of the UniAttackData challenges."""

import dataclasses
import logging
import zipfile
from pathlib import Path
from typing import Literal

from datasets import Dataset, concatenate_datasets

from spl_uad_hf.data.loading import ALL, load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers import Data, list_data
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.score_files import REASON_COLUMN, SCORE_COLUMN
from spl_uad_hf.evaluation.score_table import ScoreTable
from spl_uad_hf.fusion import Branches
from spl_uad_hf.hub.folder import STARTER
from spl_uad_hf.inference.runtimes import folder_of, open_runtime
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.labels import ATTACK, LIVE, TEST, VALIDATION
from spl_uad_hf.storage import atomic_folder, require_empty

logger = logging.getLogger(__name__)

SUBMISSION_FILE = "submission.txt"


def write_submission(
    data: Data,
    output_dir: str | Path,
    *,
    model: str | Path = STARTER,
    probability_of: Literal["attack", "live"] = "attack",
    split: str | None = None,
    options: DataOptions | None = None,
    batch_size: int = 16,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    branches: Branches | None = None,
) -> list[str]:
    """Write a line of `path score` for each listed file, in order, as text and as a zip.

    The data needs no labels. By default the lines are those of `validation` and then `test`, or all where the data
    has neither. A file that cannot be judged keeps its line, as a certain attack, and its path is returned.
    """
    if probability_of not in (ATTACK, LIVE):
        raise SettingsError(f"A submission holds the probability of attack or of live, not of {probability_of!r}.")
    output_dir, origin = require_empty(output_dir), folder_of(model, revision)
    runtime = open_runtime(origin or model, device=device, dtype=dtype, branches=branches)
    dataset = _load(
        data, split, dataclasses.replace(options or DataOptions(), allow_unlabelled=True).for_model(origin)
    )
    paths = dataset["path"][:]
    for path in paths:
        if len(path.split()) > 1:
            raise DataError(
                f"The path {path!r} holds a space, which a submission keeps for the score. Rename the file."
            )

    table = ScoreTable.build(dataset, score_rows(runtime, dataset, batch_size=batch_size), runtime.fusion)
    failed = [paths[index] for index in table.failures.index]
    scores = table.scores[SCORE_COLUMN].reindex(range(len(paths)), fill_value=1.0)
    lines = [
        f"{path} {score if probability_of == ATTACK else 1 - score:.6f}\n"
        for path, score in zip(paths, scores, strict=True)
    ]
    if not is_main_process():
        return failed

    with atomic_folder(output_dir) as folder:
        text = folder / SUBMISSION_FILE
        text.write_text("".join(lines), encoding="utf-8", newline="\n")
        with zipfile.ZipFile(text.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(text, text.name)
    if failed:
        logger.warning(
            "%d files could not be judged, and are scored as attacks. The first is %r.", len(failed), failed[0]
        )
    if refused := (table.scores[REASON_COLUMN] != "").sum():
        logger.warning("%d files show no face that can be judged, and are scored as attacks.", refused)
    logger.info("Wrote %d lines, with the probability of %s, to %s", len(lines), probability_of, output_dir)
    return failed


def _load(data: Data, split: str | None, options: DataOptions) -> Dataset:
    listings = list_data(data, options)
    if len(listings) > 1:
        raise SettingsError("A submission keeps one dataset's order. Write one for each --data, and join the files.")
    listed = {entry.split for entry in listings[0].entries}
    splits = [split] if split else [name for name in (VALIDATION, TEST) if name in listed] or [ALL]
    return concatenate_datasets([load_split(data, name, options) for name in splits])
