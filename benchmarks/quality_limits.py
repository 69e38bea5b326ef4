"""Where attacks start to pass as pictures get poorer, and what the quality limits cost in live faces.

    python benchmarks/quality_limits.py MANIFEST [--model EXPORT] [--face_detector haar]

Each face's box is found once, on the clean picture, so the first table measures the model and the limits alone.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from jsonargparse import auto_cli
from PIL import Image, ImageOps

from spl_uad_hf import DataOptions
from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.rows import read_frame, refusal_of
from spl_uad_hf.inference.runtimes import open_runtime
from spl_uad_hf.labels import DIGITAL, LABELS, LIVE, PHYSICAL
from spl_uad_hf.media.boxes import Detection
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.media.quality import measure_quality
from spl_uad_hf.training.camera import compressed

Scene = tuple[np.ndarray, Detection]


def resized(picture: np.ndarray, face: Detection, side: int) -> Scene:
    scale = min(1, side / face.side)
    return cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA), face.moved(scale)


def dimmed(picture: np.ndarray, face: Detection, level: int) -> Scene:
    gain, noise = (
        level / measure_quality(picture, face).brightness,
        np.random.default_rng(0).normal(0, 2, picture.shape),
    )
    return np.clip(picture * min(1, gain) + noise, 0, 255).astype(np.uint8), face


def blurred(picture: np.ndarray, face: Detection, share: float) -> Scene:
    return cv2.GaussianBlur(picture, (0, 0), share * face.side), face


def smoothed(picture: np.ndarray, face: Detection) -> Scene:
    return cv2.bilateralFilter(picture, max(3, round(face.side / 25)), 40, face.side / 25), face


def toned(picture: np.ndarray, face: Detection, white: str) -> Scene:
    return np.asarray(ImageOps.colorize(Image.fromarray(picture).convert("L"), "black", white)), face


def turned(picture: np.ndarray, face: Detection, degrees: int) -> Scene:
    turn = cv2.getRotationMatrix2D((face.x, face.y), degrees, 1)
    return cv2.warpAffine(picture, turn, picture.shape[1::-1], borderMode=cv2.BORDER_REFLECT), face._replace(
        tilt=degrees
    )


CONDITIONS: dict[str, Callable[[np.ndarray, Detection], Scene]] = {
    "Unchanged": lambda picture, face: (picture, face),
    **{f"Face of {side} pixels": partial(resized, side=side) for side in (96, 66, 48, 36)},
    **{f"Brightness {level}, with noise": partial(dimmed, level=level) for level in (90, 75, 45)},
    **{f"Blur of {share:.1%} of the face": partial(blurred, share=share) for share in (0.01, 0.015, 0.02, 0.03)},
    "Beauty filter, simulated": smoothed,
    "Grey": partial(toned, white="white"),
    "Sepia": partial(toned, white="#ffe0b0"),
    "Red and blue swapped": lambda picture, face: (np.ascontiguousarray(picture[..., ::-1]), face),
    **{f"Turned {degrees} degrees": partial(turned, degrees=degrees) for degrees in (35, 90)},
    "JPEG quality 40": lambda picture, face: (compressed(picture, 40), face),
}
SHARES = {LIVE: 0.3, PHYSICAL: 0.25, DIGITAL: 0.45}


def main(
    data: str, model: str = "starter", face_detector: str | None = None, split: str = "validation", size: int = 200
) -> None:
    """Print the errors at the model's own threshold on a seeded sample of `size`, and the refusals of the split."""
    rows, runtime = load_split(data, split, DataOptions(face_detector=face_detector)), open_runtime(model)
    labels, rng = np.array(LABELS)[list(rows["label"])], np.random.default_rng(0)
    reasons = np.array([refusal_of(row, runtime.quality) or "" for row in rows])
    print("| Reason | Live faces refused | Attacks refused |\n|---|--:|--:|")
    counts = [Counter(reasons[members]) for members in (labels == LIVE, labels != LIVE)]
    for reason in sorted(set(reasons) - {""}):
        print(
            f"| {reason} |", *(f"{own[reason]} of {own.total()} ({own[reason] / own.total():.1%}) |" for own in counts)
        )

    samples = {
        label: [
            read_frame(rows[index], 0)
            for index in rng.permutation(np.flatnonzero((reasons == "") & (labels == label))).tolist()[
                : round(share * size)
            ]
        ]
        for label, share in SHARES.items()
    }
    print("\nErrors with no limits, and in brackets those that the limits leave.\n")
    headings = [
        f"{label.capitalize()} {'called attacks' if label == LIVE else 'passed'}, of {len(frames)}"
        for label, frames in samples.items()
    ]
    print("| Condition |", " | ".join(headings), "| Refused |\n|---|--:|--:|--:|--:|", flush=True)
    for name, change in CONDITIONS.items() if size else ():
        cells, refused = [], []
        for label, frames in samples.items():
            errors = []
            for clean, (box, *_) in frames:
                picture, face = change(
                    clean,
                    Detection(box.x + box.width / 2, box.y + box.height / 2, math.sqrt(box.width * box.height), 1),
                )
                pixels = to_pixel_values([crop_face(picture, face.box_in(picture), runtime.crop)], runtime.crop)
                refused.append(bool(runtime.quality.refusal(measure_quality(picture, face))))
                is_wrong = (runtime.fusion.log_odds(runtime.branch_logits(pixels))[0] > 0) == (label == LIVE)
                errors.append((is_wrong, is_wrong and not refused[-1]))
            cells.append("{} ({})".format(*np.sum(errors, axis=0)))
        print(f"| {name} | {' | '.join(cells)} | {np.mean(refused):.0%} |", flush=True)


if __name__ == "__main__":
    auto_cli(main)
