"""Time and peak memory of `load_faces` as a dataset grows.

    python benchmarks/preparation.py [--sizes 5000 50000]

The pictures are made up: 32 x 32 pixels of noise, ten to a subject. The face finder has little to do in
them, so the figures show mostly the cost of listing, hashing, decoding, caching, carving and writing the rows.
Each size is loaded twice, with an empty cache and then a full one, each time in a new process.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

LABELS = ("live", "print", "face_swap")
SIDE = 32
PICTURES_PER_SUBJECT = 10


def write_dataset(folder: Path, size: int) -> Path:
    generator = np.random.default_rng(0)
    lines = ["path,label,subject"]
    for index in range(size):
        path = f"{index // 1000}/{index}.png"
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)).save(folder / path)
        lines.append(f"{path},{LABELS[index % len(LABELS)]},{index // PICTURES_PER_SUBJECT}")
    manifest = folder / "manifest.csv"
    manifest.write_text("\n".join(lines), encoding="utf-8")
    return manifest


def measure(manifest: Path) -> tuple[int, float, float]:
    """Return the readable rows, the seconds without the imports, and this process's peak memory in MB."""
    from spl_uad_hf import load_faces

    start = time.perf_counter()
    splits = load_faces(manifest, cache_dir=manifest.parent / "cache")
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return sum(error is None for rows in splits.values() for error in rows["error"]), seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[5_000, 50_000])
    arguments = parser.parse_args()
    print("| Pictures | Cache | Seconds | ms a picture | Peak memory (MB) |\n|---:|---|---:|---:|---:|", flush=True)
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            manifest = write_dataset(Path(folder), size)
            for cache in ("empty", "full"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    rows, seconds, peak = process.submit(measure, manifest).result()
                print(f"| {rows:,} | {cache} | {seconds:.1f} | {1000 * seconds / size:.2f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
