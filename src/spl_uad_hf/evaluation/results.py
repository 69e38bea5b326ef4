"""Write an evaluation's files, so that a folder never holds a mix of two runs."""

import hashlib
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from filelock import FileLock

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.score_files import write_scores
from spl_uad_hf.storage import atomic_file

SCORES_FILE = "scores.csv"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"


def check_output_dir(folder: Path) -> None:
    """Refuse a folder where the results would replace anything but an earlier evaluation."""
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Give a folder as --output_dir.")
    taken = [name for name in (SCORES_FILE, METRICS_FILE, REPORT_FILE) if (folder / name).exists()]
    if taken and not _holds_evaluation(folder):
        raise SettingsError(f"{folder / taken[0]} exists, and is not from an evaluation. Choose another --output_dir.")


def write_results(folder: Path, scores: pd.DataFrame, metrics: Metrics, report: str) -> None:
    """Write the three files, in place of those of an earlier evaluation."""
    lock = Path(tempfile.gettempdir(), f"spl-uad-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}.lock")
    with FileLock(lock), ExitStack() as stack:
        check_output_dir(folder)
        # Old files go only once every new one is whole. The metrics, which mark the folder as ours, never go missing.
        paths = {name: stack.enter_context(atomic_file(folder / name)) for name in (REPORT_FILE, SCORES_FILE)}
        write_scores(scores, paths[SCORES_FILE])
        paths[REPORT_FILE].write_text(report, encoding="utf-8")
        with atomic_file(folder / METRICS_FILE) as partial:
            partial.write_text(to_json(metrics) + "\n", encoding="utf-8")
            for name in paths:
                (folder / name).unlink(missing_ok=True)


def to_json(metrics: Metrics) -> str:
    """The text of `metrics.json`."""
    return json.dumps(metrics, indent=2, allow_nan=False)


def _holds_evaluation(folder: Path) -> bool:
    try:
        return {"format_version", "apcer_by_type", "failures"} <= set(json.loads((folder / METRICS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
