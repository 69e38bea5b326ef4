"""Load `spl-uad serve` on loopback, check every answer, and print a Markdown table.

    python benchmarks/service_load.py [--model M] [--clients 16] [--requests 1000]

Good requests hold 640 x 480 JPEGs of scikit-image's astronaut, shifted and lit in 20 ways. Each must get the score
that `Detector.predict` gives. Every tenth request is bad, and must get its own 4xx. A failed check exits with 1.
"""

import argparse
import io
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil
from PIL import Image, ImageEnhance
from skimage.data import astronaut
from timing import service

from spl_uad_hf import Detector
from spl_uad_hf.serving.settings import Limits

NUM_PICTURES = 20
SCORE_TOLERANCE = 1e-6
MEMORY_TOLERANCE = 1.1


class Case(NamedTuple):
    """A request's form, and the status and score that it must get."""

    form: dict[str, Any]
    status: int
    score: float | None = None


def encode(picture: Image.Image, format: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format)
    return buffer.getvalue()


def make_cases(model: str, count: int) -> list[Case]:
    detector, good = Detector.from_pretrained(model), []
    for index in range(NUM_PICTURES):
        scene = Image.fromarray(astronaut()).resize((640, 480), box=(4 * index, 0, 4 * index + 400, 300))
        content = encode(ImageEnhance.Brightness(scene).enhance(0.7 + 0.02 * index), "JPEG")
        score = detector.predict(content).attack_score
        if score is None:
            sys.exit(f"Picture {index} got no score, so it would not load the model.")
        good.append(Case({"file": ("face.jpg", content)}, 200, score))
    bad = [
        Case({"file": ("cut.jpg", content[: len(content) // 2])}, 422),
        Case({"file": ("text.jpg", b"not a picture")}, 422),
        Case({"file": ("face.jpg", content), "box": (None, "1,2,3,4")}, 422),
        Case({"file": ("huge.png", encode(Image.new("1", (9000, 9000)), "PNG"))}, 413),
        Case({"file": ("long.jpg", bytes(Limits().max_upload_bytes + 1))}, 413),
    ]
    return [bad[index // 10 % len(bad)] if index % 10 == 9 else good[index % len(good)] for index in range(count)]


def send(client: httpx.Client, case: Case) -> tuple[float, bool]:
    """Return the seconds that a request took, and whether its answer was right."""
    response = client.post("/v1/predict", files=case.form)
    is_right = response.status_code == case.status and (
        case.score is None or abs(response.json()["attack_score"] - case.score) <= SCORE_TOLERANCE
    )
    return response.elapsed.total_seconds(), is_right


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
        alone = [send(client, case)[0] for case in cases[: NUM_PICTURES + 1] if case.status == 200][1:]
        start = time.perf_counter()
        pending = [pool.submit(send, client, case) for case in cases]
        while not all(each.done() for each in pending):
            health.append(client.get("/healthz").raise_for_status().elapsed.total_seconds())
            memory.append(psutil.Process(pid).memory_info().rss / 1e6)
            time.sleep(0.1)
        duration = time.perf_counter() - start

    answers = [(case.status == 200, *each.result()) for case, each in zip(cases, pending, strict=True)]
    good = [(seconds, is_right) for is_good, seconds, is_right in answers if is_good]
    bad = [is_right for is_good, _, is_right in answers if not is_good]
    peaks = [max(quarter, default=memory[-1]) for quarter in np.array_split(memory, 4)]
    rows = {
        "Good requests that got `predict`'s score": f"{sum(is_right for _, is_right in good)} of {len(good)}",
        "Bad requests that got their 4xx": f"{sum(bad)} of {len(bad)}",
        "Throughput": f"{len(good) / duration:.1f} pictures a second",
        f"Latency with {options.clients} clients: median / 95th percentile / worst": latency([s for s, _ in good]),
        "Latency with one client": latency(alone),
        f"Latency of `/healthz` under load, {len(health)} calls": latency(health),
        "The server's peak memory in each quarter of the run": " / ".join(f"{peak:,.0f}" for peak in peaks) + " MB",
    }
    print("| Measure | Result |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")
    return int(not all(is_right for *_, is_right in answers) or peaks[-1] > MEMORY_TOLERANCE * peaks[1])


if __name__ == "__main__":
    sys.exit(main())
