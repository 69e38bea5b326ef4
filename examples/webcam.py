"""Draw the verdict on each frame of a camera or a video file.

    python examples/webcam.py                               # The first camera, in a window. Close it to stop.
    python examples/webcam.py clip.mp4 --output drawn.mp4   # No display is needed.

Each frame is judged by itself, so the verdict may flicker. To let someone in, use `Detector.predict_attempt`.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, tee
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from spl_uad_hf import Detector, Prediction
from spl_uad_hf.errors import SPLUADError

COLOURS = {"live": (80, 150, 0), "attack": (40, 40, 220)}  # BGR, like OpenCV's frames.
GREY, WHITE = (90, 90, 90), (255, 255, 255)


def read(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := capture.read()[1]) is not None:
        yield frame


def draw(frame: np.ndarray, row: Prediction) -> np.ndarray:
    colour, scale = COLOURS.get(row.verdict, GREY), frame.shape[1] / 640
    for face in row.faces:
        cv2.rectangle(frame, tuple(face.box), colour, max(2, round(2 * scale)))
    detail = row.reason or row.error or f"score {row.attack_score:.2f}"
    text = f"{row.family or ''} {row.verdict}: {detail}".replace("_", " ").strip()
    frame[: round(40 * scale)] = colour
    origin = round(10 * scale), round(28 * scale)
    return cv2.putText(frame, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.8 * scale, WHITE, max(1, round(scale)))


def show(frames: Iterator[np.ndarray]) -> None:
    """Tk makes the window, since the headless OpenCV that this package installs has none."""
    import tkinter

    from PIL import ImageTk

    try:
        window = tkinter.Tk()
    except tkinter.TclError as error:
        sys.exit(f"There is no window: {error}. Write a video with --output.")
    window.title("spl-uad")
    label = tkinter.Label(window)
    label.pack()
    window.protocol("WM_DELETE_WINDOW", window.withdraw)
    for frame in frames:
        picture = ImageTk.PhotoImage(Image.fromarray(frame[..., ::-1]))
        label.configure(image=picture)
        window.update()
        if window.state() == "withdrawn":
            break


def write(frames: Iterator[np.ndarray], path: Path, rate: float) -> None:
    if (first := next(frames, None)) is None:
        return
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, first.shape[1::-1])
    if not writer.isOpened():
        sys.exit(f"Cannot write {path}. Give an .mp4 or .avi file in a folder that exists.")
    try:
        for frame in chain([first], frames):
            writer.write(frame)
    finally:
        writer.release()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", nargs="?", default="0", help="A camera's number, or a video file")
    parser.add_argument("--output", type=Path, help="A new video file to write, in place of the window")
    parser.add_argument("--model", default="starter", help="starter, a model folder, an export or a Hub id")
    options = parser.parse_args(arguments)
    if options.output and options.output.exists():
        sys.exit(f"{options.output} exists. Remove it, or give another name.")

    capture = cv2.VideoCapture(int(options.source) if options.source.isdecimal() else options.source)
    if not capture.isOpened():
        sys.exit(f"Cannot open the camera or video {options.source}.")
    capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # Or a camera queues frames while one is judged, and the picture lags.
    try:
        detector = Detector.from_pretrained(options.model)
    except SPLUADError as error:
        sys.exit(str(error))
    verdicts = Counter[str]()

    def drawn() -> Iterator[np.ndarray]:
        frames, judged = tee(read(capture))
        for frame, row in zip(frames, detector.stream(judged, channel_order="bgr"), strict=True):
            verdicts[row.verdict] += 1
            yield draw(frame, row)

    with suppress(KeyboardInterrupt):
        if options.output:
            write(drawn(), options.output, max(capture.get(cv2.CAP_PROP_FPS), 0) or 30)
        else:
            show(drawn())
    capture.release()
    if not verdicts:
        sys.exit(f"{options.source} gave no frame.")
    print("Frames:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))


if __name__ == "__main__":
    main()
