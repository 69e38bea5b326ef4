"""One variation of a training picture: its crop, and the simulated attacks that are made from it."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, box_in_crop, crop_face
from spl_uad_hf.model.architecture import values_of
from spl_uad_hf.training.cues.canvas import blur, mix, to_bytes
from spl_uad_hf.training.cues.catalogue import Cue
from spl_uad_hf.training.cues.degradation import degrade
from spl_uad_hf.training.frozen import fingerprint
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
        shift_x, shift_y = np.rint(rng.uniform(-1, 1, 2) * augmentation.box_jitter * box.width).astype(int).tolist()
        moved = box._replace(x=box.x + shift_x, y=box.y + shift_y)
        side = round(crop.crop_width * box.width)
        if rng.random() < augmentation.widening and side > min(picture.shape[:2]):
            self._pixels, face = _widened(picture, moved, side, crop.image_size)
        else:
            self._pixels, face = crop_face(picture, moved, crop), box_in_crop(picture, moved, crop)
        # Cues are drawn on the face itself, wherever the crop has moved to.
        scale = face.width / box.width
        self._face = face._replace(x=face.x - round(shift_x * scale), y=face.y - round(shift_y * scale))
        self._is_mirrored = augmentation.flip and rng.random() < 0.5

    def plain(self) -> NDArray[np.uint8]:
        return self._finished(self._pixels)

    def with_cue(self, cue: Cue, candidate: int) -> NDArray[np.uint8]:
        rng = np.random.default_rng([*self._seed, 3 + candidate])
        return self._finished(cue.apply(self._pixels, self._face, self._augmentation.cue_intensity, rng))

    def _finished(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        # A simulated attack is degraded exactly as its source is, so that the cue alone tells them apart.
        pixels = degrade(pixels, self._augmentation.degradation, np.random.default_rng([*self._seed, 2]))
        return np.ascontiguousarray(pixels[:, ::-1]) if self._is_mirrored else pixels


def view_fingerprint(crop: CropSettings, augmentation: Augmentation, cue: Cue | None) -> str:
    """Name a way of making views, by its settings and by what it does to a test pattern, so that edits count too."""
    pattern = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    small = replace(crop, image_size=48)
    views = [View(pattern, Box(24, 24, 48, 48), small, augmentation, [seed]) for seed in range(12)]
    drawn = np.stack([view.with_cue(cue, 0) if cue else view.plain() for view in views])
    settings = values_of(augmentation, Augmentation) | {"num_views": None} | ({} if cue else {"cue_intensity": None})
    return fingerprint(crop, settings, drawn.tobytes())


def _widened(picture: NDArray[np.uint8], box: Box, side: int, size: int) -> tuple[NDArray[np.uint8], Box]:
    """Crop a square that reaches past the picture, which fades into a blur there: an edge would look like a sheet."""
    scale = size / side
    small = cv2.resize(
        picture,
        (max(1, round(picture.shape[1] * scale)), max(1, round(picture.shape[0] * scale))),
        interpolation=cv2.INTER_AREA,
    )
    width, height = max(1, round(box.width * scale)), max(1, round(box.height * scale))
    face = Box((size - width) // 2, (size - height) // 2, width, height)
    shift = np.array([[1, 0, face.x - round(box.x * scale)], [0, 1, face.y - round(box.y * scale)]], dtype=np.float32)
    pixels = cv2.warpAffine(small, shift, (size, size), borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    inside = cv2.warpAffine(np.ones(small.shape[:2], dtype=np.float32), shift, (size, size)).astype(np.float32)
    return to_bytes(mix(blur(pixels, size / 25), pixels, blur(inside[..., None], size / 60) ** 2)), face
