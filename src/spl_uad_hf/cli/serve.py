"""`spl-uad serve`."""

import os
from dataclasses import fields
from importlib.util import find_spec

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.data_options import FACE_DETECTOR_HELP
from spl_uad_hf.cli.model_options import add_branches_argument, add_model_arguments, share_cores
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.serving.settings import TOKEN_VARIABLE, Limits, listen


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help=f"Any address but loopback needs a token in {TOKEN_VARIABLE}")
    add("--port", type=int, default=8000, help="0 takes a free one")
    add("--face_detector", help=FACE_DETECTOR_HELP)
    add_branches_argument(parser)
    add_model_arguments(parser)
    parser.add_class_arguments(Limits)


def run(options: Namespace) -> int:
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart", "prometheus_client"))):
        raise SettingsError("Serving needs the extra `serve`. In the project's folder, run: pip install '.[serve]'")
    limits = Limits(**{each.name: options[each.name] for each in fields(Limits)})
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    # Before the model opens, so that a port in use shows at once.
    with listen(options.host, options.port, token) as listener:
        from spl_uad_hf.inference.detector import Detector
        from spl_uad_hf.serving.app import create_app, run_app

        share_cores()
        names = ("revision", "device", "dtype", "branches", "face_detector")
        detector = Detector.from_pretrained(options.model, **{name: options[name] for name in names})
        run_app(create_app(detector, token, limits), listener)
    return 0
