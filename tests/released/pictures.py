"""The data of the stored runs. A checkpoint knows its files by their hashes, so never change what these write."""

import csv

import numpy as np
from PIL import Image
from skimage.data import astronaut

CASTS = {"live": (15, 0, -15), "physical": (75, -20, -35), "digital": (-5, 60, -35)}


def write_format_1_data(folder):
    """Blotches with no face, in a manifest with boxes."""
    folder.mkdir(parents=True)
    rng, rows = np.random.default_rng(0), []
    for split, size in (("train", 48), ("validation", 24)):
        for index in range(size):
            label, name = ("live", "physical", "live", "digital")[index % 4], f"{split}-{index}.png"
            cast = {"live": (0, 0, 0), "physical": (60, -20, -20), "digital": (-20, -20, 60)}[label]
            pixels = _blotches(rng, 90, 150, 64) + np.array(cast) + rng.normal(0, 3, (64, 64, 3))
            _save(pixels, folder / name)
            kind = {"physical": "print", "digital": "face_swap"}.get(label, "")
            rows.append([name, label, kind, f"person-{split}-{index // 4}", split, 12, 12, 40, 40])
    with (folder / "manifest.csv").open("w", newline="") as file:
        header = ["path", "label", "attack_type", "subject", "split", "x", "y", "width", "height"]
        csv.writer(file).writerows([header, *rows])
    return folder / "manifest.csv"


def write_format_2_data(folder):
    """The astronaut under blotches, in labelled folders, of which one names a type that has no description."""
    rng, face = np.random.default_rng(0), astronaut()[42:186, 152:296]
    for name, size in (("live", 22), ("physical/print", 10), ("digital/stylegan", 28)):
        (folder / name).mkdir(parents=True)
        for index in range(size):
            pixels = _blotches(rng, 105, 135, 144) + 0.3 * (face - face.mean((0, 1))) + CASTS[name.partition("/")[0]]
            _save(pixels + rng.normal(0, 2, face.shape), folder / name / f"{index}.bmp")
    return folder


def _blotches(rng, darkest, lightest, size):
    small = Image.fromarray(rng.integers(darkest, lightest, (6, 6), dtype=np.uint8))
    return np.asarray(small.resize((size, size), Image.BILINEAR))[..., None]


def _save(pixels, path):
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(path)
