"""Save a model again with another operating point."""

import os
from pathlib import Path
from typing import Any

from spl_uad_hf.fusion import Fusion


def save_with_fusion(
    model: str | os.PathLike[str],
    fusion: Fusion,
    folder: Path,
    *,
    calibration: dict[str, Any],
    revision: str | None = None,
    token: str | bool | None = None,
) -> None:
    """Write a whole model folder. `calibration` replaces the results that were measured at the old threshold."""
    from spl_uad_hf.hub.record import record_for_weights
    from spl_uad_hf.model.adapter.files import adapter_digest
    from spl_uad_hf.model.auto import SPLUADModel

    loaded = SPLUADModel.from_pretrained(model, revision=revision, token=token)
    record = record_for_weights(loaded.record, adapter_digest(loaded.encoder))
    record.pop("changed_since_calibration", None)
    loaded.fusion, loaded.record = fusion, record | {"calibration": calibration, "results": [], "result_notes": {}}
    loaded.save_pretrained(folder)
