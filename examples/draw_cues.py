"""Draw every kind of simulated cue on your own picture: `python examples/draw_cues.py face.jpg cues.png`."""

from pathlib import Path

import numpy as np
from jsonargparse import auto_cli
from PIL import Image, ImageDraw

from spl_uad_hf.media.crops import CropSettings, crop_region
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.pictures import read_picture
from spl_uad_hf.training.caa.canvas import cut_scene
from spl_uad_hf.training.caa.catalogue import CUES

DRAWS = 4
CAPTION_HEIGHT = 20


def main(picture: Path, output: Path, intensity: float = 0.7, seed: int = 0) -> None:
    """Write a contact sheet: one row a cue, with the live crop on the left."""
    pixels, settings, rng = read_picture(picture), CropSettings(), np.random.default_rng(seed)
    faces = FaceFinder().find(pixels)
    if not faces:
        raise SystemExit(f"No face was found in {picture}.")
    side = settings.image_size
    crop, face = cut_scene(pixels, faces[0], crop_region(pixels, faces[0], settings.crop_width), side)

    sheet = Image.new("RGB", ((DRAWS + 1) * side, len(CUES) * (side + CAPTION_HEIGHT)), "white")
    for row, cue in enumerate(CUES):
        top = row * (side + CAPTION_HEIGHT)
        tiles = [crop, *(cue.apply(crop, face, intensity, rng) for _ in range(DRAWS))]
        sheet.paste(Image.fromarray(np.hstack(tiles)), (0, top + CAPTION_HEIGHT))
        for left, caption in [(0, "live"), (side, f"{cue.name} ({cue.family})")]:
            ImageDraw.Draw(sheet).text((left + 4, top + 2), caption, fill="black", font_size=14)
    sheet.save(output)


if __name__ == "__main__":
    auto_cli(main)
