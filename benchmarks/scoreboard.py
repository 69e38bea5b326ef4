"""The figures by which a model is judged better: `python benchmarks/scoreboard.py MANIFEST OUTPUT_DIR --model M`.

All are from `validation`, in percent, with each source and camera weighed alike. The first row is the
headline. `OUTPUT_DIR/report.html` shows the worst mistakes.
"""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from jsonargparse import auto_cli

from spl_uad_hf import Detector, evaluate_model
from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.evaluation.weights import source_weights
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.labels import DIGITAL, FAMILIES, LIVE, PHYSICAL
from spl_uad_hf.media.pictures import read_picture
from spl_uad_hf.training.camera import compressed

ERRORS = {LIVE: "Live rejected", PHYSICAL: "Physical passed", DIGITAL: "Digital passed"}
CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "None": lambda picture: picture,
    "Grey": lambda picture: cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB),
    "BGR": lambda picture: picture[..., ::-1].copy(),
    "JPEG 50": lambda picture: compressed(picture, 50),
    "Half size": lambda picture: cv2.resize(picture, None, None, 0.5, 0.5, cv2.INTER_AREA),
    "Black bars": lambda picture: np.pad(picture, ((0, 0), (len(picture) // 2,) * 2, (0, 0))),
}


def main(manifest: Path, output_dir: Path, model: str = "starter", per_source: int = 8) -> None:
    """Print the rates by branch and by source, and what common changes to a picture do to them.

    Args:
        manifest: With `train` and `validation` splits, and a `source` column.
        output_dir: Where `spl-uad evaluate`'s files go.
        model: A model or an export.
        per_source: How many pictures of each source and class are changed.
    """
    evaluate_model(manifest, output_dir, model=model, split="validation", embed_faces=True)
    scores = pd.read_csv(output_dir / "scores.csv")
    trained = set(pd.read_csv(manifest).query("split == 'train'")["source"])
    scores["weight"] = source_weights(scores, scores["label"].tolist())
    is_new = ~scores["source"].isin(trained)

    parts = {"**Sources that `train` lacks**": scores[is_new], "Sources of `train`": scores[~is_new]}
    parts |= {f"`{name}`" + " (new)" * (name not in trained): rows for name, rows in scores.groupby("source")}
    print_table("Sources", {name: figures(rows) for name, rows in parts.items()})

    sample = scores.sample(frac=1, random_state=0).groupby(["source", "label"]).head(per_source)
    pictures = [read_picture(manifest.parent / path) for path in sample["path"]]
    detector, is_live, changed = Detector.from_pretrained(model), sample["label"].to_numpy() == LIVE, {}
    for name, change in CHANGES.items():
        verdicts = np.array([row.verdict for row in detector.stream(list(map(change, pictures)))])
        changed[name] = {
            f"Live called attack, of {is_live.sum()}": (verdicts[is_live] == "attack").mean(),
            f"Attacks passed, of {(~is_live).sum()}": (verdicts[~is_live] == "live").mean(),
            "Refused": (verdicts == "no_face").mean(),
        }
    print_table("Change", changed)


def figures(rows: pd.DataFrame) -> dict[str, float]:
    """A refused picture scores 1: it is rejected, or stopped."""
    is_wrong = (rows["attack_score"] > THRESHOLD) == (rows["label"] == LIVE)

    def error(members: pd.Series) -> float:
        return np.average(is_wrong[members], weights=rows["weight"][members]) if members.any() else np.nan

    def auc(own: pd.DataFrame, column: str) -> float:
        own = own.dropna(subset=column)
        is_attack = own["label"] != LIVE
        curve = ErrorCurve.from_scores(is_attack, own[column], own["weight"]) if is_attack.nunique() == 2 else None
        return curve.auc() if curve else np.nan

    return {
        "AUC": auc(rows, "attack_score"),
        "ACER": (error(rows["label"] == LIVE) + error(rows["label"] != LIVE)) / 2,
        **{title: error(rows["label"] == label) for label, title in ERRORS.items()},
        **{f"AUC, {each}": auc(rows[rows["label"].isin([LIVE, each])], f"{each}_log_odds") for each in FAMILIES},
    }


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, values in rows.items():
        cells = ("" if np.isnan(value) else f"{100 * value:.1f}" for value in values.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    auto_cli(main)
