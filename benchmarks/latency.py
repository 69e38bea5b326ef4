"""The whole wait, against release 0.2.0 and against Silent-Face, and where a request's time goes. For Linux.

    git worktree add ../released 9e4537a
    git clone https://github.com/minivision-ai/Silent-Face-Anti-Spoofing ../peer
    python benchmarks/latency.py ../released --peer ../peer

Each side runs its own code and its own starter, in its own process, and the sides take turns. The pictures are
scikit-image's astronaut, enlarged, shifted and given a sensor's noise. It prints Markdown.
"""

import argparse
import math
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import latency_jobs as jobs
import numpy as np
from latency_jobs import FRAME, NETWORKS, PHOTO
from PIL import Image
from skimage.data import astronaut
from speed_jobs import MATRIX
from timing import COMMAND, print_table, service, spread

SPAWN = multiprocessing.get_context("spawn")
SOURCE = Path(__file__).resolve().parents[1] / "src"
RELEASED, NOW = "0.2.0", "Now"
NUM_CLIENTS = 8
EXTENSIONS = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8")

Seconds = dict[Any, np.ndarray]


class Side(NamedTuple):
    """A release's code, its int8 export, and what its commands are given in place of the starter, if anything."""

    source: Path
    int8: Path
    options: tuple[str, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": str(self.source)}

    def run(self, command: str, *arguments: object) -> str:
        words = [*COMMAND, command, *map(str, arguments), *self.options]
        return subprocess.run(words, env=self.environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def predict(self, path: Path, count: int) -> None:
        # A finder now and then sees a second face in the suit, and that picture is refused.
        if (judged := len(re.findall(r"(?m)^(live|attack) ", self.run("predict", path)))) < 0.99 * count:
            sys.exit(f"{self.source} judged {judged} of {count} pictures, so the times cannot be compared.")


def write_picture(path: Path, size: tuple[int, int], seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    left, top = rng.uniform(0, 80), rng.uniform(0, 30)
    scene = Image.fromarray(astronaut()).resize(size, box=(left, top, left + 400, top + 300))
    noisy = np.asarray(scene) + 3 * rng.standard_normal((*size[::-1], 1), dtype=np.float32)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return path


def take_turns(calls: Mapping[Any, Callable[[], object]], rounds: int) -> Seconds:
    seconds: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: np.array(own) for name, own in seconds.items()}


def time_requests(builds: Mapping[str, tuple], rounds: int) -> tuple[Seconds, dict[Any, list]]:
    """Return the seconds and the results of every job of every process, after one round to warm up."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, SPAWN)) for name in builds}
        starts = {name: workers[name].submit(jobs.start, *build) for name, build in builds.items()}
        runs: dict[Any, list] = {(name, job): [] for name, start in starts.items() for job in start.result()}
        for _ in range(1 + rounds):
            for (name, job), own in runs.items():
                time.sleep(0.02)  # The last job's threads may still spin.
                own.append(workers[name].submit(jobs.run, job).result())
    seconds = {key: np.array([each[0] for each in own[1:]]) for key, own in runs.items()}
    return seconds, {key: [each[1] for each in own[1:]] for key, own in runs.items()}


def time_services(sides: Mapping[str, Side], uploads: list[bytes], rounds: int) -> tuple[Seconds, dict[str, float]]:
    """Return the seconds a request under load, and each server's peak memory in MB."""

    def send(url: str, upload: bytes) -> None:
        if client.post(f"{url}/v1/predict", files={"file": upload}).raise_for_status().json()["attack_score"] is None:
            sys.exit("The service judged no face, so the times cannot be compared.")

    with ExitStack() as stack:
        servers = {name: stack.enter_context(service(side.int8, side.environment)) for name, side in sides.items()}
        client = stack.enter_context(httpx.Client(timeout=120, trust_env=False))
        pool = stack.enter_context(ThreadPoolExecutor(NUM_CLIENTS))

        def load(url: str, count: int | None = None) -> None:
            list(pool.map(partial(send, url), uploads[:count]))

        for _, url in servers.values():
            load(url, NUM_CLIENTS)
        seconds = take_turns({name: partial(load, url) for name, (_, url) in servers.items()}, rounds)
        memory = {name: int(read_field(f"{pid}/status", "VmHWM").split()[0]) for name, (pid, _) in servers.items()}
    return {name: own / len(uploads) for name, own in seconds.items()}, {n: kb * 1024e-6 for n, kb in memory.items()}


def read_field(file: str, name: str) -> str:
    found = re.search(rf"(?m)^{name}\s*:\s*(.*)", Path("/proc", file).read_text())
    return found[1] if found else ""


def describe_machine() -> str:
    flags = read_field("cpuinfo", "flags").split()
    extensions = ", ".join(each for each in EXTENSIONS if each in flags)
    cores = os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0))
    return f"{read_field('cpuinfo', 'model name') or os.uname().machine} ({extensions}), {cores} cores"


def compare(job: str, seconds: Seconds, shown: Callable[[np.ndarray], str]) -> list[str]:
    ratio = np.median(seconds[RELEASED] / seconds[NOW])
    return [job, shown(seconds[RELEASED]), shown(seconds[NOW]), f"{ratio:.1f}x"]


def milliseconds(seconds: np.ndarray) -> str:
    return spread(1000 * seconds)


