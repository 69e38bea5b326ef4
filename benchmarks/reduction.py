"""How far a score moves because a large JPEG is decoded at a smaller scale, and how much time that saves.

    python benchmarks/reduction.py MANIFEST [--split validation] [--sample 40] [--model FOLDER]

The phone photos are simulated: each picture is enlarged to 12 megapixels and given a sensor's noise. It is judged as a
file, and as the array that the file decodes to, which is never reduced.
"""

import argparse
import io
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from spl_uad_hf import Detector
from spl_uad_hf.hub.folder import STARTER
from spl_uad_hf.media.gate import Framing, examine_input
from spl_uad_hf.media.pictures import read_picture

SHORTER_SIDE, NOISE = 3024, 3


def phone_photo(path: Path) -> bytes:
    picture = read_picture(path)
    scale = SHORTER_SIDE / min(picture.shape[:2])
    large = cv2.resize(picture, None, None, scale, scale, cv2.INTER_CUBIC)
    noise = cv2.randn(np.empty(large.shape[:2], np.int8), 0, NOISE)
    file = io.BytesIO()
    Image.fromarray(cv2.add(large, cv2.merge([noise] * 3), dtype=cv2.CV_8U)).save(file, "JPEG", quality=90)
    return file.getvalue()


def compare(detector: Detector, photo: bytes) -> dict[str, float]:
    start = time.process_time()
    ((still, _),) = examine_input(photo, Framing(), detector.finder)
    seconds = time.process_time() - start
    reduced, full = detector.predict([photo, read_picture(photo)])
    is_scored = None not in (reduced.attack_score, full.attack_score)
    return {
        "reduction": still.reduction.factor if still.reduction else 1,
        "CPU ms to decode and examine": 1000 * seconds,
        "verdict changed": reduced.verdict != full.verdict,
        "score moved": abs(reduced.attack_score - full.attack_score) if is_scored else np.nan,
        "box moved, in widths": np.abs(np.subtract(reduced.box, full.box)).max() / full.box[2]
        if is_scored
        else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--split", default="validation")
    parser.add_argument("--sample", type=int, default=40)
    parser.add_argument("--model", default=STARTER)
    options = parser.parse_args()

    table, detector = pd.read_csv(options.manifest), Detector.from_pretrained(options.model)
    paths = table[table.split == options.split].sample(options.sample, random_state=0).path
    results = pd.DataFrame(compare(detector, phone_photo(options.manifest.parent / path)) for path in paths)
    print(results.astype(float).describe(percentiles=[0.5, 0.9]).T.round(4).to_string())
    print(results.groupby("reduction")["CPU ms to decode and examine"].agg(["count", "median"]).round().to_string())


if __name__ == "__main__":
    main()
