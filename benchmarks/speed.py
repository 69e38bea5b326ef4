"""Prediction and training at ViT-B/16 size, against the `paper` recipe written literally.

    python benchmarks/speed.py [--quick]

The weights are random. Each path runs in its own process, on every core or on OMP_NUM_THREADS of them, and the paths
take turns. A ratio is the median over the rounds, each against the baseline of its own round. bfloat16 is timed only
where the processor has it. --quick proves the script on two narrow blocks, and its figures mean nothing.
"""

import argparse
import math
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import speed_jobs as jobs
from timing import print_table, spread

from spl_uad_hf.export.exporting import export_model

BATCH = 8
SPAWN = multiprocessing.get_context("spawn")
WIDTH, TOKENS, PROMPTS, DEPTH = 768, 197, 10, 12
BASELINE, PLAIN = "Literal `paper`, float32 (the baseline)", "One plain CLIP pass, float32"

_job: jobs.Job


class Row(NamedTuple):
    """A path to time, the type that it multiplies in, and its operations a face."""

    build: Callable[[], jobs.Job]
    dtype: str = "float32"
    operations: float = 0


def block_operations(queries: int, keys: int) -> int:
    return 24 * queries * WIDTH**2 + 4 * queries * keys * WIDTH


def prediction_rows(folder: Path, bfloat16: bool) -> dict[str, Row]:
    literal = 2 * DEPTH * block_operations(TOKENS + PROMPTS, TOKENS + PROMPTS)
    plain = block_operations(TOKENS, TOKENS)
    # The last block gives the class token alone, and the branches share the first block's queries, keys and values.
    ours = 2 * (DEPTH - 1) * block_operations(TOKENS, TOKENS + PROMPTS) - 6 * TOKENS * WIDTH**2

    def row(name: str, dtype: str, operations: float) -> Row:
        build = partial(jobs.runtime, folder / name, "float32" if dtype == "int8" else dtype)
        return Row(build, dtype, operations)

    return {
        BASELINE: Row(partial(jobs.literal, folder / "paper"), "float32", literal),
        PLAIN: Row(partial(jobs.plain, folder / "paper"), "float32", DEPTH * plain),
        "`paper`, torch, float32": row("paper", "float32", ours),
        **({"`paper`, torch, bfloat16": row("paper", "bfloat16", ours)} if bfloat16 else {}),
        "`paper`, ONNX Runtime, fp32": row("paper-fp32", "float32", ours),
        "`paper`, ONNX Runtime, int8": row("paper-int8", "int8", ours),
    }


def training_rows(folder: Path, bfloat16: bool) -> dict[str, Row]:
    dtype = "bfloat16" if bfloat16 else "float32"
    return {
        BASELINE: Row(partial(jobs.training_step, folder / "paper", True)),
        f"`paper`, {dtype}": Row(partial(jobs.training_step, folder / "paper", False)),
    }


def write_models(folder: Path, small: bool) -> bool:
    """Write the model and its exports, and tell whether the processor has bfloat16."""
    with ProcessPoolExecutor(2, SPAWN) as pool:
        saving = pool.submit(jobs.save_model, folder / "paper", "paper", small)
        bfloat16 = pool.submit(jobs.has_bfloat16)
        saving.result()
        exports = [
            pool.submit(export_model, folder / f"paper-{precision}", model=folder / "paper", precision=precision)
            for precision in ("fp32", "int8")
        ]
        for task in exports:
            task.result()
        return bfloat16.result()


def _start(row: Row) -> None:
    global _job
    _job = row.build()


def _run(faces: int) -> tuple[float, Any]:
    pixels = np.random.default_rng(0).standard_normal((faces, 3, 224, 224), dtype=np.float32)
    start = time.perf_counter()
    result = _job(pixels)
    return time.perf_counter() - start, result


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


@contextmanager
def started(rows: dict[str, Row]) -> Iterator[dict[str, ProcessPoolExecutor]]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, SPAWN)) for name in rows}
        for task in [workers[name].submit(_start, row) for name, row in rows.items()]:
            task.result()
        yield workers


def take_turns(workers: dict[str, ProcessPoolExecutor], faces: int, rounds: int) -> dict[str, np.ndarray]:
    """Return each worker's seconds in each round."""
    seconds = [[worker.submit(_run, faces).result()[0] for worker in workers.values()] for _ in range(rounds)]
    return dict(zip(workers, np.array(seconds).T, strict=True))


def time_prediction(rows: dict[str, Row], single_rounds: int, batch_rounds: int) -> None:
    multipliers = {row.dtype: Row(partial(jobs.matrix_multiply, row.dtype)) for row in rows.values()}
    with started(rows | multipliers) as workers:
        logits = {name: worker.submit(_run, 1).result()[1] for name, worker in workers.items()}
        for name in (name for name in rows if name.startswith("`paper`") and rows[name].dtype == "float32"):
            np.testing.assert_allclose(logits[name], logits[BASELINE], atol=1e-3, err_msg=name)
        single, batched = take_turns(workers, 1, single_rounds), take_turns(workers, BATCH, batch_rounds)
        memory = {name: workers[name].submit(_peak_megabytes).result() for name in rows}
    peaks = {dtype: 2 * math.prod(jobs.MATRIX) / min(*single[dtype], *batched[dtype]) for dtype in multipliers}

    def cells(name: str) -> Iterator[str]:
        yield name
        for seconds, faces in ((single, 1), (batched, BATCH)):
            yield spread(1000 * seconds[name] / faces)
            yield f"{np.median(seconds[BASELINE] / seconds[name]):.2f}x"
        yield f"{np.median(single[name] / single[PLAIN]):.2f}"
        yield f"{rows[name].operations / np.median(single[name]) / peaks[rows[name].dtype]:.0%}"
        yield f"{memory[name]:,.0f}"

    timings = [title for faces in (1, BATCH) for title in (f"Batch {faces}: ms a face", "Speed-up")]
    header = ["Prediction", *timings, "Plain passes", "Share of peak", "Peak memory (MB)"]
    print_table(header, [list(cells(name)) for name in rows])
    rates = ", ".join(f"{peak / 1e9:.0f} in {dtype}" for dtype, peak in peaks.items())
    print(f"The matrix-multiply peak, in 10^9 operations a second: {rates}.\n", flush=True)


def time_training(rows: dict[str, Row], rounds: int) -> None:
    with started(rows) as workers:
        seconds = take_turns(workers, BATCH, rounds)
        memory = {name: worker.submit(_peak_megabytes).result() for name, worker in workers.items()}
    ratios = {name: np.median(seconds[BASELINE] / seconds[name]) for name in rows}
    print_table(
        [f"One training step of {BATCH} faces", "Seconds", "Speed-up", "Peak memory (MB)"],
        [[name, spread(seconds[name], 2), f"{ratios[name]:.2f}x", f"{memory[name]:,.0f}"] for name in rows],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument(
        "--rounds", type=int, default=3, help="Of batches and steps. Single faces get three times more"
    )
    arguments = parser.parse_args()
    rounds = 1 if arguments.quick else arguments.rounds
    threads = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        os.environ["OMP_NUM_THREADS"] = "1"  # These jobs run side by side.
        bfloat16 = write_models(Path(name), arguments.quick)
        os.environ["OMP_NUM_THREADS"] = threads
        print(f"Threads: {threads}. Times are the median (least to most).\n", flush=True)
        time_prediction(prediction_rows(Path(name), bfloat16), 3 * rounds, rounds)
        time_training(training_rows(Path(name), bfloat16), rounds)


if __name__ == "__main__":
    main()
