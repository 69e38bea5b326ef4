"""One variation of a training picture: its crop, the simulated attacks that are made from it, and mild damage.

Every class gets that damage alike, so that poor quality never means attack.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.labels import DIGITAL
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_region, cut_square, side_by_side
from spl_uad_hf.model.architecture import values_of
from spl_uad_hf.training.caa.canvas import Scene, centred_region, cut_scene, resize
from spl_uad_hf.training.caa.catalogue import Cue
from spl_uad_hf.training.camera import Camera
from spl_uad_hf.training.feature_cache import fingerprint
from spl_uad_hf.training.settings import Augmentation

# Most boxes move little, as those of one face finder do. The rest move as far as another finder's would.
FAR_SHARE, NEAR_REACH = 0.2, 0.3
# Many callers send tight crops, where no edge of a sheet or a screen shows. So many views are near the least width.
TIGHT_SHARE, TIGHT_RANGE = 0.25, 1.35
TRACE_SIDE = 70  # Finer than any grid of patches.
NO_TRACE = np.zeros((TRACE_SIDE, TRACE_SIDE), np.float32)


class View:
    """A face, cropped with the random choices that `seed` fixes. With `only`, the other family's square is black."""

    def __init__(
        self,
        picture: NDArray[np.uint8],
        box: Box,
        crop: CropSettings,
        augmentation: Augmentation,
        seed: list[int],
        only: str | None = None,
    ) -> None:
        self._sizes, self._intensity, self._seed = crop.sizes, augmentation.cue_intensity, seed
        self._squares = crop.squares
        # One camera, so that the cue alone tells a simulated attack from its source.
        self._camera = Camera(augmentation.degradation, [*seed, 2])
        rng = np.random.default_rng([*seed, 1])
        widths = augmentation.crop_width_range
        wide = rng.uniform(*widths) if widths else crop.crop_width
        if widths and rng.random() < TIGHT_SHARE:
            wide = min(wide, widths[0] * rng.uniform(1, TIGHT_RANGE))
        moved = _jittered(box, augmentation.box_jitter, rng)
        widens = rng.random() < augmentation.widening and wide * moved.width > min(picture.shape[:2])
        regions = [centred_region(moved, wide) if widens else crop_region(picture, moved, wide)]
        if crop.close_up_width:
            # A narrow crop stands for a picture that was cut tight, of which no close-up can show more.
            narrow = wide < crop.close_up_width <= crop.crop_width
            regions.append(crop_region(picture, moved, wide if narrow else crop.close_up_width))
        places = range(len(regions)) if only is None else [self._place(only)]
        self._scenes = {place: self._captured(picture, box, regions[place], crop.sizes[place]) for place in places}
        self._is_mirrored = augmentation.flip and rng.random() < 0.5

    def plain(self) -> NDArray[np.uint8]:
        return self._joined({})

    def with_cue(self, cue: Cue, candidate: int, donor: Scene | None = None) -> NDArray[np.uint8]:
        """Draw the cue on the square that its family's branch sees. `donor` is someone else's picture."""
        own, rng = self._place(cue.family), np.random.default_rng([*self._seed, 3 + candidate])
        return self._joined({own: cue.apply(*self._scenes[own], self._intensity, rng, donor)})

    def trace(self, cue: Cue, attack: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return how much each place of its square differs in what `with_cue` gave, at `TRACE_SIDE`."""
        left, side = self._squares[self._place(cue.family)]
        change = cv2.absdiff(attack, self.plain())[:side, left : left + side].mean(-1, dtype=np.float32)
        return np.asarray(resize(change, TRACE_SIDE, cv2.INTER_AREA), np.float32)

    def _place(self, family: str) -> int:
        return len(self._sizes) - 1 if family == DIGITAL else 0

    def _captured(self, picture: NDArray[np.uint8], face: Box, region: Box, size: int) -> Scene:
        """Cues are drawn at the camera's resolution. Drawn finer, a swap's softness would vanish in a soft picture."""
        scene = cut_scene(picture, face, region, self._camera.side(size, region, face))
        return scene._replace(pixels=self._camera.capture(scene))

    def _joined(self, drawn: dict[int, NDArray[np.uint8]]) -> NDArray[np.uint8]:
        squares: list[NDArray[np.uint8]] = [np.zeros((size, size, 3), np.uint8) for size in self._sizes]
        for place, scene in self._scenes.items():
            squares[place] = self._finished(drawn.get(place, scene.pixels), self._sizes[place])
        return side_by_side(squares)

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
