"""One HTML page that shows which attacks get through. It opens offline and runs no script."""

import io
import os
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.evaluation import summary
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.plots import data_address, draw_plots
from spl_uad_hf.evaluation.score_files import is_refused
from spl_uad_hf.labels import LIVE

NUM_MISTAKES = 10  # Of each kind.
NUM_UNREADABLE = 20
THUMBNAIL_SIZE = 112

# From a row's index in the scores to its face, and perhaps after it the face under its evidence maps.
FaceReader = Callable[[int], Sequence[NDArray[np.uint8]]]


def render_report(
    scores: pd.DataFrame,
    metrics: Metrics,
    *,
    title: str,
    notes: Sequence[str] = (),
    read_face: FaceReader | None = None,
) -> str:
    """Return the page for an evaluation's presentations and metrics. It holds faces only if `read_face` is given."""
    is_attack = scores["label"] != LIVE
    wrong = ((scores["attack_score"] > metrics["threshold"]) != is_attack) & ~is_refused(scores)
    unreadable = metrics["failures"]["files"]
    root = _local_root([*scores["path"], *(file["path"] for file in unreadable)])

    def thumbnails(index: int) -> list[str]:
        return list(map(_thumbnail, read_face(index))) if read_face else []

    def mistakes(rows: pd.DataFrame) -> list[dict[str, Any]]:
        return [
            row | {"path": row["path"].removeprefix(root), "faces": thumbnails(index)}
            for index, row in rows.to_dict("index").items()
        ]

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": summary.percent, "count": "{:,}".format}
    template = environment.from_string((files(__package__) / "report.html.jinja").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        notes=notes,
        metrics=metrics,
        summary=summary,
        decision_rates=summary.decision_rates(metrics),
        ranking_rates=summary.ranking_rates(metrics),
        attack_rates=summary.attack_rates(metrics),
        live_rates=summary.live_rates(metrics),
        plots=draw_plots(scores, metrics),
        missed=mistakes(scores[wrong & is_attack].nsmallest(NUM_MISTAKES, "attack_score")),
        rejected=mistakes(scores[wrong & ~is_attack].nlargest(NUM_MISTAKES, "attack_score")),
        unreadable=[
            {"path": file["path"].removeprefix(root), "error": file["error"].replace(root, "")}
            for file in unreadable[:NUM_UNREADABLE]
        ],
        with_faces=read_face is not None,
    )


def _local_root(paths: Sequence[str]) -> str:
    """The folder that the absolute paths share. It tells of the author's machine, and nothing of the data."""
    absolute = {path.parent for path in map(Path, paths) if path.is_absolute()}
    if len({folder.anchor for folder in absolute}) != 1:
        return ""
    shared = Path(os.path.commonpath(list(absolute)))
    return f"{shared}{os.sep}" if shared.name else ""


def _thumbnail(face: NDArray[np.uint8]) -> str:
    buffer = io.BytesIO()
    Image.fromarray(face).resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE)).save(buffer, "JPEG", quality=85)
    return data_address(buffer.getvalue(), "image/jpeg")
