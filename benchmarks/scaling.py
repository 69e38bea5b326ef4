"""Time `metrics`, `compare` and `inspect` on made-up rows and on ten times fewer, with their peak memory.

    python benchmarks/scaling.py --rows 1000000

Each figure is a whole process's, imports included. The rows have a subject for every 50, a recording for every 10,
20 sources, 8 attack types and 7 groups. `inspect` gets a manifest that lists 1,000 small pictures over and over, whose
faces are cached beforehand: that leaves the cost of the rows, without that of finding faces. Needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jsonargparse import auto_cli
from PIL import Image
from timing import COMMAND, print_table

NUM_PICTURES = 1000
JOBS = {
    "metrics": "metrics first.csv --threshold 0.5 --group_by group",
    "metrics_per_video": "metrics first.csv --threshold 0.5 --per_video",
    "compare": "compare first.csv second.csv --threshold 0.5 --output_dir comparison",
    "inspect": "inspect manifest.csv --cropped --cache_dir cache",
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def main(rows: int = 1_000_000, jobs: list[str] | None = None) -> None:
    """Print each job's cost at both sizes, and how many times it grew.

    Args:
        rows: The larger size.
        jobs: Some of metrics, metrics_per_video, compare and inspect. By default, all.
    """
    costs: dict[str, list[Cost]] = {name: [] for name in jobs or JOBS}
    # A child's peak memory starts from its parent's, so another process makes the rows.
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as maker:
        folder = Path(name)
        if "inspect" in costs:
            write_pictures(folder)
            write_rows(folder, NUM_PICTURES)
            measure(JOBS["inspect"], folder)
        for size in (rows // 10, rows):
            maker.submit(write_rows, folder, size).result()
            for job, own in costs.items():
                own.append(measure(JOBS[job], folder))

    table = [
        [
            job,
            *(
                f"{few:,.{digits}f} to {many:,.{digits}f} (x{many / few:.1f})"
                for few, many, digits in zip(*own, (1, 1, 0), strict=True)
            ),
        ]
        for job, own in costs.items()
    ]
    print_table([f"From {rows // 10:,} to {rows:,} rows", "Seconds", "CPU seconds", "Peak MB"], table)


def measure(arguments: str, folder: Path) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([*COMMAND, *arguments.split()], cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"spl-uad {arguments} failed:\n{log.read()}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def write_pictures(folder: Path) -> None:
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (NUM_PICTURES, 32, 32, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{number}.png")


def write_rows(folder: Path, size: int) -> None:
    """Write a manifest and two detectors' scores. The second file is shuffled, and lacks one row in a thousand."""
    random, number = np.random.default_rng(0), np.arange(size)
    subject, video = number // 50, number // 10
    is_attack = video % 2 == 1

    def named(prefix: str, numbers: np.ndarray) -> pd.Series:
        return prefix + pd.Series(numbers).astype(str)

    def scores(gap: float) -> np.ndarray:
        noise = random.normal(size=subject[-1] + 1)[subject] / 2 + random.normal(size=size)
        return 1 / (1 + np.exp(-gap * (is_attack - 0.5) - noise))

    rows = pd.DataFrame(
        {
            "path": named("captures/subject_", subject) + named("/frame_", number) + ".jpg",
            "label": np.where(is_attack, "attack", "live"),
            "attack_type": named("type_", video // 2 % 8).where(is_attack, ""),
            "subject": named("subject_", subject),
            "video": named("video_", video),
            "source": named("camera_", subject % 20),
            "group": named("group_", subject % 7),
        }
    )
    rows.assign(attack_score=scores(3)).to_csv(folder / "first.csv", index=False)
    second = rows.assign(attack_score=scores(3.2)).sample(frac=0.999, random_state=0)
    second.to_csv(folder / "second.csv", index=False)
    split = np.where(subject % 5, "train", "test")
    rows.assign(path=named("", number % NUM_PICTURES) + ".png", split=split).to_csv(
        folder / "manifest.csv", index=False
    )


if __name__ == "__main__":
    auto_cli(main)
