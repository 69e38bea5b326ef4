"""Attempts against single pictures: their error rates, their cost, and whether a face that appears later counts.

python benchmarks/attempts.py rates MANIFEST [--model M] [--split validation]
OMP_NUM_THREADS=1 python benchmarks/attempts.py cost CLIP... [--model M]
python benchmarks/attempts.py late_faces MANIFEST CLIP...
"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
from timing import print_table

from spl_uad_hf import Detector
from spl_uad_hf.labels import LIVE
from spl_uad_hf.media.attempts import DEFAULT_LIMITS, examine_attempt
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.gate import Framing
from spl_uad_hf.media.pictures import read_picture
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.verdicts import MIN_GOOD_FRAMES

BURST = 8  # Frames, and frames a second.


def rates(manifest: Path, model: str, split: str, bursts: int) -> None:
    """Cut each recording into bursts of up to eight pictures, and judge the same pictures alone and as bursts.

    Pictures that were taken seconds apart differ more than a real burst's, so the gain may be smaller in use.
    """
    detector, table, outcomes = Detector.from_pretrained(model), pd.read_csv(manifest), []
    for (source, video, label), rows in table[table["split"] == split].groupby(["source", "video", "label"]):
        paths = [manifest.parent / path for path in rows["path"]]
        parts = np.array_split(paths, -(-len(paths) // BURST)) if len(paths) >= MIN_GOOD_FRAMES else []
        for burst in map(list, parts[:bursts]):
            verdicts = [("pictures", row.verdict) for row in detector.predict(burst)]
            verdicts.append(("attempts", detector.predict_attempt(burst).verdict))
            outcomes += [(source, video, label == LIVE, *each) for each in verdicts]
    table = pd.DataFrame(outcomes, columns=["source", "video", "is_live", "unit", "verdict"])
    is_wrong = (table["verdict"] == "live") != table["is_live"]
    measures = {
        "Live rejected": is_wrong[table["is_live"]],
        "Attacks passed": is_wrong[~table["is_live"]],
        "Refused": table["verdict"] == "no_face",
    }
    columns = list(product(measures, ("pictures", "attempts")))

    def line(name: str, rows: pd.DataFrame) -> list[str]:
        cells = (measures[measure].filter(rows.index[rows["unit"] == unit]) for measure, unit in columns)
        return [name, str(rows["video"].nunique()), *map(share, cells)]

    lines = [line(f"`{source}`", rows) for source, rows in table.groupby("source")]
    print_table(["Source", "Recordings", *map(", ".join, columns)], [*lines, line("All", table)])


def cost(clips: list[Path], model: str, bursts: int) -> None:
    """Time bursts of eight frames in a second, in CPU milliseconds a frame, as pictures and as attempts."""
    detector, lines = Detector.from_pretrained(model), []
    jobs: list[Callable[[list[np.ndarray]], object]] = [
        lambda burst: [detector.predict(frame) for frame in burst],
        detector.predict_attempt,
    ]
    for clip in clips:
        taken = list(islice(read_bursts(clip), bursts))
        detector.predict(taken[0][0])
        followed = [still.is_followed for burst in taken for still, _ in examined(burst, detector.finder)]
        seconds = np.array([[cpu_seconds(job, burst) for job in jobs] for burst in taken]).mean(0)
        size = "{1} x {0}".format(*taken[0][0].shape)
        lines.append([clip.name, size, share(followed), *(f"{1e3 * each / BURST:.0f}" for each in seconds)])
    print_table(["Clip", "Size", "Frames followed", "A picture", "A frame of an attempt"], lines)


def late_faces(manifest: Path, clips: list[Path], bursts: int) -> None:
    """Paste a face of `train` into a burst from some frame on, and count the frames where only a search finds it."""
    finder, random, lines = FaceFinder(), np.random.default_rng(0), []
    paths = pd.read_csv(manifest).query("split == 'train' and label == @LIVE")["path"].sample(frac=1, random_state=0)
    pictures = (read_picture(manifest.parent / path) for path in paths)
    faces = (found[0].box_in(each, 1.4).cut(each) for each in pictures if (found := finder.detect(each)))
    taken = [burst for clip in clips for burst in islice(read_bursts(clip), bursts)]
    for parts, entrance in product((4, 8, 12), ("at once", "fading in", "sliding in")):
        missed = []
        for burst in taken:
            frames = with_late_face(burst, next(faces), 1.4 / parts, entrance, random)
            for still, examination in examined(frames, finder):
                searched = finder.detect(still.picture) if still.is_followed else examination.faces
                missed += [len(examination.faces) < len(searched)] * (len(searched) > 1)
        lines.append([f"1/{parts}", entrance, share(missed)])
    print_table(["Face, of the shorter side", "Appears", "Frames where following overlooks it"], lines)


def with_late_face(
    burst: list[np.ndarray], face: np.ndarray, size: float, entrance: str, random: np.random.Generator
) -> list[np.ndarray]:
    rows, columns = burst[0].shape[:2]
    side, start = round(size * min(rows, columns)), int(random.integers(1, 4))
    face = cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA)
    top, left = random.integers([rows - side, columns - side]) * [1, entrance != "sliding in"]
    frames = [frame.copy() for frame in burst]
    for step, frame in enumerate(frames[start:], 1):
        width = min(side, step * side // 3) if entrance == "sliding in" else side
        opacity = min(1, step / 4) if entrance == "fading in" else 1
        place = frame[top : top + side, left : left + width]
        place[:] = opacity * face[:, -width:] + (1 - opacity) * place
    return frames


def read_bursts(clip: Path) -> Iterator[list[np.ndarray]]:
    with av.open(str(clip)) as file:
        stride = max(1, round(file.streams.video[0].guessed_rate / BURST))
        frames = (frame.to_ndarray(format="rgb24") for frame in islice(file.decode(video=0), None, None, stride))
        while len(burst := list(islice(frames, BURST))) == BURST:
            yield burst


def examined(burst: list[np.ndarray], finder: FaceFinder) -> Iterator:
    return examine_attempt(burst, Framing(), finder, QualityLimits(), DEFAULT_LIMITS, BURST)[1]


def cpu_seconds(job: Callable[[list[np.ndarray]], object], burst: list[np.ndarray]) -> float:
    start = time.process_time()
    job(burst)
    return time.process_time() - start


def share(flags: list[bool] | pd.Series) -> str:
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.1%})" if len(flags) else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    arguments = {
        "manifest": {"type": Path, "help": "With path, label, video, source and split"},
        "clips": {"type": Path, "nargs": "+", "help": "Videos of one person"},
        "--model": {"default": "starter"},
        "--split": {"default": "validation"},
        "--bursts": {"type": int, "default": 5, "help": "The most of one recording or clip"},
    }
    for job in (rates, cost, late_faces):
        command = commands.add_parser(job.__name__, description=job.__doc__)
        command.set_defaults(job=job)
        for name in arguments:
            if name.strip("-") in job.__annotations__:
                command.add_argument(name, **arguments[name])
    options = vars(parser.parse_args())
    cv2.setNumThreads(1)
    options.pop("job")(**options)


if __name__ == "__main__":
    main()
