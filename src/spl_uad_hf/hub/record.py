"""`training.json`: how a model was trained and calibrated. It holds no path, no picture's hash and no subject.

Its keys: `format_version`; `weights_digest`, of the adapter that the rest describes; `recipe`, `settings`, `versions`
and `num_processes`; `steps` and `best_step`; `data`, the counts by split; `trained_types`, those of earlier training
included; `history`, of validation; `calibration`; and `results`, each a `dataset`, a `split` and their `metrics`.
`notes` and `result_notes` map headings of the card to Markdown. Derived models inherit `notes` alone.
"""

import json
from pathlib import Path
from typing import Any

from spl_uad_hf.hub.folder import FORMAT_VERSION, RECORD_FILE, read_config

Record = dict[str, Any]


def read_record(folder: Path) -> Record | None:
    return read_config(folder, RECORD_FILE) if (folder / RECORD_FILE).exists() else None


def write_record(folder: Path, record: Record) -> None:
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def inherited(record: Record | None) -> Record:
    """Return what stays true of a model whose weights change."""
    return {name: value for name, value in (record or {}).items() if name in ("trained_types", "notes")}


def record_for_weights(record: Record | None, weights_digest: str) -> Record:
    """Return the record of these weights. Where they were changed outside `train`, the old figures no longer hold."""
    record = dict(record or {})
    if record.get("weights_digest", weights_digest) != weights_digest:
        record = {"changed_since_calibration": True, **inherited(record)}
    return {"format_version": FORMAT_VERSION, **record, "weights_digest": weights_digest}
