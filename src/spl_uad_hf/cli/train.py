"""`spl-uad train`."""

import argparse
import os
from dataclasses import fields
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.data_options import add_data_arguments, read_data_arguments
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.hub.upload import check_destination, upload_model
from spl_uad_hf.training.settings import TrainingSettings, recipe_names

_SETTINGS = {each.name for each in fields(TrainingSettings)} - {"recipe"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output_dir", required=True, help="Where the checkpoints and the model go")
    parser.add_argument(
        "--recipe", help=f"{', '.join(recipe_names())}, or a YAML file. With --init_from, that model's settings"
    )
    parser.add_argument("--push_to_hub", action="store_true", help="Publish the finished model, as push does")
    parser.add_argument("--hub_model_id", help="Where to publish it: org/name. A new repository is private")
    parser.add_argument(
        "--assume_live", action="store_true", help="Tune --init_from on live captures alone, which need no labels"
    )
    add_data_arguments(parser)
    parser.add_class_arguments(TrainingSettings, skip={"recipe"}, help="Settings, each in place of the recipe's")
    for action in parser._actions:
        if action.dest in _SETTINGS:
            action.default = argparse.SUPPRESS  # An option that is left out keeps the recipe's value.


def read_settings(options: Namespace) -> TrainingSettings:
    return TrainingSettings.from_recipe(
        options.recipe, **{name: options[name] for name in _SETTINGS if name in options}
    )


def check_push(options: Namespace) -> None:
    """Call before training, so that a bad --hub_model_id or token does not show only hours later."""
    if options.push_to_hub != bool(options.hub_model_id):
        raise SettingsError("To publish the model, give both --push_to_hub and --hub_model_id org/name.")
    if options.push_to_hub and _is_main_process():
        check_destination(options.hub_model_id)


def push_if_asked(options: Namespace) -> None:
    """Call after training, in every process. The main one uploads."""
    if options.push_to_hub and _is_main_process():
        try:
            upload_model(Path(options.output_dir).expanduser(), options.hub_model_id)
        except ModelError as error:
            raise ModelError(
                f"{error}\nThe model is safe in {options.output_dir}. Retry with spl-uad push."
            ) from error


def run(options: Namespace) -> int:
    data, data_options = read_data_arguments(options)
    settings = read_settings(options)
    check_push(options)
    from spl_uad_hf.training.run import train

    train(data, options.output_dir, settings, data_options)
    push_if_asked(options)
    return 0


def _is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"
