"""The entry point: choose a command, parse its options, and turn mistakes into one message."""

import argparse
import io
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version

from jsonargparse import ArgumentParser

from spl_uad_hf.errors import SPLUADError

COMMANDS = {
    "predict": "Judge pictures, videos and folders",
    "explain": "Draw where in a picture the evidence lies",
    "train": "Train, calibrate, and write a model folder",
    "evaluate": "Score a dataset, and write scores.csv, metrics.json and report.html",
    "metrics": "Error rates from any detector's scores",
    "compare": "Several detectors' scores on the same pictures, with their differences",
    "calibrate": "Refit the threshold on your own cameras",
    "inspect": "What a dataset holds, and what is wrong with it",
    "export": "Write an ONNX folder, which predicts without torch",
    "push": "Publish a model on the Hugging Face Hub",
    "serve": "Judge uploads over HTTP, with a page to try it",
}
CANNOT_RUN = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    A command is a module with `add_arguments(parser)` and `run(options) -> int`. It imports heavy libraries
    inside `run`, so that `--help` stays quick.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe or a file gets the local code page, which cannot hold every file's name.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")  # In a log file, they are noise.
    name = _overview().parse_args(arguments[:1]).command
    command = import_module(f"spl_uad_hf.cli.{name}")
    parser = ArgumentParser(prog=f"spl-uad {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    try:
        with _logging_to_stderr():
            return int(command.run(parser.parse_args(arguments[1:])))
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CANNOT_RUN
    except (SPLUADError, OSError) as error:
        print(f"spl-uad {name}: {error}", file=sys.stderr)
        return CANNOT_RUN
    except ModuleNotFoundError as error:
        print(f"spl-uad {name}: this needs {error.name}. In the project's folder, run: pip install .", file=sys.stderr)
        return CANNOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        # Python's own status for a crash is 1, which here would say that the other inputs were judged.
        traceback.print_exc()
        return CANNOT_RUN


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spl-uad", description="Tell a live face from physical and digital attacks.")
    parser.add_argument("--version", action="version", version=f"spl-uad {version('spl-uad-hf')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("spl_uad_hf")
    handler = logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
