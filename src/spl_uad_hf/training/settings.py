"""Everything that a training run can be told, and the recipes that fill it in."""

import math
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from jsonargparse import ArgumentError, ArgumentParser

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.hub.folder import read_record, resolve_model
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.architecture import OWN_CROP, OWN_SETTINGS, Architecture
from spl_uad_hf.storage import read_yaml

RECIPES = Path(__file__).with_name("recipes")
DEFAULT_RECIPE = "default"
FINE_TUNING_SLOWDOWN = 5  # A trained model goes on at this fraction of its learning rate.

# These change how a run gets there, not what it learns, so they may differ when it is resumed.
FREE_ON_RESUMING = (
    "resume_from_checkpoint", "gradient_accumulation_steps", "mixed_precision", "feature_cache", "save_steps",
    "dataloader_num_workers", "report_to", "recipe", "exact_validation",
)  # fmt: skip
# What a trained model has fixed, so that `init_from` cannot change it.
_MODELS_OWN = {"backbone", "descriptions", "classes_from_data", "crop_width"}
_MODELS_OWN |= {each.name for each in fields(Architecture)}
# What suited one run's machine or the size of its data, and so does not pass on with its model.
_RUNS_OWN = {*FREE_ON_RESUMING, "init_from", "max_steps", "eval_steps", "num_views", "seed"} - {"recipe"}
_PATHS = ("backbone", "descriptions", "init_from", "resume_from_checkpoint", "feature_cache")


def _share(default: float) -> Any:
    return field(default=default, metadata={"range": (0, 1)})


def _count(default: int | None) -> Any:
    return field(default=default, metadata={"range": (1, math.inf)})


@dataclass(kw_only=True)
class Augmentation:
    """How a training picture varies from one visit to the next. All classes are treated alike.

    Attributes:
        crop_width_range: The least and the greatest crop in training, in face widths. By default, `crop_width`.
        box_jitter: The most that a face's box moves, grows or shrinks, as a share of its width. Most move far less.
        flip: Mirror half of the pictures.
        degradation: The probability of each of a poorer camera, blur or a filter, other light and compression.
        widening: How often a picture too tight for its crop is mirrored outward, so that framing is no clue.
        cue_intensity: How strong simulated cues get, from 0 to 1. Even at 0 they show.
        num_views: Give each picture only this many variations, which a feature cache can hold. By default, no limit.
    """

    crop_width_range: tuple[float, float] | None = None
    box_jitter: float = 0.0
    flip: bool = False
    degradation: float = _share(0.0)
    widening: float = _share(0.0)
    cue_intensity: float = _share(0.7)
    num_views: int | None = _count(None)


