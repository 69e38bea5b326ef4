"""The options with which the commands open a model, and those that `evaluate` and `calibrate` share."""

import os
from typing import Any, get_args

import cv2
from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.data_options import add_data_arguments, read_data_arguments
from spl_uad_hf.fusion import Branches
from spl_uad_hf.hub.folder import STARTER


def add_scoring_arguments(parser: ArgumentParser, *, output_help: str, default_split: str) -> None:
    """Add the model, the data, `--output_dir`, `--split` and `--batch_size`."""
    parser.add_argument("--output_dir", required=True, help=output_help)
    parser.add_argument("--split", help=f"A split, or all. By default {default_split}, or all where there are none")
    parser.add_argument("--batch_size", type=int, default=16, help="Faces to score at once")
    add_model_arguments(parser)
    add_data_arguments(parser)


def start_scoring(options: Namespace) -> dict[str, Any]:
    """Join the other processes of a launch, and return the arguments that every scoring job takes."""
    share_cores()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        import torch

        from spl_uad_hf.inference.processes import start_processes

        # A process's own GPU is torch's default by now, but a launch on CPUs must not all take the first GPU.
        if start_processes().device.type == "cpu" and torch.cuda.is_available():
            options.device = options.device or "cpu"
    data, data_options = read_data_arguments(options)
    names = ("output_dir", "model", "split", "batch_size", "revision", "device", "dtype")
    return {"data": data, "options": data_options} | {name: options[name] for name in names}


def share_cores() -> None:
    """A command gives each input a core, for which OpenCV's own threads would fight. A library leaves this alone."""
    cv2.setNumThreads(1)


def add_branches_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--branches",
        choices=get_args(Branches),
        help="Run one branch alone, which is faster and lets the other family's attacks pass. By default, both",
    )


def add_model_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("Model")
    group.add_argument("--model", default=STARTER, help="starter, a model folder, an export or a Hub id")
    group.add_argument("--revision", help="A branch, tag or commit of a Hub model")
    group.add_argument(
        "--device", help="Run torch on cpu, cuda, cuda:1 and so on. By default, CUDA, or else ONNX Runtime"
    )
    group.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="Run torch in this type. Half precision is faster only on hardware that has it",
    )
