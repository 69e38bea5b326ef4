"""Several detectors on the same pictures: their rates, and each one's difference from the first."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.evaluation.differences import aligned_difference
from spl_uad_hf.evaluation.joining import Joined, join_scores
from spl_uad_hf.evaluation.measuring import ScoreFile
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.results import EVALUATION, METRICS_FILE, SCORES_FILE, Outputs, to_json
from spl_uad_hf.evaluation.score_files import SCORE_COLUMN, average_by_video, write_scores
from spl_uad_hf.labels import LIVE
from spl_uad_hf.text import plain_text

FORMAT_VERSION = 1
COMPARISON_FILE = "comparison.json"
PLOT_FILE = "det.png"
MISSING_FILE = "missing.csv"
COMPARISON = Outputs("a comparison", (COMPARISON_FILE, PLOT_FILE, MISSING_FILE), ".comparison_digests.json")


def compare_files(
    files: Sequence[str | Path] | Mapping[str, str | Path | ScoreFile],
    output_dir: str | Path | None = None,
    *,
    per_video: bool = False,
) -> Metrics:
    """Return the content of `comparison.json`.

    Args:
        files: Score files or folders of `evaluate`, or a mapping from the detectors' names to them. A `ScoreFile`
            also says how to read one. The others are set against the first.
        output_dir: Where to write `comparison.json`, `det.png` and `missing.csv`.
        per_video: Average the common rows of each recording, and count it once.
    """
    named = files if isinstance(files, Mapping) else dict(zip(name_detectors(files), files, strict=True))
    if len(named) < 2:
        raise SettingsError("A comparison needs two score files or more. For one, use spl-uad metrics.")
    if output_dir is not None:
        COMPARISON.check(output_dir)
    detectors = {name: _locate(file) for name, file in named.items()}
    joined = join_scores({name: file.read(require_labels=False) for name, file in detectors.items()})
    tables = {name: average_by_video(table) if per_video else table for name, table in joined.tables.items()}

    thresholds, figures = {}, {}
    for name, file in detectors.items():
        threshold, source = file.find_threshold(tables[name], per_video)
        thresholds[name], source = (threshold, source) if source else _stored_threshold(file)
        figures[name] = file.measure(tables[name], thresholds[name], source)
        figures[name]["missing"] = _count(joined.left_out[joined.lacks[name]])
    first, *others = detectors
    comparison = {
        "format_version": FORMAT_VERSION,
        "baseline": first,
        "num_live": figures[first]["num_live"],
        "num_attack": figures[first]["num_attack"],
        "left_out": _count(joined.left_out),
        "detectors": figures,
        "differences": {
            name: aligned_difference(tables[name], tables[first], thresholds=(thresholds[name], thresholds[first]))
            for name in others
        },
    }
    if output_dir is not None:
        _write(output_dir, comparison, tables, joined)
    return comparison


def name_detectors(paths: Sequence[str | Path]) -> list[str]:
    """Name each detector by the last part of its path that tells it from the others, as in `NAME/scores.csv`."""
    places = [Path(path).expanduser().absolute() for path in paths]
    places = [place.parent if place.name == SCORES_FILE else place for place in places]
    parts = [(place.resolve() if place.is_dir() else place.with_suffix("")).parts[::-1] for place in places]
    for names in (*zip(*parts, strict=False), list(map(str, paths))):
        if len(set(names)) == len(paths):
            return list(map(plain_text, names))
    raise SettingsError("The same score file is given twice. To compare two ways to read it, name each: NAME=FILE.")


def _locate(given: str | Path | ScoreFile) -> ScoreFile:
    file = given if isinstance(given, ScoreFile) else ScoreFile(given)
    path = Path(file.path).expanduser()
    return replace(file, path=path / SCORES_FILE if path.is_dir() else path)


def _stored_threshold(file: ScoreFile) -> tuple[float | None, str | None]:
    """The model's own, where the scores are read as `evaluate` wrote them."""
    scores = Path(file.path)
    metrics = scores.with_name(METRICS_FILE)
    is_as_written = file.score_column == SCORE_COLUMN and not file.higher_is_live
    if not (is_as_written and EVALUATION.wrote(metrics) and EVALUATION.wrote(scores)):
        return None, None
    stored = json.loads(metrics.read_bytes())
    return stored["threshold"], stored["threshold_source"]


def _count(pictures: pd.DataFrame) -> dict[str, int]:
    live, unlabelled = (int((pictures["label"] == label).sum()) for label in (LIVE, ""))
    return {"live": live, "attack": len(pictures) - live - unlabelled, "unlabelled": unlabelled}


def _write(folder: str | Path, comparison: Metrics, tables: Mapping[str, pd.DataFrame], joined: Joined) -> None:
    from spl_uad_hf.evaluation.plots import draw_comparison

    missing = pd.concat(joined.left_out[lacks].assign(missing_from=name) for name, lacks in joined.lacks.items())
    with COMPARISON.replacing(folder) as paths:
        paths[COMPARISON_FILE].write_text(to_json(comparison) + "\n", encoding="utf-8")
        paths[PLOT_FILE].write_bytes(draw_comparison(tables, comparison["detectors"]))
        write_scores(missing, paths[MISSING_FILE])
