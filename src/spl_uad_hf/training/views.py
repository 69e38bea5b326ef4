"""One variation of a training picture: its crop, and the simulated attacks that are made from it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, squeeze
from spl_uad_hf.model.architecture import values_of
from spl_uad_hf.training.cues.catalogue import Cue
from spl_uad_hf.training.cues.degradation import degrade
from spl_uad_hf.training.frozen import fingerprint
from spl_uad_hf.training.scenes import cut_scene, widened_scene
from spl_uad_hf.training.settings import Augmentation


class View:
    """A face, cropped with the random choices that `seed` fixes."""

    def __init__(
        self, picture: NDArray[np.uint8], box: Box, crop: CropSettings, augmentation: Augmentation, seed: list[int]
    ) -> None:
        self._augmentation, self._seed = augmentation, seed
        rng = np.random.default_rng([*seed, 1])
        if augmentation.crop_width_range:
            crop = replace(crop, crop_width=rng.uniform(*augmentation.crop_width_range))
        moved = _jittered(box, augmentation.box_jitter, rng)
        widens = rng.random() < augmentation.widening and crop.crop_width * moved.width > min(picture.shape[:2])
        self._scene = (widened_scene if widens else cut_scene)(picture, moved, crop)
        # Cues are drawn on the face itself, wherever the crop has moved to.
        self._face = self._scene.locate(box)
        self._is_mirrored = augmentation.flip and rng.random() < 0.5

    def plain(self) -> NDArray[np.uint8]:
        return self._finished(self._scene.pixels)

    def with_cue(self, cue: Cue, candidate: int) -> NDArray[np.uint8]:
        rng = np.random.default_rng([*self._seed, 3 + candidate])
        return self._finished(cue.apply(self._scene.pixels, self._face, self._augmentation.cue_intensity, rng))

    def _finished(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        # A simulated attack is degraded exactly as its source is, so that the cue alone tells them apart.
        pixels = degrade(pixels, self._augmentation.degradation, np.random.default_rng([*self._seed, 2]))
        pixels = squeeze(pixels, self._scene.focus, self._scene.focus.width)
        return np.ascontiguousarray(pixels[:, ::-1]) if self._is_mirrored else pixels


def view_fingerprint(crop: CropSettings, augmentation: Augmentation, cue: Cue | None) -> str:
    """Name a way of making views, by its settings and by what it does to a test pattern, so that edits count too."""
    pattern = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    small = replace(crop, image_size=48)
    views = [View(pattern, Box(24, 24, 48, 48), small, augmentation, [seed]) for seed in range(12)]
    drawn = np.stack([view.with_cue(cue, 0) if cue else view.plain() for view in views])
    settings = values_of(augmentation, Augmentation) | {"num_views": None} | ({} if cue else {"cue_intensity": None})
    return fingerprint(crop, settings, drawn.tobytes())


def _jittered(box: Box, jitter: float, rng: np.random.Generator) -> Box:
    across, down, growth = np.rint(rng.uniform(-1, 1, 3) * jitter * box.width).astype(int).tolist()
    width, height = max(1, box.width + growth), max(1, box.height + growth)
    return Box(box.x + across - growth // 2, box.y + down - growth // 2, width, height)
