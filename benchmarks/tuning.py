"""What tuning on live captures does: `python benchmarks/tuning.py MANIFEST [--model M] [--sources '[imm]']`.

For each source, every other subject gives the captures, and the rest are judged. A refused face counts as rejected,
or as stopped. The last two columns are of all attacks in `validation`, and show what was forgotten.
"""

import tempfile
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd
from datasets import Dataset, DatasetDict, concatenate_datasets
from jsonargparse import auto_cli

from spl_uad_hf import DataOptions, TrainingSettings, load_faces, train
from spl_uad_hf.evaluation.score_table import ScoreTable
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.inference.runtimes import open_runtime
from spl_uad_hf.inference.scoring import score_rows
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE

NUM_CAPTURES = 50
SOURCES = ("webcam", "imm", "home", "trainingdata", "caltech")


def main(
    manifest: str,
    model: str = "starter",
    sources: Sequence[str] = SOURCES,
    splits: Sequence[str] = ("validation", "unseen"),
    dtype: str = "float32",
    changes: dict[str, Any] | None = None,
) -> None:
    """Print each source's errors before tuning and after.

    Args:
        manifest: With `source` and `subject` columns.
        model: The model to tune.
        sources: Those to tune on, one at a time.
        splits: Where they are taken from. To choose a setting, give `validation` alone.
        dtype: What the models judge in.
        changes: Your own settings for the tuning.
    """
    faces = load_faces(manifest, splits=list(splits))
    rows = concatenate_datasets(list(faces.values()))
    table = rows.select_columns(["source", "subject", "label"]).to_pandas()
    table["label"] = [LABELS[label] for label in table["label"]]
    is_live = table["label"] == LIVE
    in_validation = pd.Series([name == "validation" for name, own in faces.items() for _ in range(len(own))])
    recalled = in_validation & ~is_live
    before = passes(model, rows, recalled | table["source"].isin(sources), dtype)

    print(
        "| Source | Seconds | Captures rejected | Others rejected | Its attacks passed | APCER, physical | Digital |"
    )
    print("|---|--:|---|---|---|---|---|")
    for source in sources:
        is_own = table["source"] == source
        is_given = is_own & table["subject"].isin(sorted(table["subject"][is_own & is_live].unique())[::2])
        chosen = table[is_given & is_live].sample(frac=1, random_state=0).index[:NUM_CAPTURES]
        held_out = is_own & ~is_given
        with tempfile.TemporaryDirectory() as folder:
            settings, began = TrainingSettings.from_recipe(init_from=model, **changes or {}), time.perf_counter()
            train(DatasetDict(train=rows.select(chosen)), folder, settings, DataOptions(assume_live=True))
            seconds = time.perf_counter() - began
            after = passes(folder, rows, recalled | is_own, dtype)
        both = pd.DataFrame({"before": before, "after": after}).dropna().astype(bool)
        cells = [counted(~both.loc[chosen]), counted(~both.loc[held_out & is_live])]
        cells.append(counted(both.loc[is_own & ~is_live]))
        for family in FAMILIES:
            cells.append("{:.1%} to {:.1%}".format(*both.loc[recalled & (table["label"] == family)].mean()))
        print(f"| `{source}` | {seconds:.0f} | {' | '.join(cells)} |", flush=True)


def passes(model: str, rows: Dataset, chosen: pd.Series, dtype: str) -> pd.Series:
    runtime, own = open_runtime(model, dtype=dtype), rows.select(chosen.index[chosen])
    scores = ScoreTable.build(own, score_rows(runtime, own), runtime.fusion).scores
    return (scores["attack_score"] <= THRESHOLD).set_axis(chosen.index[chosen][scores.index])


def counted(errors: pd.DataFrame) -> str:
    return "{} to {}, of {}".format(*errors.sum(), len(errors)) if len(errors) else ""


if __name__ == "__main__":
    auto_cli(main)
