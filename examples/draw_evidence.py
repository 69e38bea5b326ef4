"""Draw the README's picture: scikit-image's astronaut beside a simulated attack on her, each with its evidence.

python examples/draw_evidence.py docs/evidence.jpg
"""

from pathlib import Path

import numpy as np
from jsonargparse import auto_cli
from PIL import Image, ImageDraw
from skimage.data import astronaut

from spl_uad_hf import Detector
from spl_uad_hf.inference.figure import draw_figure
from spl_uad_hf.media.crops import crop_region
from spl_uad_hf.training.caa.canvas import cut_scene
from spl_uad_hf.training.caa.catalogue import CUES

CROP_WIDTH, INTENSITY = 2.7, 1.0
TITLE_HEIGHT, GAP = 36, 16


def main(output: Path, model: str = "starter", cue: str = "simulated_edges", seed: int = 1) -> None:
    """Write the two figures side by side, and print each verdict."""
    cues = {each.name: each for each in CUES}
    if cue not in cues:
        raise SystemExit(f"--cue is {cue}. Choose one of {', '.join(cues)}.")
    detector, pixels = Detector.from_pretrained(model), astronaut()
    box = detector.finder.find(pixels)[0]
    region = crop_region(pixels, box, CROP_WIDTH)
    live, face = cut_scene(pixels, box, region, region.width)
    attack = cues[cue].apply(live, face, INTENSITY, np.random.default_rng(seed))

    figures = {}
    for title, picture in {"The photograph": live, "A simulated attack on it": attack}.items():
        explanation = detector.explain(picture)
        print(f"{title}: {explanation.prediction.verdict}, {explanation.prediction.attack_score}")
        figures[title] = draw_figure(explanation)

    width, height = np.max([figure.size for figure in figures.values()], axis=0).tolist()
    sheet = Image.new("RGB", (2 * width + GAP, TITLE_HEIGHT + height), "white")
    for left, (title, figure) in zip((0, width + GAP), figures.items(), strict=True):
        ImageDraw.Draw(sheet).text((left + 12, 6), title, fill="black", font_size=20)
        sheet.paste(figure, (left, TITLE_HEIGHT))
    sheet.save(output, quality=85)


if __name__ == "__main__":
    auto_cli(main)
