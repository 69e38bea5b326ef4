"""The model card. Every card comes from one template, a model's settings and its record."""

import hashlib
import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spl_uad_hf.hub.folder import CARD_FILE, FINDER_FILE, LICENSE_FILES, STARTER_LICENSE, TASK, Record
from spl_uad_hf.labels import ATTACK, FAMILIES, LIVE, SIMULATED, TRAIN
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.storage import atomic_file

logger = logging.getLogger(__name__)

_TEMPLATE = Path(__file__).with_name("card.md.jinja")
_INDEXED_METRICS = {
    "apcer_max": "APCER, worst attack type",
    "bpcer": "BPCER",
    "acer_max": "ACER, worst attack type",
    "apcer": "APCER, pooled",
    "acer": "ACER, pooled",
    "auc": "AUC",
    "eer": "EER, pooled",
}
# A card ends with a digest of the text that we wrote, which tells whether it was edited since.
_STAMP = re.compile(r"<!-- spl-uad-hf card (\w+) -->")
_NEWER = ".new.md"
_MODEL_ID = re.compile(r'^model_id = ".*"', re.MULTILINE)
# An underscore inside a word is plain text already, and escaped it would be hard to read in the file.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#:@{}]|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")


def write_card(folder: Path, settings: Mapping[str, Any], record: Record) -> None:
    """Write the card from a model's `DetectorSettings` and its record."""
    place_card(folder, render_card(settings, record))


def place_card(folder: Path, card: str) -> None:
    """Make `card` the folder's `README.md`, or put it beside one that holds anybody else's words."""
    path = current_card(folder)
    if path.exists():
        present = _read(path)
        stamps = _STAMP.findall(present)
        if _digest(card) in stamps:  # Edited or not, it began as this very card.
            return
        if stamps != [_digest(present)]:
            kept, path = path, path.with_suffix(_NEWER)
            logger.warning("%s may hold your own text, and is kept. This model's card is %s.", kept, path.name)
    with atomic_file(path) as partial:
        partial.write_text(card, encoding="utf-8")


def current_card(folder: Path) -> Path:
    """Return the card that describes the folder's model. A `README.md` that had to be kept may describe another."""
    path = folder / CARD_FILE
    while path.with_suffix(_NEWER).exists():
        path = path.with_suffix(_NEWER)
    return path


def license_files(folder: Path) -> dict[str, Path]:
    """Return the files with the model's terms: `LICENSE`, and the one that the card's `license_link` gives."""
    from huggingface_hub import ModelCard

    link = str(ModelCard(_read(current_card(folder))).data.get("license_link")).removeprefix("./")
    return {path.name: path for path in folder.iterdir() if path.name in (*LICENSE_FILES, link) and path.is_file()}


def copy_card(source: Path, target: Path) -> None:
    """Give a fresh copy of the model in `source` that folder's card, with its author's edits, and its terms."""
    if (card := current_card(source)).exists():
        for name, path in (license_files(source) | {CARD_FILE: card}).items():
            shutil.copyfile(path, target / name)


def render_card(settings: Mapping[str, Any], record: Record) -> str:
    """Return the card's text. Any key of the record may be absent, and its `notes` are printed as Markdown."""
    from jinja2 import Environment

    environment = Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"text": _markdown_text, "percent": _percent, "count": "{:,}".format}
    trained = set(record.get("trained_types", []))
    counts = record.get("data", {}).get(TRAIN, {})
    num_attacks = sum(count for label, count in counts.get("labels", {}).items() if label != LIVE)
    card = environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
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
        quality=QualityLimits.from_dict(settings.get("quality")).to_dict(),
        finder_file=FINDER_FILE,
    )
    return f"{card}\n<!-- spl-uad-hf card {_digest(card)} -->\n"


def published_card(card: str, repo_id: str, license: str | None) -> str:
    """Return a card, edited or not, whose example opens `repo_id`. A `license` replaces the one that it states."""
    from huggingface_hub import ModelCard

    card = _MODEL_ID.sub(f'model_id = "{repo_id}"', card)
    if license is None:
        return card
    parsed = ModelCard(card)
    if license != "other":  # Only "other" has a name and a link of its author's.
        parsed.data["license_name"] = parsed.data["license_link"] = None
    for name, value in _license_fields(license).items():
        parsed.data[name] = value
    return str(parsed)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _digest(card: str) -> str:
    """A push fills in the example's `model_id`, and editors change white space. Neither is an edit."""
    words = _MODEL_ID.sub("", _STAMP.sub("", card)).split()
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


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
            task_type=TASK,
            dataset_type="custom",
            dataset_name=_one_line(result["dataset"]),
            dataset_split=result["split"] and _one_line(result["split"]),
            metric_type=name,
            metric_name=title,
            metric_value=round(float(result["metrics"][name]), 6),
        )
        for result in measured
        for name, title in _INDEXED_METRICS.items()
        if result["metrics"].get(name) is not None
    ]
    is_export, backbones = "export" in record, _backbones(settings)
    data = ModelCardData(
        library_name="onnx" if is_export else "transformers",
        pipeline_tag=TASK,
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
        return f"**Switched off**, so expect {family} attacks to pass."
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
