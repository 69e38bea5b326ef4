"""The options with which every command opens a model."""

from jsonargparse import ArgumentParser

from spl_uad_hf.hub.folder import STARTER

FACE_DETECTOR_HELP = "yunet, haar, or a YuNet file. By default, YuNet where it can be had"


def add_model_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("Model")
    group.add_argument("--model", default=STARTER, help="starter, a model folder, an export or a Hub id")
    group.add_argument("--revision", help="A branch, tag or commit of a Hub model")
    group.add_argument("--device", help="cpu, cuda, cuda:1 and so on. By default, CUDA where there is one")
    group.add_argument(
        "--dtype",
        default="float32",
        choices=["float32", "bfloat16", "float16"],
        help="Half precision is faster only on hardware that has it",
    )
