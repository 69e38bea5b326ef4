"""The whole wait: starting the command, and where one request's time goes.

    python benchmarks/latency.py [--model EXPORT] [--quick]

Without --model, the starter is first exported in int8. The pictures are scikit-image's astronaut, enlarged and saved
as JPEG. A start is timed in a new process, from files that the system has cached.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageOps
from skimage.data import astronaut

from spl_uad_hf import Detector
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.media.pictures import read_picture

SIZES = {"640 x 480": (640, 480), "4032 x 3024": (4032, 3024)}


def jpeg(size: tuple[int, int]) -> bytes:
    file = io.BytesIO()
    ImageOps.fit(Image.fromarray(astronaut()), size, centering=(0.5, 0)).save(file, "JPEG", quality=90)
    return file.getvalue()


def run_command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "spl_uad_hf", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def measure(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, str]:
    """Return each job's milliseconds as "median (least to most)". They take turns, after one round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(1000 * (time.perf_counter() - start))
    return {
        name: f"{statistics.median(own):.0f} ({min(own):.0f} to {max(own):.0f})" for name, (_, *own) in times.items()
    }


def request_steps(detector: Detector, upload: bytes) -> dict[str, Callable[[], object]]:
    picture, crop = read_picture(upload), detector.runtime.crop
    box = detector.predict(upload).box
    pixels = to_pixel_values([crop_face(picture, box, crop)], crop)
    return {
        "Decoding": lambda: read_picture(upload),
        "Finding the face": lambda: detector.finder.find(picture),
        "Cropping": lambda: to_pixel_values([crop_face(picture, box, crop)], crop),
        "The model": lambda: detector.runtime.branch_logits(pixels),
        "`predict`, given the box": lambda: detector.predict(upload, box),
        "`predict`, with no box": lambda: detector.predict(upload),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="An export, or any other model")
    parser.add_argument("--quick", action="store_true", help="One round of each")
    arguments = parser.parse_args()
    uploads = {name: jpeg(size) for name, size in SIZES.items()}
    with tempfile.TemporaryDirectory() as folder:
        model, picture = arguments.model or Path(folder, "int8"), Path(folder, "face.jpg")
        if not arguments.model:
            run_command("export", "--precision", "int8", "--output_dir", model)
        picture.write_bytes(uploads["640 x 480"])
        starts = {
            "`spl-uad --help`": lambda: run_command("--help"),
            "`spl-uad predict` on a 640 x 480 picture": lambda: run_command("predict", picture, "--model", model),
        }
        print("| From the start of the process to its end | ms |\n| --- | ---: |")
        for name, figure in measure(starts, 1 if arguments.quick else 5).items():
            print(f"| {name} | {figure} |")

        detector = Detector.from_pretrained(model)
        columns = [measure(request_steps(detector, each), 1 if arguments.quick else 7) for each in uploads.values()]
    print(f"\n| One request, ms | {' | '.join(SIZES)} |\n| --- |{' ---: |' * len(SIZES)}")
    for step in columns[0]:
        print(f"| {step} | {' | '.join(column[step] for column in columns)} |")


if __name__ == "__main__":
    main()
