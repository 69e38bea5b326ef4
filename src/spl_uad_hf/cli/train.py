"""`spl-uad train`."""

import argparse
from dataclasses import fields

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.data_options import add_data_arguments, read_data_arguments
from spl_uad_hf.training.settings import DEFAULT_RECIPE, TrainingSettings, recipe_names

_SETTINGS = {each.name for each in fields(TrainingSettings)} - {"recipe"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output_dir", required=True, help="Where the checkpoints and the model go")
    parser.add_argument("--recipe", default=DEFAULT_RECIPE, help=f"{', '.join(recipe_names())}, or a YAML file")
    add_data_arguments(parser)
    parser.add_class_arguments(TrainingSettings, skip={"recipe"}, help="Settings, each in place of the recipe's")
    for action in parser._actions:
        if action.dest in _SETTINGS:
            action.default = argparse.SUPPRESS  # An option that is left out keeps the recipe's value.


def read_settings(options: Namespace) -> TrainingSettings:
    return TrainingSettings.from_recipe(
        options.recipe, **{name: options[name] for name in _SETTINGS if name in options}
    )


def run(options: Namespace) -> int:
    data, data_options = read_data_arguments(options)
    settings = read_settings(options)
    from spl_uad_hf.training.run import train

    train(data, options.output_dir, settings, data_options)
    return 0
