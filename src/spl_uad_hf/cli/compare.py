"""`spl-uad compare`: several detectors on the same pictures."""

import logging
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.errors import SettingsError

logger = logging.getLogger(__name__)

_FOR_EACH = {
    "threshold": ("T", "A score above it is an attack. By default, a folder of evaluate brings its own"),
    "dev": ("SCORES", "Take the threshold from the EER of this other score file"),
    "score_column": ("COLUMN", "The column that holds the scores, if not attack_score"),
    "live_label": ("VALUE", "The value that means live, where labels are numbers or unknown words"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scores",
        nargs="+",
        help="Folders of evaluate, or CSV files with path and attack_score, one of them with label too. "
        "The others are set against the first. Each is named after its file or folder, or write NAME=FILE",
    )
    add("--per_video", action="store_true", help="Average the rows of each recording in the video column")
    add("--format", choices=("table", "json"), default="table", help="json prints the keys of comparison.json")
    add("--output_dir", help="Where to write comparison.json, det.png and missing.csv")
    add = parser.add_argument_group(
        "For every detector, or with NAME= for that one. Each may be repeated"
    ).add_argument
    for option, (value, meaning) in _FOR_EACH.items():
        add(f"--{option}", action="append", metavar=f"[NAME=]{value}", help=meaning)
    add("--higher_is_live", action="append", metavar="NAME", help="Its scores, and its threshold, run the other way")


def run(options: Namespace) -> int:
    from spl_uad_hf.cli.rate_tables import print_comparison
    from spl_uad_hf.evaluation.comparison import compare_files, name_detectors
    from spl_uad_hf.evaluation.measuring import ScoreFile
    from spl_uad_hf.evaluation.results import to_json

    given = list(map(_split_name, options.scores))
    found = iter(name_detectors([path for name, path in given if not name]))
    paths = {name or next(found): path for name, path in given}
    if len(paths) < len(given):
        raise SettingsError("Two detectors have the same name. Give each its own: NAME=FILE.")
    files = {name: ScoreFile(paths[name], **own) for name, own in _settings(options, list(paths)).items()}
    comparison = compare_files(files, options.output_dir, per_video=options.per_video)
    if options.format == "json":
        print(to_json(comparison))
    else:
        print_comparison(comparison)
    if num_left_out := sum(comparison["left_out"].values()):
        logger.warning(
            "Pictures that some file lacks are in no rate: %s. With --output_dir, missing.csv lists them. "
            "If a detector refused them, list them in its file with a `reason`, so that they count.",
            f"{num_left_out:,}",
        )
    if names := [name for name, metrics in comparison["detectors"].items() if metrics["threshold"] is None]:
        logger.info("APCER, BPCER, ACER and accuracy need a threshold. Give --threshold %s=T, or --dev.", names[0])
    if options.output_dir:
        logger.info("Wrote comparison.json, det.png and missing.csv to %s", options.output_dir)
    return 0


def _split_name(text: str) -> tuple[str, str]:
    """Read NAME=VALUE. A path such as lr=1e-4/scores.csv stays whole."""
    name, sign, value = text.partition("=")
    return (name, value) if sign and not Path(text).exists() else ("", text)


def _settings(options: Namespace, names: list[str]) -> dict[str, dict[str, Any]]:
    """The fields of each detector's `ScoreFile`. What is given for one goes before what is given for all."""
    own: dict[str, dict[str, Any]] = {name: {} for name in names}
    shared: dict[str, Any] = {}

    def fields_of(name: str, option: str) -> dict[str, Any]:
        if name not in own:
            raise SettingsError(f"--{option} names {name!r}, but the detectors are {', '.join(map(repr, names))}.")
        return own[name]

    for option in _FOR_EACH:
        for text in options[option] or []:
            name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=_split_name(text)[0])
            fields, value = (fields_of(name, option), text[len(name) + 1 :]) if name else (shared, text)
            if option in fields:
                raise SettingsError(f"--{option} is given twice. Say which detector each is for: NAME={value}.")
            fields[option] = _number(value) if option == "threshold" else value
    for name in options.higher_is_live or []:
        fields_of(name, "higher_is_live")["higher_is_live"] = True
    no_threshold = dict.fromkeys(("threshold", "dev"))
    return {name: shared | (no_threshold if no_threshold.keys() & own[name] else {}) | own[name] for name in names}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise SettingsError(f"--threshold is {text!r}. Give a number such as 0.5, or NAME=0.5.") from None
