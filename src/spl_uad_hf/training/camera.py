"""What other people's cameras, rooms and apps do to a picture, whatever it shows."""

import io
import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.training.caa.canvas import Pixels, Scene, blur, mix, resize, to_bytes

FACE_PIXELS = (56, 170)  # What a poorer camera gives a face. The gate admits little less.
BLUR_SHARES = (0.003, 0.016)  # Of the face's width. The gate refuses what is softer.
QUALITIES = (30, 96)
VIDEO_SHARE = 0.35  # Of compressed pictures. WebP is a video's key frame, and smooths skin as video does.
# A real picture is compressed before it is shrunk to the model's size, which hides most of the blocks.
OVERSAMPLING = 1.6
PROCESSED_SHARE = 0.6  # Of poorer cameras.
FILTER_SHARE, MOTION_SHARE = 0.35, 0.25  # Of soft pictures.
GREY_SHARE, SWAPPED_SHARE = 0.12, 0.06  # Of those in other light.
HAZE_SHARE = 0.45  # Of them too. A smudged lens veils a live face as glare veils a screen.


class Camera:
    """A poorer camera, blur or a filter, other light and compression, each with this probability.

    `seed` fixes them.
    """

    def __init__(self, probability: float, seed: list[int]) -> None:
        rng, self._seed = np.random.default_rng(seed), seed
        is_poor, self._softens, self._relights, compresses = rng.random(4) < probability
        self._face_pixels = _log_uniform(rng, *FACE_PIXELS) if is_poor else math.inf
        self._processes = is_poor and rng.random() < PROCESSED_SHARE
        self._quality = int(rng.integers(*QUALITIES)) if compresses else None
        self._format = "WEBP" if rng.random() < VIDEO_SHARE else "JPEG"

    def side(self, size: int, region: Box, face: Box) -> int:
        """Return how many pixels it gives to a region that the model sees in `size`."""
        finest = size * (1 if self._quality is None else OVERSAMPLING)
        return max(1, round(min(finest, region.width, self._face_pixels * region.width / face.width)))

    def capture(self, scene: Scene) -> NDArray[np.uint8]:
        """What happens to a picture before a forger gets it."""
        if not (self._softens or self._processes):
            return scene.pixels
        pixels: Pixels = scene.pixels.astype(np.float32)
        if self._softens:
            pixels = _softened(pixels, scene.face.width, np.random.default_rng([*self._seed, 3]))
        return to_bytes(_processed(pixels, np.random.default_rng([*self._seed, 1])) if self._processes else pixels)

    def deliver(self, crop: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """What happens to it afterwards."""
        crop = _relit(crop, np.random.default_rng([*self._seed, 2])) if self._relights else crop
        return crop if self._quality is None else compressed(crop, self._quality, self._format)


def compressed(picture: NDArray[np.uint8], quality: int, format: str = "JPEG") -> NDArray[np.uint8]:
    """Return a picture as it comes back from a file."""
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, format, quality=quality, method=0)
    return np.asarray(Image.open(buffer))


def _softened(pixels: Pixels, face_width: int, rng: np.random.Generator) -> Pixels:
    """A beauty filter, a shaking hand or a lens out of focus."""
    choice, sigma = rng.random(), face_width * _log_uniform(rng, *BLUR_SHARES)
    if choice < FILTER_SHARE:
        reach = min(11, max(3, round(face_width / 20)))
        return np.asarray(cv2.bilateralFilter(pixels, reach, rng.uniform(20, 60), reach), dtype=np.float32)
    if choice < FILTER_SHARE + MOTION_SHARE:
        across, down = rng.permutation([1.3 * sigma, 0.1])
        return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigmaX=across, sigmaY=down), dtype=np.float32)
    return blur(pixels, sigma)


def _processed(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """A webcam's picture: noise that is smoothed away with the skin's texture, and sharpened edges.

    Without such live faces, the smooth skin of a simulated swap would teach that webcams are attacks.
    """
    noisy = pixels + rng.uniform(0, 6) * rng.standard_normal(pixels.shape, dtype=np.float32)
    smooth = np.asarray(cv2.bilateralFilter(noisy, 5, rng.uniform(3, 40), 2), dtype=np.float32)
    return smooth + rng.uniform(0, 1.2) * (smooth - blur(smooth, rng.uniform(0.8, 2)))


def _relit(crop: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Another exposure, white balance, tone curve and saturation. Some come in grey, or with red and blue swapped."""
    gains = rng.uniform(0.4, 1.35) * rng.uniform(0.88, 1.12, 3)
    curves = 255 * gains * np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.uniform(-0.3, 0.3))
    lit: Pixels = np.asarray(cv2.LUT(crop, to_bytes(curves)), dtype=np.float32)
    if rng.random() < HAZE_SHARE:
        veil = resize(rng.uniform(0.3, 1, (3, 3)) * rng.uniform(0.1, 0.5), len(crop), cv2.INTER_CUBIC)[..., None]
        lit = mix(lit, rng.uniform(170, 240) * rng.uniform(0.9, 1.1, 3).astype(np.float32), veil)
    choice = rng.random()
    grey = np.asarray(cv2.cvtColor(lit, cv2.COLOR_RGB2GRAY), dtype=np.float32)[..., None]
    lit = mix(grey, lit, 0 if choice < GREY_SHARE else rng.uniform(0.55, 1.3))
    return to_bytes(lit[..., ::-1] if choice > 1 - SWAPPED_SHARE else lit).copy()


def _log_uniform(rng: np.random.Generator, least: float, most: float) -> float:
    return float(least * (most / least) ** rng.random())
