"""From a model to an export's folder."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.export.runtime import OnnxRuntime
from spl_uad_hf.hub.export import Precision, refuse_export, write_export_files
from spl_uad_hf.hub.folder import ONNX_FILE, STARTER, read_seen, record_for_weights, resolve_model, write_seen
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.storage import atomic_folder, require_empty

if TYPE_CHECKING:
    from spl_uad_hf.model.modeling import SPLUADModel

logger = logging.getLogger(__name__)


def export_model(
    output_dir: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] = STARTER,
    precision: Precision = "fp32",
    revision: str | None = None,
    token: str | bool | None = None,
) -> float:
    """Write a folder that `Detector` opens without torch, once its logits have been checked against torch's.

    Args:
        output_dir: A new or empty folder.
        model: "starter", a model folder or a Hub id.
        precision: "fp32" or "int8". Neither needs data.

    Returns:
        The largest difference from torch in the check, in calibrated log-odds.
    """
    if precision not in get_args(Precision):
        raise SettingsError(f'precision is {precision!r}. Choose "fp32" or "int8".')
    if find_spec("torch") is None:
        raise SettingsError("Exporting needs torch. In the project's folder, run: pip install .")
    output_dir = require_empty(output_dir)
    source = resolve_model(model, revision, token)
    refuse_export(source, "exported again")
    seen = read_seen(source)

    # Only now, so that a mistake above is answered at once.
    from spl_uad_hf.model.freezing import open_to_freeze

    loaded = open_to_freeze(source, token)
    loaded.fusion.require_calibration()
    with atomic_folder(output_dir) as folder:
        logger.info("Exporting in %s.", precision)
        difference = write_export(loaded, folder, precision, FaceFinder().weights)
        if seen is not None:
            write_seen(folder, seen)
    logger.info("Checked on made-up pictures: its log-odds are within %.2g of torch's.", difference)
    return difference


def write_export(model: "SPLUADModel", folder: Path, precision: Precision, yunet: bytes = b"") -> float:
    """Fill a folder with the export of a calibrated float32 model, and return what `check_export` does."""
    from spl_uad_hf.export.graph import check_export, write_graph
    from spl_uad_hf.model.architecture import values_of
    from spl_uad_hf.model.configuration import DetectorSettings

    write_graph(model, precision, folder / ONNX_FILE)
    record = record_for_weights(model.record, model.weights_digest)
    write_export_files(folder, values_of(model.settings, DetectorSettings), model.crop, record, precision, yunet)
    return check_export(model, OnnxRuntime(folder), precision)
