"""`spl-uad export`: write an ONNX folder, which predicts without torch."""

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.model_options import add_branches_argument
from spl_uad_hf.hub.folder import STARTER


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=STARTER, help="starter, a model folder or a Hub id")
    add("--revision", help="A branch, tag or commit of a Hub model")
    add("--output_dir", required=True, help="A new folder for the export")
    add(
        "--precision",
        default="fp32",
        choices=["fp32", "int8"],
        help="fp32 gives the model's own scores. int8 is faster and smaller, and moves them a little",
    )
    add("--pictures", nargs="+", default=[], help="Files or folders of faces to calibrate int8 on. No labels needed")
    add_branches_argument(parser)


def run(options: Namespace) -> int:
    from spl_uad_hf.export.exporting import export_model

    names = ("model", "precision", "pictures", "branches", "revision")
    export_model(options.output_dir, **{name: options[name] for name in names})
    print(options.output_dir)
    return 0
