"""The model card. Every card comes from one template, a model's settings and its record."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spl_uad_hf.hub.folder import CARD_FILE, STARTER_LICENSE
from spl_uad_hf.hub.record import Record
from spl_uad_hf.labels import ATTACK, FAMILIES, LIVE, SIMULATED, TRAIN

_TEMPLATE = Path(__file__).with_name("card.md.jinja")
_TASK = "image-classification"
_INDEXED_METRICS = ("apcer", "bpcer", "acer", "auc", "eer")
_MODEL_ID = re.compile(r'^model_id = ".*"$', re.MULTILINE)
# An underscore inside a word is plain text already, and escaped it would be hard to read in the file.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#:@{}]|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")


def write_card(folder: Path, settings: Mapping[str, Any], record: Record) -> None:
    """Write `README.md` from a model's `DetectorSettings` and its record."""
    (folder / CARD_FILE).write_text(render_card(settings, record), encoding="utf-8")


def render_card(settings: Mapping[str, Any], record: Record) -> str:
    """Return the card's text. Any key of the record may be absent, and its `notes` are printed as Markdown."""
    from jinja2 import Environment

    environment = Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"text": _markdown_text, "percent": _percent, "count": "{:,}".format}
    trained = set(record.get("trained_types", []))
    counts = record.get("data", {}).get(TRAIN, {})
    num_attacks = sum(count for label, count in counts.get("labels", {}).items() if label != LIVE)
    return environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        metadata=_metadata(settings, record),
        settings=settings,
        record=record,
        backbones=_backbones(settings),
        has_starter_terms=settings.get("license") == STARTER_LICENSE,
        branches={family: _describe_branch(family, settings, record) for family in FAMILIES},
        real_types=sorted(name for name in trained if not name.startswith(SIMULATED)),
        simulated_types=sorted(name for name in trained if name.startswith(SIMULATED)),
        unseen_types={family: sorted(_real_types(family, settings) - trained) for family in FAMILIES},
        num_untyped=num_attacks - sum(counts.get("attack_types", {}).values()),
    )


def published_card(card: str, repo_id: str, license: str | None) -> str:
    """Return a card, edited or not, whose example opens `repo_id`. A `license` replaces the one that it states."""
    from huggingface_hub import ModelCard

    card = _MODEL_ID.sub(f'model_id = "{repo_id}"', card)
    if license is None:
        return card
    parsed = ModelCard(card)
    parsed.data["license_name"] = parsed.data["license_link"] = None
    for name, value in _license_fields(license).items():
        parsed.data[name] = value
    return str(parsed)


def _license_fields(license: str | None) -> dict[str, Any]:
    """Return the card's metadata for the terms of the weights."""
    if license == STARTER_LICENSE:
        return {"license": "other", "license_name": license}
    return {"license": license or "unknown"}


def _metadata(settings: Mapping[str, Any], record: Record) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    measured = list(record.get("results", []))
    if metrics := record.get("calibration", {}).get("metrics"):
        measured.append({"dataset": "The data that the threshold was fitted on", "split": None, "metrics": metrics})
    results = [
        EvalResult(
            task_type=_TASK,
            dataset_type="custom",
            dataset_name=_one_line(result["dataset"]),
            dataset_split=result["split"] and _one_line(result["split"]),
            metric_type=name,
            metric_name=name.upper(),
            metric_value=round(float(result["metrics"][name]), 6),
        )
        for result in measured
        for name in _INDEXED_METRICS
        if result["metrics"][name] is not None
    ]
    is_export, backbones = "export" in record, _backbones(settings)
    data = ModelCardData(
        library_name="onnx" if is_export else "transformers",
        pipeline_tag=_TASK,
        base_model=backbones or None,
        # Left to itself, the Hub takes two base models for a merge.
        base_model_relation="adapter" if backbones else None,
        tags=["spl-uad", "face-anti-spoofing", "deepfake-detection"],
        model_name="SPL-UAD",
        eval_results=results or None,
        **_license_fields(settings.get("license")),
    )
    return data.to_yaml()


def _backbones(settings: Mapping[str, Any]) -> list[str]:
    return [part.partition("@")[0] for part in (settings.get("backbone_name") or "").split("+") if part]


def _real_types(family: str, settings: Mapping[str, Any]) -> set[str]:
    return {name for name in settings["descriptions"][family] if name != LIVE and not name.startswith(SIMULATED)}


def _describe_branch(family: str, settings: Mapping[str, Any], record: Record) -> str:
    if family not in settings["fusion"]["branches"]:
        return f"**Switched off**, since it never saw an attack. Expect {family} attacks to pass."
    has_earlier_run = bool(record.get("settings", {}).get("init_from"))
    if record.get("steps") == 0 and not has_earlier_run:
        return "**Not trained.** It compares the face with descriptions."
    trained = set(record.get("trained_types", [])) & set(settings["descriptions"][family])
    simulated = trained - _real_types(family, settings)
    labels = record.get("data", {}).get(TRAIN, {}).get("labels", {})
    also = " and on simulated attacks" if simulated else ""
    if labels.get(family) or trained - simulated:
        return f"Trained on {family} attacks from its data{also}."
    if labels.get(ATTACK):
        return f"Trained on attacks whose family was not given{also}. It may have seen no real {family} attack."
    if simulated and labels and not has_earlier_run:
        return f"**Trained on simulated attacks alone.** It never saw a real {family} attack."
    if simulated:
        return f"**Simulated attacks alone are on record.** It may never have seen a real {family} attack."
    return "On. What it was trained on is not on record."


def _one_line(value: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(value))


def _markdown_text(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", _one_line(value))


def _percent(rate: float) -> str:
    """A rare error must not read as none."""
    return f"{rate:.3%}" if 1e-5 <= min(rate, 1 - rate) < 0.001 else f"{rate:.1%}"
