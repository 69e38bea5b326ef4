"""Mild damage that every class gets alike, so that poor quality never means attack."""

import io

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.training.cues.canvas import blur, to_bytes


def degrade(crop: NDArray[np.uint8], probability: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Apply a poorer camera, other light and JPEG compression, each with this probability."""
    rescale, relight, compress = rng.random(3) < probability
    image = Image.fromarray(_relit(crop, rng) if relight else crop)
    if rescale:
        image = image.resize((max(4, round(len(crop) * rng.uniform(0.3, 0.9))),) * 2, Image.Resampling.BICUBIC)
        if rng.random() < 0.6:
            image = Image.fromarray(_processed(np.asarray(image), rng))
    if compress:  # While it is small, as a camera would.
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=int(rng.integers(45, 96)))
        image = Image.open(buffer)
    return np.asarray(image.resize((len(crop),) * 2, Image.Resampling.BICUBIC))


def _processed(crop: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """A webcam's picture: noise that is smoothed away with the skin's texture, and sharpened edges.

    Without such live faces, the smooth skin of a simulated swap would teach that webcams are attacks.
    """
    noisy = crop + rng.uniform(0, 5) * rng.standard_normal(crop.shape, dtype=np.float32)
    smooth = np.asarray(cv2.bilateralFilter(noisy, 5, rng.uniform(5, 40), 2), dtype=np.float32)
    return to_bytes(smooth + rng.uniform(0, 1.2) * (smooth - blur(smooth, rng.uniform(0.8, 2))))


def _relit(crop: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Another exposure, white balance and tone curve."""
    gains = rng.uniform(0.3, 1.5) * rng.uniform(0.88, 1.12, 3)
    curves = 255 * gains * np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.uniform(-0.3, 0.3))
    return np.asarray(cv2.LUT(crop, to_bytes(curves)), dtype=np.uint8)
