"""`spl-uad explain`: a PNG for each picture, which shows where the evidence lies."""

import logging
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.model_options import add_branches_argument, add_model_arguments
from spl_uad_hf.cli.predict import add_framing_arguments, expand_folders
from spl_uad_hf.errors import MediaError
from spl_uad_hf.inference.evidence import NO_PATCH_SCORES
from spl_uad_hf.inference.figure import draw_figure
from spl_uad_hf.media.boxes import parse_box
from spl_uad_hf.storage import atomic_file, output_path
from spl_uad_hf.text import plain_text

logger = logging.getLogger(__name__)

SUFFIX = ".evidence.png"
_LONGEST_STEM = 50  # Of four bytes each, these still make a file's name.
_LAYOUT = "{:<8} {:<9} {:>12}  {:<22} {}"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", help="Pictures and folders")
    parser.add_argument("--output_dir", required=True, help=f"Gets NAME{SUFFIX} for each, in place of an earlier one")
    add_framing_arguments(parser)
    add_model_arguments(parser)
    add_branches_argument(parser)


def run(options: Namespace) -> int:
    from spl_uad_hf.inference.detector import Detector

    paths = [path for path in expand_folders(options.inputs) if path in options.inputs or not path.endswith(SUFFIX)]
    folder, box = output_path(options.output_dir), parse_box(options.box) if options.box else None
    names = ("revision", "device", "dtype", "branches", "face_detector")
    detector, failed = Detector.from_pretrained(options.model, **{name: options[name] for name in names}), False
    if not detector.has_evidence:
        logger.warning("%s", NO_PATCH_SCORES)
    print(_LAYOUT.format("verdict", "family", "attack_score", "type (a hint)", "path"))
    for path, name in zip(paths, _file_names(paths), strict=True):
        try:
            explanation = detector.explain(path, box, cropped=options.cropped, box_format=options.box_format)
        except MediaError as error:
            print(_LAYOUT.format("error", "", "", "", plain_text(f"{path} ({error})")), flush=True)
            failed = True
            continue
        with atomic_file(folder / name) as partial:
            draw_figure(explanation).save(partial, "PNG")
        row = explanation.prediction
        score = "" if row.attack_score is None else f"{row.attack_score:.3f}"
        hint, places = plain_text(explanation.attack_type or ""), plain_text(f"{path} -> {folder / name}")
        print(_LAYOUT.format(row.verdict, row.family or "", score, hint, places), flush=True)
    return int(failed)


def _file_names(paths: Sequence[str]) -> Iterator[str]:
    """Pictures of one name are numbered, also where a disk ignores case."""
    taken: set[str] = set()
    for path in paths:
        stem = Path(path).stem[:_LONGEST_STEM]
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        yield name + SUFFIX
