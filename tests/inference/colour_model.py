"""Stand-in models whose scores a test can choose: red pictures are physical attacks, and green ones digital."""

from dataclasses import dataclass, field

import numpy as np
from skimage.data import astronaut

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits
from tests.data.made_up import write_picture, write_text

LIVE, RED, GREEN = (20, 20), (240, 20), (20, 240)
BROKEN = (20, 20, 255)  # Gets NaN.


CALIBRATED = Fusion(threshold_source="a test")
FACE, FACE_BOX = (0.75 * astronaut()[:256, 96:352]).astype(np.uint8), (80, 66, 96, 96)
BLANK = np.full_like(FACE, 128)
RED_FACE, GREEN_FACE = (FACE + np.array(tint, np.uint8) for tint in ((60, 0, 0), (0, 60, 0)))


class TintRuntime:
    """Tells `FACE` from `RED_FACE` and `GREEN_FACE`, and finds all else live, so that only the gate can stop it."""

    crop = CropSettings(image_size=16, crop_width=1, image_mean=(0, 0, 0), image_std=(1, 1, 1))
    quality = QualityLimits()

    def __init__(self, fusion=CALIBRATED, factor=1):
        self.fusion, self.factor = fusion, factor

    def branch_logits(self, pixel_values):
        red, green, blue = pixel_values[..., 4:12, 4:12].mean((2, 3)).T
        return (np.stack([red - green - 0.1, green - blue - 0.07], axis=-1) * 30 - 4) * self.factor


@dataclass
class ColourRuntime:
    """For pictures of one colour, which need the fixture `everything_is_a_face`."""

    quality = QualityLimits()
    crop = CropSettings(image_size=16, image_mean=(0.5,) * 3, image_std=(0.1,) * 3)
    fusion: Fusion = field(default_factory=lambda: Fusion(threshold_source="EER on validation"))

    def branch_logits(self, pixel_values):
        means = pixel_values.mean(axis=(2, 3))
        return np.where(means[:, 2:] > 4, np.nan, means[:, :2])


def coloured(colour, side=64):
    return np.full((side, side, 3), (*colour, 0)[:3], dtype=np.uint8)


def write_colours(folder, rows, header="label"):
    """Write a manifest from pairs of a colour and the rest of its row. With None, the file is missing."""
    for number, (colour, _) in enumerate(rows):
        if colour:
            write_picture(folder / f"{number}.png", coloured(colour, 64 + number))
    lines = [f"{number}.png,{rest}" for number, (_, rest) in enumerate(rows)]
    return write_text(folder / "manifest.csv", f"path,{header}", *lines)
