"""What a run writes down about itself, with no path of the machine that it ran on."""

import json
from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict

from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.hub.folder import STARTER
from spl_uad_hf.hub.record import Record, inherited
from spl_uad_hf.labels import LABELS
from spl_uad_hf.model.adapter.files import adapter_digest
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.model.descriptions import Descriptions
from spl_uad_hf.training.building import Start
from spl_uad_hf.training.checkpoints import Progress
from spl_uad_hf.training.classes import public_types
from spl_uad_hf.training.frozen import fingerprint
from spl_uad_hf.training.settings import TrainingSettings

LOCAL = "local"
_PACKAGES = ("spl-uad-hf", "torch", "transformers", "peft", "accelerate", "datasets")
# These change how a run gets there, not what it learns, so they may differ when it is resumed.
_FREE_ON_RESUMING = (
    "resume_from_checkpoint", "gradient_accumulation_steps", "mixed_precision", "feature_cache", "save_steps",
    "dataloader_num_workers", "report_to", "recipe",
)  # fmt: skip


def public_settings(settings: TrainingSettings, start: Start) -> dict[str, Any]:
    """Return the settings that the model really has, with "local" in place of each path."""
    model = start.model
    values = asdict(settings) | values_of(model.architecture, Architecture)
    values |= {"backbone": model.settings.backbone_name or LOCAL, "crop_width": model.crop.crop_width}
    for name in ("descriptions", "feature_cache", "resume_from_checkpoint"):
        values[name] = values[name] and LOCAL
    if settings.init_from and settings.init_from != STARTER and Path(settings.init_from).expanduser().exists():
        values["init_from"] = LOCAL
    return dict(json.loads(json.dumps(values)))


def run_identity(settings: TrainingSettings, start: Start, splits: DatasetDict) -> dict[str, Any]:
    """Return what must be the same for a checkpoint to be resumed."""
    values = {name: value for name, value in public_settings(settings, start).items() if name not in _FREE_ON_RESUMING}
    columns = ("digest", "label", "attack_type")
    data = fingerprint([[list(rows[column]) for column in columns] for rows in splits.values()])
    return values | {
        "data": data,
        "weights to start from": fingerprint(start.model.settings.backbone_sample, start.model.fusion),
        "descriptions": fingerprint(json.dumps(start.model.settings.descriptions, sort_keys=True)),
    }


def training_record(
    settings: TrainingSettings,
    start: Start,
    splits: DatasetDict,
    progress: Progress,
    metrics: Metrics,
    num_processes: int,
) -> Record:
    """Return the content of `training.json`."""
    earlier = inherited(start.model.record)
    descriptions = start.model.settings.descriptions
    types = {*filter(None, public_types(splits["train"], descriptions)), *(cue.name for cue in start.cues)}
    return earlier | {
        "weights_digest": adapter_digest(start.model.encoder),
        "recipe": settings.recipe,
        "settings": public_settings(settings, start),
        "versions": {package: version(package) for package in _PACKAGES},
        "num_processes": num_processes,
        "steps": progress.step,
        "best_step": progress.best_step,
        "history": progress.history,
        "data": {split: _counts(rows, descriptions) for split, rows in splits.items()},
        "trained_types": sorted((types if progress.step else set()) | set(earlier.get("trained_types", []))),
        "calibration": {"num_live": metrics["num_live"], "num_attack": metrics["num_attack"], "metrics": metrics},
        "results": [],
    }


def _counts(rows: Dataset, descriptions: Descriptions) -> dict[str, dict[str, int]]:
    return {
        "labels": dict(Counter(LABELS[label] for label in rows["label"])),
        "attack_types": dict(Counter(filter(None, public_types(rows, descriptions)))),
        "sources": dict(Counter(filter(None, rows["source"]))),
    }