def print_details(seconds: Seconds, results: dict[Any, list], operations: int) -> None:
    ours = {NOW: "int8 export", "default": "Default: float32"}
    if ("peer", FRAME) in seconds:
        rows = [
            [
                title,
                milliseconds(seconds[name, FRAME]),
                f"{np.median(seconds[name, FRAME] / seconds['peer', FRAME]):.2f}",
                milliseconds(seconds[name, NETWORKS]),
            ]
            for name, title in {"peer": "Silent-Face, with our finder: physical attacks only", **ours}.items()
        ]
        print_table(["A 640 x 480 frame", "A request, ms", "Against Silent-Face's", "The networks alone, ms"], rows)

    columns = [results[NOW, f"{name} steps"] for name in (FRAME, PHOTO)]
    rows = [
        [step, *(f"{1000 * np.median([run[step] for run in column]):.1f}" for column in columns)]
        for step in columns[0][0]
    ]
    print_table(["Where the time goes with the int8 export, ms", "640 x 480 frame", "12-megapixel JPEG"], rows)

    rows = []
    for (name, title), dtype in zip(ours.items(), ("int8", "float32"), strict=True):
        peak = 2 * math.prod(MATRIX) / seconds["peaks", dtype].min()
        reached = operations / np.median(seconds[name, NETWORKS])
        rows.append([title, f"{reached / 1e9:.0f}", f"{peak / 1e9:.0f}", f"{reached / peak:.0%}"])
    header = f"The model: {operations / 1e9:.1f} x 10^9 operations a face", "10^9 a second", "One large product"
    print_table([*header, "Share of that peak"], rows)


def benchmark(arguments: argparse.Namespace, folder: Path) -> None:
    rounds, command_rounds, num_files, num_uploads = (1, 1, 4, 4) if arguments.quick else (11, 2, 500, 40)
    model, released = arguments.model or "starter", arguments.released.resolve() / "src"
    sides = {
        RELEASED: Side(released, arguments.released_int8 or folder / "released"),
        NOW: Side(SOURCE, arguments.int8 or folder / "now", (f"--model={model}",) if arguments.model else ()),
    }
    (frames := folder / "frames").mkdir()
    files = [write_picture(frames / f"{seed:03}.jpg", (640, 480), seed) for seed in range(num_files)]
    frame, photo = files[0], write_picture(folder / "photo.jpg", (4032, 3024))
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, SPAWN) as process:
        counted = process.submit(jobs.count_operations, model)
        tasks = [threads.submit(sides[NOW].predict, frame, 1)]  # The first start, which builds the graph.
        for side in (side for side in sides.values() if not side.int8.exists()):
            tasks.append(threads.submit(side.run, "export", "--precision=int8", f"--output_dir={side.int8}"))
        operations, *_ = (task.result() for task in (counted, *tasks))

    builds = {
        RELEASED: (released, jobs.requests, sides[RELEASED].int8, frame, photo),
        NOW: (SOURCE, jobs.requests_and_steps, sides[NOW].int8, frame, photo),
        "default": (SOURCE, jobs.requests_and_steps, model, frame),
        "peaks": (SOURCE, jobs.peaks),
    } | ({"peer": (SOURCE, jobs.peer, arguments.peer.resolve(), frame)} if arguments.peer else {})
    seconds, results = time_requests(builds, rounds)
    # The folder comes first, and so brings each side's files into the system's cache for the starts.
    many = take_turns({name: partial(side.predict, frames, num_files) for name, side in sides.items()}, 1)
    starts = take_turns({name: partial(side.predict, frame, 1) for name, side in sides.items()}, command_rounds)
    served, memory = time_services(sides, [file.read_bytes() for file in files[:num_uploads]], command_rounds)

    finder = results[NOW, FRAME][0]["face_detector"]
    print(f"{describe_machine()}, with the finder `{finder}`. Figures are the median (least to most).\n")
    requests = {job: {name: seconds[name, job] for name in sides} for job in (FRAME, PHOTO)}
    tenths = partial(spread, digits=1)
    rows = [
        compare("`predict` on a 640 x 480 frame with no box, int8 export: ms", requests[FRAME], milliseconds),
        compare("`predict` on a 12-megapixel JPEG file, int8 export: ms", requests[PHOTO], milliseconds),
        compare("`spl-uad predict` on one picture with no option, second start to exit: s", starts, tenths),
        compare(f"`spl-uad predict` on a folder of {num_files} pictures with no option: s", many, tenths),
        compare(
            f"`spl-uad serve`, int8 export, {NUM_CLIENTS} clients: requests a second", served, lambda s: tenths(1 / s)
        ),
        compare("That server's peak memory: MB", {name: np.array([own]) for name, own in memory.items()}, spread),
    ]
    print_table(["Job", RELEASED, NOW, "Gain"], rows)
    print_details(seconds, results, operations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("released", type=Path, help="A checkout of release 0.2.0")
    parser.add_argument("--peer", type=Path, help="A clone of Silent-Face-Anti-Spoofing, whose code is run")
    parser.add_argument("--model", help="A model folder to time in place of today's starter")
    parser.add_argument("--int8", type=Path, help="Its int8 export. By default, or if it is not there, one is made")
    parser.add_argument("--released_int8", type=Path, help="The same for the starter of 0.2.0")
    parser.add_argument("--quick", action="store_true", help="Prove the script on a few pictures")
    arguments = parser.parse_args()
    if not (arguments.released / "src" / "spl_uad_hf").is_dir():
        parser.error(f"{arguments.released} is no checkout of the project: it has no src/spl_uad_hf.")
    with tempfile.TemporaryDirectory() as folder:
        benchmark(arguments, Path(folder))


if __name__ == "__main__":
    main()
