"""Error rates as picture quality falls: `python benchmarks/robustness.py MANIFEST`.

The face's box is found once, on the clean picture, so the table measures the model and not the face finder.
"""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from jsonargparse import auto_cli
from PIL import Image
from tqdm import tqdm

from spl_uad_hf import Detector
from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.rows import read_frame
from spl_uad_hf.labels import DIGITAL, LABELS, LIVE, PHYSICAL
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import crop_region

Scene = tuple[np.ndarray, Box]


def compressed(picture: np.ndarray, box: Box, quality: int) -> Scene:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer)), box


def resized(picture: np.ndarray, box: Box, face_width: int) -> Scene:
    scale = face_width / box.width
    size = (round(picture.shape[1] * scale), round(picture.shape[0] * scale))
    scaled = Image.fromarray(picture).resize(size, Image.Resampling.LANCZOS)
    return np.asarray(scaled), Box(*(round(value * scale) for value in box))


def dimmed(picture: np.ndarray, box: Box) -> Scene:
    noise = np.random.default_rng(0).normal(0, 3, picture.shape)
    return np.clip(picture * 0.35 + noise, 0, 255).astype(np.uint8), box


def shifted(picture: np.ndarray, box: Box) -> Scene:
    return picture, box._replace(x=box.x + round(0.15 * box.width), y=box.y - round(0.15 * box.height))


def reshaped(picture: np.ndarray, box: Box, wide: float, tall: float) -> Scene:
    width, height = round(wide * box.width), round(tall * box.height)
    return picture, Box(box.x + (box.width - width) // 2, box.y + (box.height - height) // 2, width, height)


def cropped_tight(picture: np.ndarray, box: Box) -> Scene:
    left, top, side, _ = crop_region(picture, box, 1.1)
    return picture[top : top + side, left : left + side], Box(0, 0, side, side)


CONDITIONS: dict[str, Callable[[np.ndarray, Box], Scene]] = {
    "Unchanged": lambda picture, box: (picture, box),
    **{f"JPEG quality {quality}": partial(compressed, quality=quality) for quality in (95, 70, 40)},
    **{f"Face {width} pixels wide": partial(resized, face_width=width) for width in (800, 96, 48)},
    "Dim light: 35% brightness, with noise": dimmed,
    "Box shifted by 15%": shifted,
    "Box 25% larger": partial(reshaped, wide=1.25, tall=1.25),
    "Box 20% narrower and 10% taller": partial(reshaped, wide=0.8, tall=1.1),
    "Cropped tight, to 1.1 face widths": cropped_tight,
}
SHARES = {LIVE: 0.5, PHYSICAL: 0.2, DIGITAL: 0.3}


def main(data: str, model: str = "starter", split: str = "test", size: int = 200) -> None:
    """Print the errors at the model's own threshold, on a seeded sample of `size` pictures with a face."""
    rows, detector, rng = load_split(data, split), Detector.from_pretrained(model), np.random.default_rng(0)
    labels, found = np.array(LABELS)[list(rows["label"])], np.array(rows["face_found"])
    samples = {
        label: [
            read_frame(rows[int(index)], 0)
            for index in rng.permutation(np.flatnonzero(found & (labels == label)))[: round(share * size)]
        ]
        for label, share in SHARES.items()
    }
    print("| Condition | Live rejected | Physical attacks passed | Digital attacks passed |\n|---|--:|--:|--:|")
    for name, change in tqdm(CONDITIONS.items(), mininterval=10):
        cells = []
        for label, frames in samples.items():
            scenes = (change(picture, boxes[0]) for picture, boxes in frames)
            errors = sum(detector.predict(*scene).is_live != (label == LIVE) for scene in scenes)
            cells.append(f"{errors} of {len(frames)}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    auto_cli(main)
