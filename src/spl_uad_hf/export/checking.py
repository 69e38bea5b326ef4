"""Compare an export with the model that it came from, before anyone relies on it."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.export import ATTACK_SCORE, BRANCH_LOGITS, PIXEL_VALUES, Precision
from spl_uad_hf.inference.runtimes import OnnxRuntime
from spl_uad_hf.media.crops import CropSettings, to_pixel_values
from spl_uad_hf.model.auto import SPLUADModel

NUM_PICTURES = 5
# The largest difference in calibrated log-odds that passes, as (a constant, a share of the log-odds).
TOLERANCES = {"fp32": (0.005, 0.001), "int8": (0.5, 0.1)}


def check_export(model: SPLUADModel, runtime: OnnxRuntime, precision: Precision) -> float:
    """Return the largest difference in calibrated log-odds, alone and in a batch. Raise where it is too large."""
    pixels = made_up_pixels(model.crop, NUM_PICTURES)
    with torch.no_grad():
        expected = model(pixel_values=torch.from_numpy(pixels)).branch_logits.numpy()
    if not np.isfinite(expected).all():
        raise ModelError("The model gives no finite score, so nothing was exported. Its weights are damaged.")
    together, scores = runtime.session.run([BRANCH_LOGITS, ATTACK_SCORE], {PIXEL_VALUES: pixels})
    if not np.allclose(scores, model.fusion.attack_scores(together), atol=1e-4):
        raise ModelError("The graph's fused score differs from the model's, so nothing was exported.")

    scales, (constant, share) = np.array(model.fusion.scales), TOLERANCES[precision]
    differences = np.abs(np.stack([together, runtime.branch_logits(pixels)]) - expected) * scales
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
