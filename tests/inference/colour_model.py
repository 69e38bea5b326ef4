"""A stand-in model whose scores a test can choose: red pictures are physical attacks, and green ones digital."""

from dataclasses import dataclass, field

import numpy as np

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.crops import CropSettings
from tests.data.made_up import write_picture, write_text

LIVE, RED, GREEN = (20, 20), (240, 20), (20, 240)
BROKEN = (20, 20, 255)  # Gets NaN.


@dataclass
class ColourRuntime:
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
