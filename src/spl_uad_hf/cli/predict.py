"""`spl-uad predict`: one row an input, printed as soon as it is judged."""

import csv
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields

from jsonargparse import ArgumentParser, Namespace
from tqdm import tqdm

from spl_uad_hf.cli.data_options import FACE_DETECTOR_HELP
from spl_uad_hf.cli.model_options import add_branches_argument, add_model_arguments, share_cores
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.inference.prediction import Prediction
from spl_uad_hf.media.boxes import parse_box
from spl_uad_hf.media.files import scan_folder
from spl_uad_hf.media.videos import DEFAULT_FRAMES
from spl_uad_hf.text import plain_text, spreadsheet_cell

logger = logging.getLogger(__name__)

Printer = Callable[[Prediction], object]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", help="Pictures, videos and folders")
    add("--format", default="table", choices=list(_PRINTERS), help="jsonl and csv give every field")
    add_framing_arguments(parser)
    add("--num_frames", type=int, default=DEFAULT_FRAMES, help="The fewest frames to judge of a video")
    add(
        "--video_score",
        default="mean",
        choices=["mean", "max"],
        help="With mean, a second of attack decides a video. With max, a frame",
    )
    add("--batch_size", type=int, default=8, help="Faces to score at once")
    add_model_arguments(parser)
    add_branches_argument(parser)


def add_framing_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--box", help="Four numbers with commas between, which pick the face to judge in every input")
    add("--box_format", default="xywh", choices=["xywh", "xyxy"], help="x, y, width and height, or two corners")
    add("--cropped", action="store_true", help="The inputs are face crops already: judge them whole")
    add("--face_detector", help=FACE_DETECTOR_HELP)


def run(options: Namespace) -> int:
    from spl_uad_hf.inference.detector import Detector

    share_cores()
    paths, box = expand_folders(options.inputs), parse_box(options.box) if options.box else None
    names = ("revision", "device", "dtype", "branches", "face_detector", "num_frames", "video_score", "batch_size")
    detector = Detector.from_pretrained(options.model, **{name: options[name] for name in names})
    print_row, failed = _PRINTERS[options.format](), False
    # In a terminal, the rows themselves show the progress.
    shows_bar = sys.stderr.isatty() and not sys.stdout.isatty()
    predictions = detector.stream(paths, box, cropped=options.cropped, box_format=options.box_format)
    for prediction in tqdm(predictions, total=len(paths), disable=not shows_bar):
        print_row(prediction)
        sys.stdout.flush()
        failed |= prediction.verdict == "error"
    return int(failed)


def expand_folders(inputs: Sequence[str]) -> list[str]:
    paths = []
    for name in inputs:
        # Not `Path.is_dir`, which raises for a name that is too long.
        files, num_skipped = scan_folder(name) if os.path.isdir(name) else ([name], 0)  # noqa: PTH112
        paths += [str(file) for file in files]
        if num_skipped:
            logger.info(
                "Skipped %d file(s) in %s that are no picture or video by their suffix.", num_skipped, plain_text(name)
            )
    if not paths:
        raise SettingsError(f"There is no picture or video in {plain_text(', '.join(inputs))}.")
    return paths


def _table() -> Printer:
    layout = "{:<8} {:<9} {:>12} {:>6}  {}"
    print(layout.format("verdict", "family", "attack_score", "faces", "path"))

    def print_row(row: Prediction) -> None:
        score = "" if row.attack_score is None else f"{row.attack_score:.3f}"
        cause = row.error or row.reason
        place = plain_text(f"{row.path or ''} ({cause})" if cause else str(row.path))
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
