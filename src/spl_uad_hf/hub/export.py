"""An export's folder: `model.onnx`, the face finder, and the settings of the model that it came from.

Its `config.json` holds that model's `DetectorSettings`, and under `export` a `format_version` and the `precision`.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spl_uad_hf.errors import ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.card import write_card
from spl_uad_hf.hub.folder import (
    CONFIG_FILE,
    FINDER_FILE,
    FORMAT_VERSION,
    ONNX_FILE,
    PROCESSOR_FILE,
    Record,
    read_config,
    write_record,
)
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits

Precision = Literal["fp32", "int8"]

EXPORT_KEY = "export"
GRAPH_VERSION = 3  # In version 2, all crops had one size and the graph no digest. In 1, there was no close-up.
PIXEL_VALUES = "pixel_values"
BRANCH_LOGITS = "branch_logits"
ATTACK_SCORE = "attack_score"
# A family's outputs, where its branch has them. The graph's metadata names the types, under the output's name.
PATCH_LOGITS, TYPE_LOGITS = "{}_patch_logits", "{}_type_logits"


class ExportSettings(NamedTuple):
    """What turns a picture into the graph's input, and its output into a verdict."""

    crop: CropSettings
    quality: QualityLimits
    fusion: Fusion


def is_export(folder: Path) -> bool:
    return (folder / CONFIG_FILE).exists() and EXPORT_KEY in read_config(folder)


def refuse_export(folder: Path, job: str) -> None:
    """Stop a job, such as "exported again", that needs torch weights."""
    if is_export(folder):
        raise ModelError(f"{folder} is an ONNX export, which cannot be {job}. Give the model that it came from.")


def read_export(folder: Path) -> ExportSettings:
    """Read an export's settings. With another graph than the threshold was fitted on, it has none."""
    config = read_config(folder)
    try:
        if (version := config[EXPORT_KEY]["format_version"]) not in range(1, GRAPH_VERSION + 1):
            raise ModelError(
                f"This export has format version {version!r}, not 1 to {GRAPH_VERSION}. Upgrade spl-uad-hf."
            )
        crop = CropSettings.from_dict(json.loads((folder / PROCESSOR_FILE).read_bytes()))
        quality, fusion = QualityLimits.from_dict(config.get("quality")), Fusion.from_dict(config["fusion"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"The export in {folder} has a damaged or missing {CONFIG_FILE} or {PROCESSOR_FILE} "
            f"({type(error).__name__}: {error}). Copy the whole folder, or export again."
        ) from error
    if fusion.weights_digest and (folder / ONNX_FILE).exists() and fusion.weights_digest != _graph_digest(folder):
        fusion = replace(fusion, threshold_source=None)
    return ExportSettings(crop, quality, fusion)


def write_export_files(
    folder: Path,
    settings: Mapping[str, Any],
    crop: CropSettings,
    record: Record,
    precision: Precision,
    yunet: bytes,
) -> None:
    """Write every other file of an export beside its graph. `settings` are the model's `DetectorSettings`."""
    settings = {**settings, "fusion": {**settings["fusion"], "weights_digest": _graph_digest(folder)}}
    config = {EXPORT_KEY: {"format_version": GRAPH_VERSION, "precision": precision}, **settings}
    for name, content in ((CONFIG_FILE, config), (PROCESSOR_FILE, crop.to_dict())):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    if yunet:
        (folder / FINDER_FILE).write_bytes(yunet)
    record = {"format_version": FORMAT_VERSION} | record | {EXPORT_KEY: {"precision": precision}}
    write_record(folder, record)
    write_card(folder, settings, record)


def copy_export(origin: Path, folder: Path, fusion: Fusion, record: Record) -> None:
    """Write the files of the export in `origin` beside a graph with another fusion."""
    settings, (crop, quality, _) = read_config(origin), read_export(origin)
    settings |= {"fusion": fusion.to_dict(), "quality": quality.to_dict(), "format_version": FORMAT_VERSION}
    precision = settings.pop(EXPORT_KEY)["precision"]
    yunet = (origin / FINDER_FILE).read_bytes() if (origin / FINDER_FILE).exists() else b""
    write_export_files(folder, settings, crop, record, precision, yunet)


def _graph_digest(folder: Path) -> str:
    with (folder / ONNX_FILE).open("rb") as graph:
        return hashlib.file_digest(graph, "sha256").hexdigest()
