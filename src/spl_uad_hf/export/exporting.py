"""From a model to an export's folder."""

import logging
import os
import random
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import DataError, MediaError, SettingsError
from spl_uad_hf.export.runtime import OnnxRuntime
from spl_uad_hf.fusion import Branches
from spl_uad_hf.hub.export import Precision, refuse_export, write_export_files
from spl_uad_hf.hub.folder import ONNX_FILE, STARTER, read_seen, record_for_weights, resolve_model, write_seen
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import scan_folder
from spl_uad_hf.media.gate import Framing, admit, examine_input
from spl_uad_hf.storage import atomic_folder, require_empty

if TYPE_CHECKING:
    from spl_uad_hf.model.modeling import SPLUADModel

logger = logging.getLogger(__name__)

LEAST_FACES, MOST_FACES = 16, 64  # To calibrate on, one of each file.


def export_model(
    output_dir: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] = STARTER,
    precision: Precision = "fp32",
    pictures: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    branches: Branches | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
) -> float:
    """Write a folder that `Detector` opens without torch, once its logits have been checked against torch's.

    Args:
        output_dir: A new or empty folder.
        model: "starter", a model folder or a Hub id.
        precision: "fp32" or "int8". Neither needs data.
        pictures: Files or folders of live faces and attacks, with no labels. int8 is then calibrated on some of them,
            which lets it round every layer.
        branches: "physical" or "digital" leaves the other branch out of the file.

    Returns:
        The largest difference from torch in the check, in calibrated log-odds.
    """
    if precision not in get_args(Precision):
        raise SettingsError(f'precision is {precision!r}. Choose "fp32" or "int8".')
    files = _list_files([pictures] if isinstance(pictures, str | os.PathLike) else pictures)
    if pictures and precision != "int8":
        raise SettingsError("--pictures calibrate int8, and fp32 needs none. Add --precision int8.")
    if find_spec("torch") is None:
        raise SettingsError("Exporting needs torch. In the project's folder, run: pip install .")
    output_dir = require_empty(output_dir)
    source = resolve_model(model, revision, token)
    refuse_export(source, "exported again")
    seen = read_seen(source)

    # Only now, so that a mistake above is answered at once.
    from spl_uad_hf.export.graph import write_graph
    from spl_uad_hf.model.freezing import open_to_freeze

    loaded = open_to_freeze(source, token)
    loaded.fusion.require_calibration()
    if (fusion := loaded.fusion.only(branches)) != loaded.fusion:
        # The recorded rates are those of both branches together.
        record = {name: value for name, value in (loaded.record or {}).items() if name != "calibration"}
        loaded.fusion, loaded.record = fusion, record | {"results": [], "result_notes": {}}
    finder = FaceFinder()
    faces = _sample_faces(files, loaded, finder) if pictures else None
    with atomic_folder(output_dir) as folder:
        logger.info("Exporting in %s.", precision)
        write_graph(loaded, precision, folder / ONNX_FILE, faces=faces)
        difference = finish_export(loaded, folder, precision, finder.weights)
        if seen is not None:
            write_seen(folder, seen)
    logger.info("Checked on made-up pictures: its log-odds are within %.2g of torch's.", difference)
    return difference


def finish_export(model: "SPLUADModel", folder: Path, precision: Precision, yunet: bytes = b"") -> float:
    """Write a model's settings beside its graph, and return what `check_export` does."""
    from spl_uad_hf.export.graph import check_export
    from spl_uad_hf.model.architecture import values_of
    from spl_uad_hf.model.configuration import DetectorSettings

    record = record_for_weights(model.record, model.weights_digest)
    write_export_files(folder, values_of(model.settings, DetectorSettings), model.crop, record, precision, yunet)
    return check_export(model, OnnxRuntime(folder), precision)


def _list_files(inputs: Sequence[str | os.PathLike[str]]) -> list[Path]:
    files = []
    for path in (Path(each).expanduser() for each in inputs):
        if not path.exists():
            raise DataError(f"{path} does not exist. Give --pictures a folder of pictures, or their files.")
        files += scan_folder(path)[0] if path.is_dir() else [path]
    return files


def _sample_faces(files: list[Path], model: "SPLUADModel", finder: FaceFinder) -> NDArray[np.float32]:
    """Return the pixel values of faces that the gate admits, from files taken at random."""
    crops: list[NDArray[np.uint8]] = []
    for file in random.Random(0).sample(files, len(files)):
        with suppress(MediaError):
            for still, examination in examine_input(file, Framing(), finder):
                if faces := admit(examination, model.quality)[0]:
                    crops.append(crop_face(examination.scene.cut(still.picture), faces[0][0], model.crop))
                    break
        if len(crops) == MOST_FACES:
            break
    if len(crops) < LEAST_FACES:
        raise DataError(
            f"Of the {len(files)} files in --pictures, {len(crops)} show a face that can be judged. "
            f"Give at least {LEAST_FACES} such, or leave --pictures out."
        )
    logger.info("Calibrating on %d faces.", len(crops))
    return to_pixel_values(crops, model.crop)
