"""Load `spl-uad serve` on loopback, check every answer, and print a Markdown table.

    python benchmarks/service_load.py [--model M] [--clients 16] [--requests 1000]

Good requests hold 640 x 480 JPEGs of scikit-image's astronaut, shifted and lit in 20 ways. Of ten requests, one
is an attempt, as a burst or a clip, and one is a bad picture, burst or clip. A good one must get the answer that
`Detector` gives, and a bad one its own 4xx. With more clients than the queue has places, a 503 is tried again after
its `Retry-After`. A wrong answer, or memory that grows, exits with 1.
"""

import argparse
import io
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from typing import Any, NamedTuple

import av
import httpx
import numpy as np
import psutil
from PIL import Image, ImageEnhance
from skimage.data import astronaut
from timing import service

from spl_uad_hf import Detector
from spl_uad_hf.serving.settings import Limits

PREDICT, ATTEMPT = "/v1/predict", "/v1/attempt"
NUM_PICTURES, NUM_ATTEMPTS, BURST = 20, 4, 6
SCORE_TOLERANCE = 1e-6
MEMORY_TOLERANCE = 1.1


class Case(NamedTuple):
    """A request, and the status and the row that it must get."""

    route: str
    files: list[bytes]
    status: int
    row: dict[str, Any] | None = None
    fields: dict[str, str] | None = None


class Answer(NamedTuple):
    case: Case
    seconds: float
    is_right: bool
    num_turned_away: int


def encode(picture: Image.Image, format: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format)
    return buffer.getvalue()


def film(pictures: Sequence[Image.Image], rate: int) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as file:
        track = file.add_stream("libx264", rate, {"preset": "veryfast"}, width=640, height=480)
        for picture in pictures:
            file.mux(track.encode(av.VideoFrame.from_image(picture)))
        file.mux(track.encode())
    return buffer.getvalue()


def make_cases(model: str, count: int) -> list[Case]:
    detector, limits, scenes = Detector.from_pretrained(model), Limits(), []
    for index in range(NUM_PICTURES):
        scene = Image.fromarray(astronaut()).resize((640, 480), box=(4 * index, 0, 4 * index + 400, 300))
        scenes.append(ImageEnhance.Brightness(scene).enhance(0.7 + 0.02 * index))
    jpegs = [encode(scene, "JPEG") for scene in scenes]
    pictures = [Case(PREDICT, [jpeg], 200, detector.predict(jpeg).to_dict()) for jpeg in jpegs]
    attempts = [
        Case(ATTEMPT, files, 200, detector.predict_attempt(files).to_dict())
        for start in range(NUM_ATTEMPTS)
        for files in (jpegs[start : start + BURST], [film(scenes[start:], 15)])
    ]
    if any(case.row["attack_score"] is None for case in pictures + attempts):
        sys.exit("A good request got no score, so it would not load the model.")
    clip, cut, huge = film(scenes, 15), jpegs[0][: len(jpegs[0]) // 2], encode(Image.new("1", (9000, 9000)), "PNG")
    start, end = clip.index(b"mdat") + 4, clip.index(b"moov") - 4
    bad = [
        Case(PREDICT, [cut], 422),
        Case(ATTEMPT, [clip[: len(clip) // 2]], 422),
        Case(PREDICT, [b"not a picture"], 422),
        Case(ATTEMPT, [clip[:start] + np.random.default_rng(0).bytes(end - start) + clip[end:]], 422),
        Case(PREDICT, jpegs[:1], 422, fields={"box": "1,2,3,4"}),
        Case(ATTEMPT, [film(scenes, 1)], 413),
        Case(PREDICT, [huge], 413),
        Case(ATTEMPT, jpegs[:1] * (limits.max_frames + 1), 413),
        Case(PREDICT, [bytes(limits.max_upload_bytes + 1)], 413),
        Case(ATTEMPT, [*jpegs[:3], cut], 422),
        Case(ATTEMPT, [*jpegs[:3], huge], 413),
    ]
    good = cycle(pictures)
    return [next(kind) for kind in islice(cycle([*[good] * 4, cycle(attempts), *[good] * 4, cycle(bad)]), count)]


def send(client: httpx.Client, case: Case) -> Answer:
    files, num_turned_away = [("file", content) for content in case.files], 0
    while (response := client.post(case.route, files=files, data=case.fields)).status_code == 503:
        num_turned_away += 1
        time.sleep(float(response.headers["Retry-After"]))
    row = response.json()
    if case.row is None:
        is_right = row["verdict"] == "error"
    else:
        is_right = all(row[name] == case.row[name] for name in ("verdict", "box", "best_frame", "model_id"))
        is_right = is_right and abs(row["attack_score"] - case.row["attack_score"]) <= SCORE_TOLERANCE
    return Answer(
        case, response.elapsed.total_seconds(), is_right and response.status_code == case.status, num_turned_away
    )


def tally(answers: Sequence[Answer]) -> str:
    return f"{sum(each.is_right for each in answers)} of {len(answers)}"


def latency(seconds: Sequence[float]) -> str:
    return " / ".join(f"{1000 * value:,.0f}" for value in np.percentile(seconds, [50, 95, 100])) + " ms"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--requests", type=int, default=1000)
    options = parser.parse_args(arguments)
    cases = make_cases(options.model, options.requests)

    health, memory = [], []
    with (
        service(options.model) as (pid, url),
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
        ThreadPoolExecutor(options.clients) as pool,
    ):
        alone = [send(client, case) for case in cases[: 10 * NUM_ATTEMPTS] if case.row][1:]
        start = time.perf_counter()
        pending = [pool.submit(send, client, case) for case in cases]
        while not all(each.done() for each in pending):
            health.append(client.get("/healthz").raise_for_status().elapsed.total_seconds())
            memory.append(psutil.Process(pid).memory_info().rss / 1e6)
            time.sleep(0.1)
        duration = time.perf_counter() - start

    answers = [each.result() for each in pending]
    pictures, attempts = (
        [each for each in answers if each.case.row and each.case.route == route] for route in (PREDICT, ATTEMPT)
    )
    peaks = [max(quarter, default=memory[-1]) for quarter in np.array_split(memory, 4)]
    rows = {
        "Pictures that got `predict`'s answer": tally(pictures),
        "Attempts that got `predict_attempt`'s answer": tally(attempts),
        "Bad requests that got their 4xx": tally([each for each in answers if not each.case.row]),
        "Turned away with a 503, and sent again": str(sum(each.num_turned_away for each in answers)),
        "Throughput": f"{len(answers) / duration:.1f} requests a second",
        f"A picture with {options.clients} clients: median / 95th percentile / worst": latency(
            [each.seconds for each in pictures]
        ),
        f"An attempt with {options.clients} clients": latency([each.seconds for each in attempts]),
        "A picture with one client": latency([each.seconds for each in alone if each.case.route == PREDICT]),
        "An attempt with one client": latency([each.seconds for each in alone if each.case.route == ATTEMPT]),
        f"`/healthz` under load, {len(health)} calls": latency(health),
        "The server's peak memory in each quarter of the run": " / ".join(f"{peak:,.0f}" for peak in peaks) + " MB",
    }
    print("| Measure | Result |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")
    return int(not all(each.is_right for each in answers + alone) or peaks[-1] > MEMORY_TOLERANCE * peaks[1])


if __name__ == "__main__":
    sys.exit(main())
