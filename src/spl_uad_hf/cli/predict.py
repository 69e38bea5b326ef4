"""`spl-uad predict`: one row an input, printed as soon as it is judged."""

import csv
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace
from tqdm import tqdm

from spl_uad_hf.cli.model_options import add_model_arguments
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.inference.prediction import Prediction
from spl_uad_hf.media.files import list_media
from spl_uad_hf.media.videos import DEFAULT_FRAMES
from spl_uad_hf.text import plain_text, spreadsheet_cell

Printer = Callable[[Prediction], object]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", help="Pictures, videos and folders")
    add("--format", default="table", choices=list(_PRINTERS), help="jsonl and csv give every field")
    add("--cropped", action="store_true", help="The inputs are face crops already: judge them whole")
    add("--face_detector", default="haar", help="haar, yunet, or a YuNet file")
    add("--num_frames", type=int, default=DEFAULT_FRAMES, help="Frames to judge of each video")
    add("--video_score", default="mean", choices=["mean", "max"], help="How the frames' scores make a video's")
    add("--batch_size", type=int, default=8, help="Faces to score at once")
    add_model_arguments(parser)


def run(options: Namespace) -> int:
    from spl_uad_hf.inference.detector import Detector

    paths = _expand(options.inputs)
    names = ("revision", "device", "dtype", "face_detector", "num_frames", "video_score", "batch_size")
    detector = Detector.from_pretrained(options.model, **{name: options[name] for name in names})
    print_row, failed = _PRINTERS[options.format](), False
    # In a terminal, the rows themselves show the progress.
    shows_bar = sys.stderr.isatty() and not sys.stdout.isatty()
    for prediction in tqdm(detector.stream(paths, cropped=options.cropped), total=len(paths), disable=not shows_bar):
        print_row(prediction)
        sys.stdout.flush()
        failed |= prediction.verdict == "error"
    return int(failed)


def _expand(inputs: Sequence[str]) -> list[str]:
    paths = [str(path) for name in inputs for path in (list_media(name) if name and Path(name).is_dir() else [name])]
    if not paths:
        raise SettingsError(f"There is no picture or video in {plain_text(', '.join(inputs))}.")
    return paths


def _table() -> Printer:
    layout = "{:<8} {:<9} {:>12} {:>6}  {}"
    print(layout.format("verdict", "family", "attack_score", "faces", "path"))

    def print_row(row: Prediction) -> None:
        score = "" if row.attack_score is None else f"{row.attack_score:.3f}"
        place = plain_text(f"{row.path} ({row.error})" if row.error else str(row.path))
        print(layout.format(row.verdict, row.family or "", score, len(row.faces), place))

    return print_row


def _jsonl() -> Printer:
    return lambda row: print(json.dumps(row.to_dict()))


def _csv() -> Printer:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(each.name for each in fields(Prediction))

    def cell(value: object) -> object:
        if isinstance(value, list):
            return json.dumps(value)
        return spreadsheet_cell(value) if isinstance(value, str) else value

    return lambda row: writer.writerow(map(cell, row.to_dict().values()))


_PRINTERS = {"table": _table, "jsonl": _jsonl, "csv": _csv}
