"""What a run writes down about itself, with no path of the machine that it ran on."""

import json
from collections import Counter
from dataclasses import asdict, make_dataclass
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd
from datasets import Dataset, DatasetDict

from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.hub.folder import STARTER, Record, inherited
from spl_uad_hf.labels import LABELS
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.training.building import Start
from spl_uad_hf.training.checkpoints import Progress
from spl_uad_hf.training.feature_cache import fingerprint
from spl_uad_hf.training.settings import FREE_ON_RESUMING, TrainingSettings, recipe_names

LOCAL = "local"
_PACKAGES = ("spl-uad-hf", "torch", "transformers", "peft", "accelerate", "datasets")
_COUNTS = ("num_live", "num_attack")
_FIRST_FUSION_FIELDS = ("scales", "biases", "offset", "branches", "threshold_source")


def public_settings(settings: TrainingSettings, start: Start) -> dict[str, Any]:
    """Return the settings that the model really has, with "local" in place of each path."""
    model = start.model
    values = asdict(settings) | values_of(model.architecture, Architecture)
    values |= {"backbone": model.settings.backbone_name or LOCAL, "crop_width": model.crop.crop_width}
    for name in ("descriptions", "feature_cache", "resume_from_checkpoint"):
        values[name] = values[name] and LOCAL
    if settings.recipe and settings.recipe not in recipe_names():
        values["recipe"] = LOCAL
    if settings.init_from and settings.init_from != STARTER and Path(settings.init_from).expanduser().exists():
        values["init_from"] = LOCAL
    return dict(json.loads(json.dumps(values)))


def run_identity(settings: TrainingSettings, start: Start, splits: DatasetDict) -> dict[str, Any]:
    """Return what must be the same for a checkpoint to be resumed. Stored ones hold these, so change no formula."""
    values = {name: value for name, value in public_settings(settings, start).items() if name not in FREE_ON_RESUMING}
    model, columns = start.model, ("digest", "label", "attack_type")
    fusion = make_dataclass("Fusion", _FIRST_FUSION_FIELDS)(*attrgetter(*_FIRST_FUSION_FIELDS)(model.fusion))
    return values | {
        "data": fingerprint([[rows[column][:] for column in columns] for rows in splits.values()]),
        "boxes": fingerprint([_boxes(batch) for rows in splits.values() for batch in rows.iter(1000)]),
        # Which rows share a name counts, and the name does not: a dataset's folder may have been renamed.
        **{
            f"{column}s": fingerprint([pd.Series(rows[column][:]).factorize()[0].tolist() for rows in splits.values()])
            for column in ("subject", "video", "source")
        },
        "weights to start from": fingerprint(model.settings.backbone_sample, fusion),
        "descriptions": fingerprint(json.dumps(model.settings.descriptions, sort_keys=True)),
    }


def _boxes(batch: dict[str, list[Any]]) -> str:
    boxes = [[frame["boxes"] for frame in frames] for frames in batch["frames"]]
    return fingerprint(boxes, batch["face_found"], batch["box_listed"])


def training_record(
    settings: TrainingSettings,
    start: Start,
    splits: DatasetDict,
    progress: Progress,
    metrics: Metrics | None,
    num_processes: int,
) -> Record:
    """Return the content of `training.json`, for splits whose names are public."""
    earlier, public = inherited(start.model.record), public_settings(settings, start)
    types = {*filter(None, splits["train"]["attack_type"][:]), *(cue.name for cue in start.cues)}
    return earlier | {
        "weights_digest": start.model.weights_digest,
        "recipe": public["recipe"],
        "settings": public,
        "versions": {package: version(package) for package in _PACKAGES},
        "num_processes": num_processes,
        "steps": progress.step,
        "best_step": progress.best_step,
        "history": progress.history,
        "data": {split: _counts(rows) for split, rows in splits.items()},
        "trained_types": sorted((types if progress.step else set()) | set(earlier.get("trained_types", []))),
        "calibration": {**{name: metrics[name] for name in _COUNTS}, "metrics": metrics} if metrics else {},
        "results": [],
    }


def _counts(rows: Dataset) -> dict[str, dict[str, int]]:
    return {
        "labels": dict(Counter(LABELS[label] for label in rows["label"])),
        "attack_types": dict(Counter(filter(None, rows["attack_type"]))),
        "sources": dict(Counter(filter(None, rows["source"]))),
    }
