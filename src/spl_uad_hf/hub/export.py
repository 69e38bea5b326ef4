"""An export's folder: `model.onnx`, and the papers of the model that it came from.

Its `config.json` holds that model's `DetectorSettings`, and under `export` a `format_version` and the `precision`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spl_uad_hf.errors import ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.card import write_card
from spl_uad_hf.hub.folder import CONFIG_FILE, PROCESSOR_FILE, read_config
from spl_uad_hf.hub.record import Record, write_record
from spl_uad_hf.media.crops import CropSettings

Precision = Literal["fp32", "int8"]

EXPORT_KEY = "export"
GRAPH_VERSION = 2  # In version 1, no crop had a close-up.
PIXEL_VALUES = "pixel_values"
BRANCH_LOGITS = "branch_logits"
ATTACK_SCORE = "attack_score"


class ExportSettings(NamedTuple):
    """What turns a picture into the graph's input, and its output into a verdict."""

    crop: CropSettings
    fusion: Fusion


def is_export(folder: Path) -> bool:
    return (folder / CONFIG_FILE).exists() and EXPORT_KEY in read_config(folder)


def refuse_export(folder: Path, job: str) -> None:
    """Stop a job, such as "calibrated", that needs torch weights."""
    if is_export(folder):
        raise ModelError(f"{folder} is an ONNX export, which cannot be {job}. Give the model that it came from.")


def read_export(folder: Path) -> ExportSettings:
    config = read_config(folder)
    try:
        if (version := config[EXPORT_KEY]["format_version"]) not in range(1, GRAPH_VERSION + 1):
            raise ModelError(
                f"This export has format version {version!r}, not 1 to {GRAPH_VERSION}. Upgrade spl-uad-hf."
            )
        crop = CropSettings.from_dict(json.loads((folder / PROCESSOR_FILE).read_bytes()))
        return ExportSettings(crop, Fusion.from_dict(config["fusion"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"The export in {folder} has a damaged or missing {CONFIG_FILE} or {PROCESSOR_FILE} "
            f"({type(error).__name__}: {error}). Copy the whole folder, or export again."
        ) from error


def write_papers(
    folder: Path, settings: Mapping[str, Any], crop: CropSettings, record: Record, precision: Precision
) -> None:
    """Write every file of an export but the graph. `settings` are the model's `DetectorSettings`."""
    config = {EXPORT_KEY: {"format_version": GRAPH_VERSION, "precision": precision}, **settings}
    for name, content in ((CONFIG_FILE, config), (PROCESSOR_FILE, crop.to_dict())):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    record = record | {EXPORT_KEY: {"precision": precision}}
    write_record(folder, record)
    write_card(folder, settings, record)
