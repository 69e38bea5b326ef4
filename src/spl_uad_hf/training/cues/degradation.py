"""Mild damage that every class gets alike, so that poor quality never means attack."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.training.cues.canvas import resample, to_bytes


def degrade(crop: NDArray[np.uint8], probability: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Apply a lower resolution, other light and JPEG compression, each with this probability."""
    rescale, relight, compress = rng.random(3) < probability
    pixels: NDArray[np.floating] = crop.astype(np.float32)
    if rescale:
        pixels = resample(pixels, rng.uniform(0.35, 0.9))
    if relight:
        pixels = pixels * (rng.uniform(0.45, 1.15) * rng.uniform(0.95, 1.05, 3))
    crop = to_bytes(pixels)
    if compress:
        buffer = io.BytesIO()
        Image.fromarray(crop).save(buffer, "JPEG", quality=int(rng.integers(45, 96)))
        crop = np.asarray(Image.open(buffer))
    return crop
