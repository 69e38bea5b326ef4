"""The paper's ablation and ours, on the small pair: `python benchmarks/ablation.py MANIFEST OUTPUT_DIR`.

Every run has the same steps and the same views of the pictures. Run the command again to go on after an interruption.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from datasets import DatasetDict
from jsonargparse import auto_cli
from probes import Probe

from spl_uad_hf import SPLUADModel, TrainingSettings, load_faces, train
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.storage import atomic_file

NO_CAA = {"cue_share": 0}


def baseline(recipe: str) -> dict[str, Any]:
    """A baseline's model, with the small recipe's wide crop and optimiser."""
    own = values_of(TrainingSettings.from_recipe(recipe), Architecture)
    return own | NO_CAA | {"classes_from_data": False}


THREE_SEEDS = {
    "small": {},
    "no SCPG": {"context": "none"},
    "no CAA": NO_CAA,
    "no SCPG, no CAA": {"context": "none"} | NO_CAA,
    "one shared branch": {"shared_branch": True},
    "linear-probe": baseline("linear-probe"),
    "coop": baseline("coop"),
}
ONE_SEED = {
    "text context only": {"context": "text"},
    "image context only": {"context": "image"},
    "CAA intensity 0.3": {"cue_intensity": 0.3},
    "no close-up": {"close_up_width": None},
    "no face windows": {"face_windows": False},
    "logistic loss": {"loss": "logistic"},
    "no classes from data": {"classes_from_data": False},
}
SIMULATED = "simulated"


def main(
    data: str,
    output_dir: Path,
    max_steps: int = 60,
    splits: tuple[str, ...] = ("validation", SIMULATED),
    variants: dict[str, dict[str, Any]] | None = None,
    feature_cache: Path | None = None,
) -> None:
    """Train what is missing, and print a table in percent: the mean over seeds, and half of their range.

    Args:
        data: A manifest with train and validation splits, and a `source` column.
        output_dir: Where each run's adapter and figures are kept.
        max_steps: The budget of every run.
        splits: What to score. "simulated" is simulated attacks on the validation split's live faces.
            Choose settings with the default alone.
        variants: Your own changes to the small recipe, by name, for one seed each. `without_source` leaves a source
            out of training and calibration, so that its validation part shows how well the model generalises.
        feature_cache: Where frozen features are kept. By default, in the output folder.
    """
    feature_cache = feature_cache or output_dir / "features"
    faces = load_faces(data, splits=sorted({"train", "validation", *splits} - {SIMULATED}))
    common = {"num_views": 1, "max_steps": max_steps, "eval_steps": max_steps, "feature_cache": feature_cache}
    probes: dict[tuple[Any, ...], Probe] = {}

    def probe(split: str, model: SPLUADModel) -> Probe:
        with_plain = bool(model.config.image_consistency_weight)
        key = split, model.crop, *(model.trunk(family).name(with_plain) for family in FAMILIES)
        if key not in probes:
            empty = Probe(model, feature_cache)
            probes[key] = (
                empty.add_simulated(faces["validation"]) if split == SIMULATED else empty.add_rows(faces[split])
            )
        return probes[key]

    results: dict[str, list[dict[str, Any]]] = {}
    for name, seed, changes in runs(variants):
        folder = output_dir / f"{name.replace(',', '').replace(' ', '-')}-seed-{seed}"
        model = (
            None
            if (folder / "config.json").exists()
            else train_variant(faces, folder, common | changes | {"seed": seed})
        )
        for split in splits:
            if not (path := folder / f"{split}.json").exists():
                model = model or SPLUADModel.from_pretrained(folder)
                with atomic_file(path) as partial:
                    partial.write_text(json.dumps(probe(split, model).measure(model)))
        results.setdefault(name, []).append(
            {split: json.loads((folder / f"{split}.json").read_text()) for split in splits}
        )
    print_table(results, splits)


def runs(variants: dict[str, dict[str, Any]] | None) -> Iterator[tuple[str, int, dict[str, Any]]]:
    for seed in range(1 if variants else 3):
        for name, changes in (variants or THREE_SEEDS | (ONE_SEED if seed == 0 else {})).items():
            yield name, seed, changes


def train_variant(faces: DatasetDict, folder: Path, changes: dict[str, Any]) -> SPLUADModel:
    if left_out := changes.pop("without_source", None):
        faces = faces.filter(lambda source: source != left_out, input_columns="source")
    return train(faces, folder, TrainingSettings.from_recipe("small", resume_from_checkpoint="latest", **changes))


def print_table(results: dict[str, list[dict[str, Any]]], splits: tuple[str, ...]) -> None:
    table = {name: [figures(run, splits) for run in own] for name, own in results.items()}
    columns = list(next(iter(table.values()))[0])
    print(f"| Variant | Seeds | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 2)}")
    for name, own in table.items():
        values = 100 * np.array([[run[column] for column in columns] for run in own])
        cells = [
            f"{column.mean():.1f}" + (f" ± {np.ptp(column) / 2:.1f}" if len(own) > 1 else "") for column in values.T
        ]
        print(f"| {name} | {len(own)} | {' | '.join(cells)} |")


def figures(run: dict[str, Any], splits: tuple[str, ...]) -> dict[str, float]:
    found = {}
    for split in splits:
        found |= {f"{split} AUC": run[split]["auc"], f"{split} ACER": run[split]["acer"]}
        if split == "validation":
            by_source = run[split]["by_source"].items()
            found |= {f"{source} AUC": own["auc"] for source, own in by_source if own["auc"] is not None}
    return found


if __name__ == "__main__":
    auto_cli(main)
