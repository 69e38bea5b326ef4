"""The folder of an evaluation or a comparison. It never holds a mix of two runs, and keeps the user's own files."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Outputs:
    """The files that a command writes together.

    Attributes:
        maker: What to call a run in a message.
        record: The file that lists the contents that a run wrote, which alone the next one may replace.
    """

    maker: str
    names: tuple[str, ...]
    record: str

    def check(self, folder: str | Path) -> Path:
        """Return the folder's path. Refuse it if a run would replace anything but an earlier one's unedited files."""
        folder = output_path(folder)
        if folder.exists() and not folder.is_dir():
            raise SettingsError(f"{folder} is a file. Give a folder as --output_dir.")
        for path in (folder / name for name in self.names):
            if path.exists() and not self.wrote(path):
                raise SettingsError(
                    f"{path} exists, and is not on record as {self.maker}'s unedited file. "
                    "Move it, or choose another --output_dir."
                )
        return folder

    def wrote(self, path: Path) -> bool:
        """Tell whether a file is as a run left it."""
        try:
            recorded = set(json.loads(path.with_name(self.record).read_bytes()))
        except (OSError, ValueError, TypeError):
            return False
        return path.is_file() and _digest(path) in recorded

    @contextmanager
    def replacing(self, folder: str | Path) -> Iterator[dict[str, Path]]:
        """Yield a temporary path for each name. They replace an earlier run's files when the block ends well."""
        folder = output_path(folder)
        lock = Path(tempfile.gettempdir(), f"spl-uad-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}.lock")
        with FileLock(lock), ExitStack() as stack:
            self.check(folder)
            paths = {name: stack.enter_context(atomic_file(folder / name)) for name in self.names}
            yield paths
            mark_private(folder, *self.names, self.record)
            # Old files go only once every new one is whole. Both are on record, so that a kill here blocks no run.
            old = [folder / name for name in self.names if (folder / name).exists()]
            with atomic_file(folder / self.record) as partial:
                partial.write_text(json.dumps(sorted(map(_digest, [*old, *paths.values()]))), encoding="utf-8")
            for path in old:
                path.unlink()


EVALUATION = Outputs("an evaluation", (SCORES_FILE, METRICS_FILE, REPORT_FILE), ".digests.json")


def write_results(folder: Path, scores: pd.DataFrame, metrics: Metrics, report: str) -> None:
    """Write an evaluation's three files, in place of those of an earlier one."""
    with EVALUATION.replacing(folder) as paths:
        write_scores(scores, paths[SCORES_FILE])
        paths[METRICS_FILE].write_text(to_json(metrics) + "\n", encoding="utf-8")
        paths[REPORT_FILE].write_text(report, encoding="utf-8")


def to_json(metrics: Metrics) -> str:
    """The text of `metrics.json` or `comparison.json`."""
    return json.dumps(metrics, indent=2, allow_nan=False)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
