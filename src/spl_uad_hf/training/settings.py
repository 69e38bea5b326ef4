"""Everything that a training run can be told, and the recipes that fill it in."""

import math
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.hub.folder import resolve_model
from spl_uad_hf.hub.record import read_record
from spl_uad_hf.model.architecture import Architecture

RECIPES = Path(__file__).with_name("recipes")
DEFAULT_RECIPE = "default"
FINE_TUNING_SLOWDOWN = 5  # A trained model goes on at this fraction of the recipe's learning rate.

# What a trained model has fixed, so that `init_from` cannot change it.
_MODELS_OWN = {"backbone", "descriptions", "classes_from_data", "crop_width"}
_MODELS_OWN |= {each.name for each in fields(Architecture)}
_AT_LEAST_ONE = (
    "batch_size",
    "gradient_accumulation_steps",
    "rare_type_repeats",
    "cue_candidates",
    "num_views",
    "eval_steps",
    "save_steps",
)
_SHARES = ("warmup_share", "paired_share", "cue_share", "cue_intensity", "degradation", "widening")


@dataclass(kw_only=True)
class Augmentation:
    """How a training picture varies from one visit to the next. All classes are treated alike.

    Attributes:
        crop_width_range: The least and the greatest crop in training, in face widths. By default, `crop_width`.
        box_jitter: The most that a face's box moves, grows or shrinks, as a share of its width. Most move far less.
        flip: Mirror half of the pictures.
        degradation: The probability of each of a poorer camera, other light and JPEG compression.
        widening: How often a picture too tight for its crop is mirrored outward, so that framing is no clue.
        cue_intensity: How strong simulated cues get, from 0 to 1. Even at 0 they show.
        num_views: Give each picture only this many variations, which a feature cache can hold. By default, no limit.
    """

    crop_width_range: tuple[float, float] | None = None
    box_jitter: float = 0.0
    flip: bool = False
    degradation: float = 0.0
    widening: float = 0.0
    cue_intensity: float = 0.7
    num_views: int | None = None


