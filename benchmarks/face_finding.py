"""How often the face finder misses a face, and how often it invents one.

    python benchmarks/face_finding.py MANIFEST [--split train] [--sample 300] [--detector haar]

The manifest needs `path`, `label`, `source` and `split`, and one person in each picture. Needs scikit-image.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage.data
from numpy.typing import NDArray
from tqdm import tqdm

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.pictures import read_picture

Picture = NDArray[np.uint8]
Face = tuple[Path, Box]

FACELESS = (
    "brick cat cell checkerboard clock coffee coins colorwheel grass gravel hubble_deep_field "
    "immunohistochemistry logo microaneurysms moon page retina rocket text"
)
TRIALS = 30
TILTS = (0, 20, 45, 90, 110, 180)


def measure_corpus(finder: FaceFinder, table: pd.DataFrame) -> list[Face]:
    """Print misses and second faces by source, and return the live pictures that have exactly one face."""
    boxes, seconds = [], []
    for path in tqdm(table.path, disable=None):
        picture = read_picture(path)
        start = time.process_time()
        boxes.append(finder.find(picture))
        seconds.append(time.process_time() - start)
    found = np.array([len(faces) for faces in boxes])
    live = (table.label == "live").to_numpy()
    counts = pd.DataFrame({"pictures": 1, "no face": found == 0, "live": live, "live, 2+ faces": live & (found > 1)})
    by_source = counts.groupby(table.source.to_numpy()).sum()
    by_source.loc["all"] = by_source.sum()
    print(by_source, f"\nCPU ms a picture: median {np.median(seconds) * 1e3:.0f}, mean {np.mean(seconds) * 1e3:.0f}")
    for path, faces, is_live in zip(table.path, boxes, live, strict=True):
        if is_live and len(faces) > 1:
            print("second face:", path, *map(tuple, faces))
    return [(table.path.iloc[index], boxes[index][0]) for index in np.flatnonzero(live & (found == 1))]


def bundled_pictures() -> Iterator[Picture]:
    for name in FACELESS.split():
        picture = getattr(skimage.data, name)()
        yield from (np.rot90(np.atleast_3d(picture)[..., :3] * np.ones(3, np.uint8), turns) for turns in range(4))


def backgrounds(faces: list[Face]) -> Iterator[Picture]:
    """Yield the wider strip beside each face, where there is room for one."""
    for path, box in faces:
        picture = read_picture(path)
        strip = max(picture[:, : box.x], picture[:, box.x + box.width :], key=np.size)
        if strip.shape[1] >= 160:
            yield strip


def textures(random: np.random.Generator) -> Iterator[Picture]:
    for grain in random.integers(3, 60, TRIALS):
        coarse = random.integers(0, 256, (480 // grain, 640 // grain, 3), dtype=np.uint8)
        yield cv2.resize(coarse, (640, 480), interpolation=cv2.INTER_CUBIC)


def finds_held_photo(finder: FaceFinder, holder: Face, victim: Face, share: float, tilt: int) -> bool:
    """Paste a victim's picture beside another person's in a 1280 x 720 frame, and look for the victim's face."""
    frame = cv2.resize(read_picture(holder[0]), (720, 720))
    frame = cv2.copyMakeBorder(frame, 0, 0, 0, 560, cv2.BORDER_CONSTANT, value=(110, 110, 110))
    path, box = victim
    centre, target = np.array([box.x + box.width / 2, box.y + box.height / 2]), np.array([1000, 360])
    scale = share * 720 / box.width
    photo = cv2.resize(read_picture(path), None, None, scale, scale, cv2.INTER_AREA)
    matrix = cv2.getRotationMatrix2D((centre * scale).tolist(), tilt, 1)
    matrix[:, 2] += target - centre * scale
    cv2.warpAffine(photo, matrix, (1280, 720), frame, borderMode=cv2.BORDER_TRANSPARENT)
    return any(x < target[0] < x + width and y < target[1] < y + height for x, y, width, height in finder.find(frame))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--split", help="default: every split")
    parser.add_argument("--sample", type=int, help="default: every picture")
    parser.add_argument("--detector", help="default: YuNet where it can be had")
    options = parser.parse_args()

    cv2.setNumThreads(1)
    finder, random = FaceFinder(options.detector), np.random.default_rng(0)
    table = pd.read_csv(options.manifest)
    table["path"] = [options.manifest.parent / path for path in table.path]
    if options.split:
        table = table[table.split == options.split]
    if options.sample:
        table = table.sample(min(options.sample, len(table)), random_state=0)
    faces = measure_corpus(finder, table)
    faces = [faces[index] for index in random.permutation(len(faces))]

    faceless = {"bundled": bundled_pictures(), "backgrounds": backgrounds(faces[:500]), "textures": textures(random)}
    for name, pictures in faceless.items():
        invented = [bool(finder.find(picture)) for picture in pictures]
        print(f"faceless, {name}: a face in {sum(invented)} of {len(invented)}")

    pairs = list(zip(faces[:TRIALS], reversed(faces), strict=False))
    print("\nA held photo is found in, of", len(pairs), "trials:\n| Face |", " | ".join(map(str, TILTS)), "|")
    for parts in (4, 8, 12):
        hits = (sum(finds_held_photo(finder, *pair, 1 / parts, tilt) for pair in pairs) for tilt in TILTS)
        print(f"| 1/{parts} |", " | ".join(map(str, hits)), "|")


if __name__ == "__main__":
    main()
