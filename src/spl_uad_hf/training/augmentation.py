"""One variation of a training picture: its crop, the simulated attacks that are made from it, and mild damage.

Every class gets that damage alike, so that poor quality never means attack.
"""

import io
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.labels import DIGITAL
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_region, cut_square, side_by_side
from spl_uad_hf.model.architecture import values_of
from spl_uad_hf.training.caa.canvas import Scene, blur, centred_region, cut_scene, to_bytes
from spl_uad_hf.training.caa.catalogue import Cue
from spl_uad_hf.training.feature_cache import fingerprint
from spl_uad_hf.training.settings import Augmentation

# Most boxes move little, as those of one face finder do. The rest move as far as another finder's would.
FAR_SHARE, NEAR_REACH = 0.2, 0.3
LEAST_SCALE = 0.22
PROCESSED_SHARE = 0.6  # Of poorer cameras.


class View:
    """A face, cropped with the random choices that `seed` fixes."""

    def __init__(
        self, picture: NDArray[np.uint8], box: Box, crop: CropSettings, augmentation: Augmentation, seed: list[int]
    ) -> None:
        self._sizes, self._intensity, self._seed = crop.sizes, augmentation.cue_intensity, seed
        # One camera, so that the cue alone tells a simulated attack from its source.
        self._camera = Camera(augmentation.degradation, [*seed, 2])
        rng = np.random.default_rng([*seed, 1])
        wide = rng.uniform(*augmentation.crop_width_range) if augmentation.crop_width_range else crop.crop_width
        moved = _jittered(box, augmentation.box_jitter, rng)
        widens = rng.random() < augmentation.widening and wide * moved.width > min(picture.shape[:2])
        regions = [centred_region(moved, wide) if widens else crop_region(picture, moved, wide)]
        if crop.close_up_width:
            # A narrow crop stands for a picture that was cut tight, of which no close-up can show more.
            narrow = wide < crop.close_up_width <= crop.crop_width
            regions.append(crop_region(picture, moved, wide if narrow else crop.close_up_width))
        self._scenes = [self._captured(picture, box, *each) for each in zip(regions, crop.sizes, strict=True)]
        self._is_mirrored = augmentation.flip and rng.random() < 0.5

    def plain(self) -> NDArray[np.uint8]:
        return self._joined([scene.pixels for scene in self._scenes])

    def with_cue(self, cue: Cue, candidate: int, donor: Scene | None = None) -> NDArray[np.uint8]:
        """Draw the cue on the square that its family's branch sees. `donor` is someone else's picture."""
        squares, own = [scene.pixels for scene in self._scenes], -1 if cue.family == DIGITAL else 0
        rng = np.random.default_rng([*self._seed, 3 + candidate])
        squares[own] = cue.apply(*self._scenes[own], self._intensity, rng, donor)
        return self._joined(squares)

    def _captured(self, picture: NDArray[np.uint8], face: Box, region: Box, size: int) -> Scene:
        """Cues are drawn at the camera's resolution. Drawn finer, a swap's softness would vanish in a soft picture."""
        scene = cut_scene(picture, face, region, self._camera.side(min(size, region.width)))
        return scene._replace(pixels=self._camera.capture(scene.pixels))

    def _joined(self, squares: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
        return side_by_side([self._finished(*each) for each in zip(squares, self._sizes, strict=True)])

    def _finished(self, square: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
        square = cut_square(self._camera.deliver(square), Box(0, 0, len(square), len(square)), size)
        return square[:, ::-1] if self._is_mirrored else square


def view_fingerprint(crop: CropSettings, augmentation: Augmentation, cue: Cue | None) -> str:
    """Name a way of making views, by its settings and by what it does to a test pattern, so that edits count too."""
    pattern = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    small = replace(crop, image_size=48, close_up_size=None)
    views = [View(pattern, Box(24, 24, 48, 48), small, augmentation, [seed]) for seed in range(12)]
    drawn = np.stack([view.with_cue(cue, 0) if cue else view.plain() for view in views])
    settings = values_of(augmentation, Augmentation) | {"num_views": None} | ({} if cue else {"cue_intensity": None})
    return fingerprint(crop, settings, drawn.tobytes())


def _jittered(box: Box, jitter: float, rng: np.random.Generator) -> Box:
    reach = jitter * box.width * (1 if rng.random() < FAR_SHARE else NEAR_REACH)
    across, down, growth = np.rint(rng.uniform(-1, 1, 3) * reach).astype(int).tolist()
    width, height = max(1, box.width + growth), max(1, box.height + growth)
    return Box(box.x + across - growth // 2, box.y + down - growth // 2, width, height)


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
