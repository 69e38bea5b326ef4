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
from spl_uad_hf.hub.folder import mark_private
from spl_uad_hf.storage import atomic_file, output_path

SCORES_FILE = "scores.csv"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
_FILES = (SCORES_FILE, METRICS_FILE, REPORT_FILE)
# Lists the contents that an evaluation wrote, which alone the next one may replace.
_DIGESTS_FILE = ".digests.json"


def check_output_dir(folder: str | Path) -> Path:
    """Return the folder's path. Refuse it if the results would replace anything but an evaluation's unedited files."""
    folder = output_path(folder)
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Give a folder as --output_dir.")
    ours = _recorded_digests(folder)
    for path in (folder / name for name in _FILES):
        if path.exists() and not (path.is_file() and _digest(path) in ours):
            raise SettingsError(
                f"{path} exists, and is not on record as an evaluation's unedited file. "
                "Move it, or choose another --output_dir."
            )
    return folder


def write_results(folder: Path, scores: pd.DataFrame, metrics: Metrics, report: str) -> None:
    """Write the three files, in place of those of an earlier evaluation."""
    folder = output_path(folder)
    lock = Path(tempfile.gettempdir(), f"spl-uad-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}.lock")
    with FileLock(lock), ExitStack() as stack:
        check_output_dir(folder)
        paths = {name: stack.enter_context(atomic_file(folder / name)) for name in _FILES}
        write_scores(scores, paths[SCORES_FILE])
        paths[METRICS_FILE].write_text(to_json(metrics) + "\n", encoding="utf-8")
        paths[REPORT_FILE].write_text(report, encoding="utf-8")
        mark_private(folder, *_FILES, _DIGESTS_FILE)
        # Old files go only once every new one is whole. Both are on record, so that a kill here blocks no later run.
        old = [folder / name for name in _FILES if (folder / name).exists()]
        with atomic_file(folder / _DIGESTS_FILE) as partial:
            partial.write_text(json.dumps(sorted(map(_digest, [*old, *paths.values()]))), encoding="utf-8")
        for path in old:
            path.unlink()


def to_json(metrics: Metrics) -> str:
    """The text of `metrics.json`."""
    return json.dumps(metrics, indent=2, allow_nan=False)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recorded_digests(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / _DIGESTS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return set()