@dataclass(kw_only=True)
class TrainingSettings(Augmentation, Architecture):
    """A training run. Start from `from_recipe`: the bare defaults are the paper's, without its augmentation.

    Attributes:
        backbone: A CLIP's Hub id or folder, or IMAGE_TOWER+TEXT_TOWER. A Hub id may end in @REVISION.
        descriptions: A YAML file of your own class descriptions.
        classes_from_data: Give a class of its own to each common attack type of the data that has no description.
        crop_width: The side of the crop at prediction, in face widths.
        init_from: A trained model to go on from: starter, a folder or a Hub id.
        resume_from_checkpoint: A checkpoint's folder, or "latest" for the newest one in the output folder, if any.
        num_train_epochs: The length of the run, in passes over the training split.
        max_steps: The length of the run in steps, in place of `num_train_epochs`.
        batch_size: Real pictures in a step, over all processes. Half are live. Simulated attacks come on top.
        gradient_accumulation_steps: Split each process's share of a batch into this many parts, to save memory.
        learning_rate: Adam's, at its peak.
        lr_scheduler_type: How the learning rate goes on after the warm-up.
        warmup_share: The share of the run in which the learning rate rises from zero.
        weight_decay: Decoupled weight decay.
        readout_decay: The same, on top, for the readout's weights alone. They are many, and would learn pictures.
        max_grad_norm: Each branch's gradient is clipped to this norm.
        rare_type_repeats: Draw a rare type's attacks up to this many times as often as those of a common one.
        paired_share: How often an attack comes with a live face of the same subject, or else the same source.
        cue_share: The share of a batch's live faces that are also made into simulated attacks. 0 switches CAA off.
        cue_candidates: How many simulated attacks are made from such a face. The hardest is trained on.
        seed: Fixes every random choice.
        mixed_precision: "auto" takes bfloat16 or float16 only where the hardware is faster with it.
        feature_cache: A folder that keeps what the frozen blocks give for each view, for this run and later ones.
        eval_steps: Validate this often. By default, four times in a run.
        save_steps: Write a checkpoint this often.
        dataloader_num_workers: Processes that prepare pictures. By default, four on a GPU and none on a CPU.
        report_to: Accelerate's trackers to log to, such as tensorboard.
        recipe: The name of the recipe that these settings came from.
    """

    backbone: str = "openai/clip-vit-base-patch16"
    descriptions: str | None = None
    classes_from_data: bool = False
    crop_width: float = 1.3
    init_from: str | None = None
    resume_from_checkpoint: str | None = None
    num_train_epochs: float = 10.0
    max_steps: int | None = None
    batch_size: int = 32
    gradient_accumulation_steps: int = 1
    learning_rate: float = 1e-6
    lr_scheduler_type: Literal["constant", "cosine"] = "constant"
    warmup_share: float = 0.0
    weight_decay: float = 0.0
    readout_decay: float = 0.0
    max_grad_norm: float = 1.0
    rare_type_repeats: int = 1
    paired_share: float = 0.0
    cue_share: float = 0.0
    cue_candidates: int = 2
    seed: int = 0
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    feature_cache: str | None = None
    eval_steps: int | None = None
    save_steps: int = 25
    dataloader_num_workers: int | None = None
    report_to: list[str] = field(default_factory=list)
    recipe: str | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            name, value = each.name, getattr(self, each.name)
            if isinstance(value, os.PathLike):
                setattr(self, name, os.fspath(value))
            least, most = int(name in _AT_LEAST_ONE), 1 if name in _SHARES else math.inf
            if type(value) in (int, float) and not (least <= value <= most and math.isfinite(value)):
                raise SettingsError(f"{name} is {value}. Give {least} {'to 1' if most == 1 else 'or more'}.")
        if not 1 <= self.crop_widths[0] <= self.crop_widths[1] or self.crop_width < 1:
            raise SettingsError("A crop is at least 1 face wide, and crop_width_range gives the smaller width first.")
        if self.feature_cache and not self.num_views:
            raise SettingsError(
                "A feature cache never sees a view twice unless their number is limited: set num_views."
            )

    @property
    def crop_widths(self) -> tuple[float, float]:
        return self.crop_width_range or (self.crop_width, self.crop_width)

    @classmethod
    def from_recipe(cls, recipe: str | os.PathLike[str] | None = None, **overrides: Any) -> Self:
        """Return the settings of a recipe, by name or as a YAML file, with some of them replaced.

        By default, the recipe is that of `init_from`'s model, or else `default`.
        """
        overrides = _checked(overrides, "The settings")
        recipe = os.fspath(recipe or _recipe_of(overrides.get("init_from")))
        inherited, own = _read_recipe(recipe)
        if "num_train_epochs" in overrides:
            overrides.setdefault("max_steps", None)
        chosen = own | overrides
        if chosen.get("init_from"):
            if fixed := sorted(_MODELS_OWN & chosen.keys()):
                raise SettingsError(f"init_from keeps the trained model's own {', '.join(fixed)}. Leave that out.")
            inherited["learning_rate"] = inherited.get("learning_rate", cls.learning_rate) / FINE_TUNING_SLOWDOWN
            inherited["readout_decay"] = 0.0  # It would wear away the types that the new data lacks.
        inherited["recipe"] = Path(recipe).stem
        return cls(**inherited | chosen)


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def _recipe_of(model: str | None) -> str:
    record = read_record(resolve_model(model)) if model else None
    return record["recipe"] if record and record.get("recipe") in recipe_names() else DEFAULT_RECIPE


def _read_recipe(recipe: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values that come from the package's recipes, and those from a file of the user's."""
    path = RECIPES / f"{recipe}.yaml" if recipe in recipe_names() else Path(recipe)
    if not path.is_file():
        raise SettingsError(f"There is no recipe {recipe!r}. Give a YAML file or one of {', '.join(recipe_names())}.")
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise SettingsError(f"The recipe {recipe} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise SettingsError(f"The recipe {recipe} must list settings, one `name: value` a line.")
    base = values.pop("extends", None)
    if base is not None and base not in recipe_names():
        raise SettingsError(f"The recipe {recipe} extends {base!r}. Choose one of {', '.join(recipe_names())}.")
    inherited, own = _read_recipe(base)[0] if base else {}, _checked(values, f"The recipe {recipe}")
    return (inherited | own, {}) if recipe in recipe_names() else (inherited, own)


def _checked(values: dict[str, Any], origin: str) -> dict[str, Any]:
    """Convert values to their fields' types. YAML reads 1e-4 as text."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(TrainingSettings)
    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
    if plain.get("mixed_precision") is False:
        plain["mixed_precision"] = "no"  # As YAML reads it.
    if empty := [
        name for name, value in plain.items() if value is None and getattr(TrainingSettings, name, 0) is not None
    ]:
        raise SettingsError(f"{origin}: {empty[0]} needs a value.")
    try:
        parsed = parser.parse_object(plain)
    except ArgumentError as error:
        raise SettingsError(f"{origin}: {error}") from error
    return {name: parsed[name] for name in values}
