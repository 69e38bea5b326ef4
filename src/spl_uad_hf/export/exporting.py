"""From a model to an export's folder."""

import logging
import os
from importlib.util import find_spec
from typing import get_args

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.hub.export import Precision, refuse_export, write_export_files
from spl_uad_hf.hub.folder import ONNX_FILE, STARTER, read_seen, record_for_weights, resolve_model, write_seen
from spl_uad_hf.inference.runtimes import OnnxRuntime, require_extra
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.storage import atomic_folder, require_empty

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
        raise SettingsError("Exporting needs torch. In the project's folder, run: pip install '.[onnx]'")
    require_extra("Exporting", "onnx", "onnxscript", "onnxruntime")
    output_dir = require_empty(output_dir)
    source = resolve_model(model, revision, token)
    refuse_export(source, "exported again")
    seen = read_seen(source)

    # Only now, so that a mistake above is answered at once.
    import torch

    from spl_uad_hf.export.graph import check_export, write_graph
    from spl_uad_hf.model.architecture import values_of
    from spl_uad_hf.model.auto import SPLUADModel
    from spl_uad_hf.model.configuration import DetectorSettings

    loaded = SPLUADModel.from_pretrained(source, dtype=torch.float32, token=token)
    loaded.fusion.require_calibration()
    record = record_for_weights(loaded.record, loaded.weights_digest)
    with atomic_folder(output_dir) as folder:
        logger.info("Exporting in %s.", precision)
        write_graph(loaded, precision, folder / ONNX_FILE)
        write_export_files(
            folder, values_of(loaded.settings, DetectorSettings), loaded.crop, record, precision, FaceFinder().weights
        )
        if seen is not None:
            write_seen(folder, seen)
        difference = check_export(loaded, OnnxRuntime(folder), precision)
    logger.info("Checked on made-up pictures: its log-odds are within %.2g of torch's.", difference)
    return difference
