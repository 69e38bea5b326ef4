"""Mild damage that every class gets alike, so that poor quality never means attack."""

import io

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.training.cues.canvas import blur, to_bytes

LEAST_SCALE = 0.22
PROCESSED_SHARE = 0.6  # Of poorer cameras.


class Camera:
    """A poorer camera, other light and JPEG compression, each with this probability. `seed` fixes them."""

    def __init__(self, probability: float, seed: list[int]) -> None:
        rng, self._seed = np.random.default_rng(seed), seed
        is_poor, self._relights, compresses = rng.random(3) < probability
        self._scale = LEAST_SCALE ** rng.random() if is_poor else 1.0
        self._processes = is_poor and rng.random() < PROCESSED_SHARE
        self._quality = int(rng.integers(45, 96)) if compresses else None

    def side(self, full: int) -> int:
        """Return how many pixels it gives to what a good camera shows in `full`."""
        return max(min(full, 4), round(full * self._scale))

    def capture(self, crop: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """What happens to a picture before a forger gets it."""
        return _processed(crop, np.random.default_rng([*self._seed, 1])) if self._processes else crop

    def deliver(self, crop: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """What happens to it afterwards."""
        crop = _relit(crop, np.random.default_rng([*self._seed, 2])) if self._relights else crop
        if self._quality is None:
            return crop
        buffer = io.BytesIO()
        Image.fromarray(crop).save(buffer, "JPEG", quality=self._quality)
        return np.asarray(Image.open(buffer))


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
