"""How often the digital evidence map's peak lies in a simulated local edit, against a fixed face-centred map's.

    python benchmarks/faithfulness.py MANIFEST [--model M] [--split validation] [--faces 300]

Each live face gets one edit, as training's `simulated_edit` draws them: an eye, both eyes, the nose or the mouth,
taken from the next face or warped. The edit is where its mask is above a half. The edited picture goes through
`Detector.explain` as a user's would. Two controls follow: the best fixed point, chosen afterwards on these very edits,
and the peak of the same face's map before the edit.
"""

import argparse

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest

from spl_uad_hf import Detector
from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.rows import refusal_of
from spl_uad_hf.inference.evidence import NO_PATCH_SCORES
from spl_uad_hf.labels import DIGITAL, LABELS, LIVE
from spl_uad_hf.media.crops import crop_region
from spl_uad_hf.training.caa import digital
from spl_uad_hf.training.caa.canvas import Canvas, Scene, cut_scene, first_scene, mix, to_bytes

SCENE_WIDTH, SCENE_PIXELS, INTENSITY = 2.5, 448, 0.7
PARTS = dict(zip(("an eye", "the other eye", "both eyes", "the nose", "the mouth"), digital._FACE_PARTS, strict=True))
GRID = np.linspace(0, 1, 21)  # The fixed points, in shares of the face's box.
MAP, CENTRE = "The evidence map", "A fixed face-centred map"


def scene_of(row: dict) -> Scene:
    picture, face = first_scene(row)
    region = crop_region(picture, face, SCENE_WIDTH)
    return cut_scene(picture, face, region, min(region.width, SCENE_PIXELS))


def edit(
    scene: Scene, donor: Scene, part: str, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    canvas = Canvas(scene.pixels.astype(np.float32), scene.face, INTENSITY, rng, donor)
    make_copy = digital._grafted if canvas.chance(digital.GRAFT_SHARE) else digital._warped
    mask = digital._mask(canvas, PARTS[part], feather=rng.uniform(0.012, 0.035))
    return to_bytes(mix(canvas.pixels, make_copy(canvas, PARTS[part], mask), mask)), mask[..., 0] > 0.5


def measure(detector: Detector, scenes: list[Scene]) -> pd.DataFrame:
    """Return a row for each edit that was judged, and a column for each map: whether its peak lies in the edit."""
    rows, at_fixed_points = [], []
    for number, scene in enumerate(scenes):
        part = list(PARTS)[number % len(PARTS)]
        edited, mask = edit(scene, scenes[(number + 1) % len(scenes)], part, np.random.default_rng(number))
        after, before = (detector.explain(pixels, scene.face) for pixels in (edited, scene.pixels))
        if not (after.maps and before.maps):
            continue
        x, y, width, height = scene.face
        row = {"part": part, "is_caught": after.prediction.verdict == "attack"}
        peaks = {MAP: after.maps[0].peak, CENTRE: (x + width / 2, y + height / 2)}
        peaks["The map before the edit"] = before.maps[0].peak
        rows.append(row | {name: is_inside(mask, *peak) for name, peak in peaks.items()})
        at_fixed_points.append(is_inside(mask, *np.meshgrid(x + GRID * width, y + GRID * height)).ravel())
    hits = np.array(at_fixed_points)
    return pd.DataFrame(rows).assign(**{"The best fixed point": hits[:, hits.sum(0).argmax()]})


def is_inside(mask: NDArray[np.bool_], x: float | NDArray, y: float | NDArray) -> NDArray[np.bool_]:
    return mask[tuple(np.clip(each, 0, len(mask) - 1).astype(int) for each in (y, x))]


def share(hits: pd.Series) -> str:
    if not len(hits):
        return ""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.mean():.0%} ({low:.0%} to {high:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--faces", type=int, default=300)
    arguments = parser.parse_args()
    detector = Detector.from_pretrained(arguments.model, branches=DIGITAL)
    if not detector.has_evidence:
        parser.error(NO_PATCH_SCORES)
    rows = load_split(arguments.manifest, arguments.split).shuffle(seed=0)
    live = (row for row in rows if LABELS[row["label"]] == LIVE and not row["error"])
    judged = [row for row in live if not refusal_of(row, detector.runtime.quality)]
    table = measure(detector, [scene_of(row) for row in judged[: arguments.faces]])

    caught = table[table["is_caught"]]
    print(f"| Peak in the edit | All {len(table)} edits | The {len(caught)} judged attacks | {' | '.join(PARTS)} |")
    print("| --- |" + " ---: |" * (2 + len(PARTS)))
    for name in table.columns.drop(["part", "is_caught"]):
        by_part = (f"{table[name][table['part'] == part].mean():.0%}" for part in PARTS)
        print(f"| {name} | {share(table[name])} | {share(caught[name])} | {' | '.join(by_part)} |")
    print(f"\nThe map finds the edit {table[MAP].sum() / table[CENTRE].sum():.2f} times as often as the centre does.")


if __name__ == "__main__":
    main()