@dataclass(kw_only=True)
class TrainingSettings(Augmentation, Architecture):
    """A training run. Start from `from_recipe`: the bare defaults are the paper's, without its augmentation.

    Attributes:
        backbone: The Hub id or folder of a CLIP or a SigLIP, or IMAGE_TOWER+TEXT_TOWER. A Hub id may end in @REVISION.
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
        average_share: The weights that are validated and kept are a moving average, whose memory is this share of the
            steps so far. 0 takes the last step's.
        rare_type_repeats: Draw the pictures of a rare type or source up to this many times as often as a common one's.
        paired_share: How often an attack comes with a live face of the same subject, or else the same source.
        separate_live: That live face, and what is simulated from it, teach only the attack's branch. Otherwise a
            branch also gets the live faces of the other's sources, which it tells from its attacks by their look.
        cue_share: The share of a batch's live faces that are also made into simulated attacks. 0 switches CAA off.
        cues: The kinds of simulated attack. By default, all.
        cue_candidates: How many simulated attacks are made from such a face. The hardest is trained on.
        seed: Fixes every random choice.
        mixed_precision: "auto" takes that of `accelerate launch`, or else the one that the hardware is fastest with.
        exact_validation: Validate in float32, as prediction runs. Otherwise in the mixed precision, which is faster.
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
    batch_size: int = _count(32)
    gradient_accumulation_steps: int = _count(1)
    learning_rate: float = 1e-6
    lr_scheduler_type: Literal["constant", "cosine"] = "constant"
    warmup_share: float = _share(0.0)
    weight_decay: float = 0.0
    readout_decay: float = 0.0
    max_grad_norm: float = 1.0
    average_share: float = _share(0.0)
    rare_type_repeats: int = _count(1)
    paired_share: float = _share(0.0)
    separate_live: bool = False
    cue_share: float = _share(0.0)
    cues: list[str] | None = None
    cue_candidates: int = _count(2)
    seed: int = 0
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    exact_validation: bool = True
    feature_cache: str | None = None
    eval_steps: int | None = _count(None)
    save_steps: int = _count(25)
    dataloader_num_workers: int | None = None
    report_to: list[str] = field(default_factory=list)
    recipe: str | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            name, value = each.name, getattr(self, each.name)
            if name in _PATHS and value:
                setattr(self, name, _path_text(value))
            least, most = each.metadata.get("range", (0, math.inf))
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

        Where no recipe is named, and under a file that extends none, lies `default`, or what `init_from`'s model
        was trained with.
        """
        overrides = _checked(overrides, "The settings")
        if "num_train_epochs" in overrides:
            overrides.setdefault("max_steps", None)
        base, own = _path_text(recipe) if recipe else None, dict[str, Any]()
        if base and base not in recipe_names():
            file = Path(base)
            base, own = _read_recipe(file)
            own.setdefault("recipe", file.name if file.stem in recipe_names() else file.stem)
        chosen = _laid_over(own, overrides)
        if not (model := chosen.get("init_from")):
            return cls(**_laid_over(_shipped_recipe(base or DEFAULT_RECIPE), chosen))
        if fixed := sorted(_MODELS_OWN & chosen.keys()):
            raise SettingsError(f"init_from keeps the trained model's own {', '.join(fixed)}. Leave that out.")
        inherited = _for_fine_tuning(_shipped_recipe(base)) if base else _settings_after(model)
        return cls(**inherited | chosen)


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def _laid_over(recipe: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """A setting that is chosen for both branches replaces what the recipe gives a branch for itself."""
    replaced = set(chosen)
    if chosen.get("shared_branch"):
        replaced |= {*OWN_SETTINGS} - {*OWN_CROP}
    if "close_up_width" in chosen and chosen["close_up_width"] is None:
        replaced.add("image_size")  # One crop has one size.
    branches = {
        family: {name: value for name, value in recipe[family].items() if name not in replaced}
        for family in recipe.keys() & FAMILIES
    }
    return recipe | branches | chosen


def _shipped_recipe(name: str) -> dict[str, Any]:
    base, own = _read_recipe(RECIPES / f"{name}.yaml")
    return (_shipped_recipe(base) if base else {}) | own | {"recipe": name}


def _read_recipe(path: Path) -> tuple[str | None, dict[str, Any]]:
    """Return the recipe that a file extends, and its own values."""
    names = ", ".join(recipe_names())
    if not path.is_file():
        raise SettingsError(f"There is no recipe {str(path)!r}. Give a YAML file or one of {names}.")
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise SettingsError(f"The recipe {path} must list settings, one `name: value` a line.")
    if "extends" in values and values["extends"] not in recipe_names():
        raise SettingsError(f"The recipe {path} extends {values['extends'] or ''!r}. Choose one of {names}.")
    return values.pop("extends", None), _checked(values, f"The recipe {path}")


def _settings_after(model: str) -> dict[str, Any]:
    """Return the settings with which a trained model goes on: those in its `training.json`."""
    stored = (read_record(resolve_model(_path_text(model))) or {}).get("settings")
    if not stored:
        return _for_fine_tuning(_shipped_recipe(DEFAULT_RECIPE))
    passed_on = {each.name for each in fields(TrainingSettings)} - _MODELS_OWN - _RUNS_OWN
    values = _checked({name: stored[name] for name in passed_on & stored.keys()}, f"The training.json of {model}")
    return values if stored.get("init_from") else _for_fine_tuning(values)  # It is slowed once, not each time.


def _for_fine_tuning(values: dict[str, Any]) -> dict[str, Any]:
    rate = values.get("learning_rate", TrainingSettings.learning_rate) / FINE_TUNING_SLOWDOWN
    return values | {"learning_rate": rate, "readout_decay": 0.0}  # Decay wears away types that the new data lacks.


def _path_text(value: str | os.PathLike[str]) -> str:
    """Expand `~`, and keep a `Path` such as ./starter from being read as a name."""
    if isinstance(value, str) and not value.startswith("~"):
        return value
    path = Path(value).expanduser()
    return str(path) if path.is_absolute() else f"{os.curdir}{os.sep}{path}"


def _checked(values: dict[str, Any], origin: str) -> dict[str, Any]:
    """Convert values to their fields' types. YAML reads 1e-4 as text."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(TrainingSettings)
    plain = {name: _path_text(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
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
