"""The ONNX graph, from pixels to the branches' logits and the fused score, and its check against the model."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes import common as passes
from PIL import Image
from torch import Tensor, nn

from spl_uad_hf.errors import ModelError
from spl_uad_hf.export.fused_score import set_fused_score
from spl_uad_hf.export.fusing import FusedArithmetic
from spl_uad_hf.export.int8 import freeze_in_int8
from spl_uad_hf.export.runtime import OnnxRuntime
from spl_uad_hf.hub.export import ATTACK_SCORE, BRANCH_LOGITS, PIXEL_VALUES, Precision
from spl_uad_hf.media.crops import CropSettings, to_pixel_values
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.freezing import FrozenModel
from spl_uad_hf.model.modeling import stack_log_odds

OPSET = 20
MAX_BYTES = 2_000_000_000  # Protobuf's limit for one file is a little higher.
NUM_PICTURES = 5
# The largest difference in calibrated log-odds that passes, as (a constant, a share of the log-odds).
TOLERANCES = {"fp32": (0.005, 0.001), "int8": (0.5, 0.1)}
LEAST_SCALES = {"fp32": 1.0, "int8": 0.25}


class _Graph(nn.Module):
    """Its branches never run as one batch, so that either can be cut out of the file."""

    def __init__(self, model: FrozenModel, families: Sequence[str]) -> None:
        super().__init__()
        self.model, self.families = model, families

    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        outputs = self.model.branch_outputs(pixel_values, self.families)
        return {BRANCH_LOGITS: stack_log_odds(outputs)} | self.model.evidence(outputs)


def write_graph(
    model: SPLUADModel,
    precision: Precision,
    path: Path,
    *,
    faces: NDArray[np.float32] | None = None,
    is_portable: bool = True,
) -> None:
    """Write a float32 model on the CPU as one file, with the branches that are switched on.

    Args:
        faces: Pixel values to calibrate int8 on.
        is_portable: The batch size is free, and fp32 keeps to standard operators. A graph for one face in ONNX
            Runtime has every shape folded, and is much quicker to build.
    """
    if precision == "int8":
        frozen = freeze_in_int8(model, faces)
    else:
        frozen = FrozenModel(model, None if is_portable else FusedArithmetic())
    families, pixels = model.fusion.branches, torch.zeros(2 if is_portable else 1, *model.crop.input_shape)
    with torch.no_grad(), _quiet_exporter():
        names = [BRANCH_LOGITS, *frozen.evidence_names(families)]
        program = torch.onnx.export(
            _Graph(frozen, families).eval(),
            (pixels,),
            input_names=[PIXEL_VALUES],
            output_names=names,
            dynamic_shapes=({0: "faces"},) if is_portable else None,
            opset_version=OPSET,
            verbose=False,
        )
    graph = program.model  # type: ignore[union-attr]
    set_fused_score(graph, model.fusion)
    # The metadata holds stack traces, with this machine's paths.
    passes.ClearMetadataAndDocStringPass()(graph)
    graph.metadata_props.update(
        {name: json.dumps(types) for name, types in frozen.type_names.items() if name in names}
    )
    # The exporter copies a weight for each branch that uses it.
    passes.DeduplicateHashedInitializersPass()(graph)
    tensors = (value.const_value for value in graph.graph.initializers.values())
    weights = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    if weights > MAX_BYTES:
        raise ModelError(
            f"This model takes {weights / 1e9:.1f} GB in {precision}, and an ONNX file holds 2. "
            "Use --precision int8, or a smaller backbone."
        )
    onnx_ir.save(graph, path)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of libraries that we do not use, such as torchvision. The check afterwards is what counts."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def check_export(model: SPLUADModel, runtime: OnnxRuntime, precision: Precision) -> float:
    """Return the largest difference in calibrated log-odds, alone and in a batch. Raise where it is too large."""
    pixels, columns = made_up_pixels(model.crop, NUM_PICTURES), [column for column, *_ in model.fusion.terms()]
    with torch.no_grad():
        expected = model(pixel_values=torch.from_numpy(pixels), return_dict=True).branch_logits.numpy()[:, columns]
    if not np.isfinite(expected).all():
        raise ModelError("The model gives no finite score, so nothing was exported. Its weights are damaged.")
    batches = pixels[:, None] if runtime.session.get_inputs()[0].shape[0] == 1 else [pixels]
    outputs = (runtime.session.run([BRANCH_LOGITS, ATTACK_SCORE], {PIXEL_VALUES: batch}) for batch in batches)
    together, scores = map(np.concatenate, zip(*outputs, strict=True))
    if not np.allclose(scores, model.fusion.attack_scores(together), atol=1e-4):
        raise ModelError("The graph's fused score differs from the model's, so nothing was exported.")

    # A small scale would hide a broken graph, until the export is calibrated again.
    scales, (constant, share) = (
        np.maximum(model.fusion.scales, LEAST_SCALES[precision])[columns],
        TOLERANCES[precision],
    )
    differences = np.abs(np.stack([together, runtime.branch_logits(pixels)])[..., columns] - expected) * scales
    if not (differences <= constant + share * np.abs(expected) * scales).all():
        advice = "Use --precision fp32." if precision == "int8" else "Upgrade onnxruntime and onnxscript."
        raise ModelError(
            f"In {precision}, the log-odds differ from torch's by up to {differences.max():.3g}, "
            f"so nothing was exported. {advice}"
        )
    return float(differences.max())


def made_up_pixels(crop: CropSettings, count: int) -> NDArray[np.float32]:
    """Seeded blotches at several scales. White noise is too unlike a photograph to say much about rounding."""
    rng, (_, height, width) = np.random.default_rng(0), crop.input_shape

    def blotches(cells: int) -> NDArray[np.float64]:
        colours = 128 + rng.normal(0, 40, (cells, cells, 1)) + rng.normal(0, 15, (cells, cells, 3))
        coarse = Image.fromarray(colours.clip(0, 255).astype(np.uint8))
        return (np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC)) - 128.0) * (3 / cells) ** 0.7

    pictures = [128 + sum(blotches(cells) for cells in (3, 9, 27, 81)) for _ in range(count)]
    return to_pixel_values([np.clip(picture, 0, 255).astype(np.uint8) for picture in pictures], crop)
