"""The model card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spl_uad_hf.hub.folder import CARD_FILE
from spl_uad_hf.hub.record import Record


def write_card(folder: Path, settings: Mapping[str, Any], record: Record) -> None:
    """Write `README.md` from a model's `DetectorSettings` and its record."""
    branches = " and ".join(settings["fusion"]["branches"])
    (folder / CARD_FILE).write_text(f"# SPL-UAD\n\nDetects {branches} face attacks.\n", encoding="utf-8")
