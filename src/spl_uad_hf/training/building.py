"""The model that a run starts from, and which of its branches learn."""

import math
from dataclasses import replace
from typing import NamedTuple

from datasets import Dataset

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import ATTACK, FAMILIES, LABELS
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.descriptions import load_descriptions
from spl_uad_hf.training.caa.catalogue import CUES, Cue
from spl_uad_hf.training.classes import with_classes_from
from spl_uad_hf.training.settings import TrainingSettings


class Start(NamedTuple):
    """A model, the families whose branch will be trained, those of them that never were, the cues and the steps."""

    model: SPLUADModel
    trained: tuple[str, ...]
    new: tuple[str, ...]
    cues: tuple[Cue, ...]
    num_steps: int


def build_model(settings: TrainingSettings, rows: Dataset, num_steps: int) -> Start:
    """Return the model for a training split, with its idle branches frozen or switched off."""
    labels = {LABELS[label] for label in rows["label"]}
    has_real = {family for family in FAMILIES if family in labels or ATTACK in labels}
    model = SPLUADModel.from_pretrained(settings.init_from) if settings.init_from else _new(settings, rows)
    has_parameters = bool(model.branch_parameters(FAMILIES[0]))
    if not num_steps and not settings.init_from and has_parameters:
        raise SettingsError(
            "With no training step, this model would judge with random weights. Give some steps. "
            "The zero-shot recipe needs towers that are aligned already: use a CLIP or a SigLIP."
        )

    described = model.settings.descriptions
    cues = [cue for cue in chosen_cues(settings) if cue.name in described[cue.family]]
    was_trained = model.fusion.weights_digest or (model.record or {}).get("changed_since_calibration")
    experienced = set(model.fusion.branches if was_trained else ())
    # Simulated attacks must not retrain a branch that the data's real ones leave out. Live captures alone tune both.
    kept = experienced - has_real if has_real else experienced - {cue.family for cue in cues}
    learners = has_real | {cue.family for cue in cues} if has_real else experienced
    trained = tuple(family for family in FAMILIES if family in learners - kept)
    if not trained:
        raise SettingsError("This model has learnt none of these simulated attacks, so live captures cannot tune it.")
    if kept and model.settings.shared_branch:
        raise SettingsError(f"This model's one branch would forget {kept.pop()} attacks. Add some to the data.")

    least, most = settings.crop_width_range or (0, math.inf)
    if not least <= model.crop.crop_width <= most:
        raise SettingsError(
            f"The model would judge crops {model.crop.crop_width} faces wide, and learn from {least} to {most}. "
            "Give a crop_width_range that holds its crop_width."
        )

    model.requires_grad_(False)
    for family in trained:
        for parameter in model.branch_parameters(family):
            parameter.requires_grad_(True)
    model.fusion = replace(model.fusion, branches=tuple(family for family in FAMILIES if family in {*trained, *kept}))
    new = tuple(family for family in trained if family not in experienced)
    return Start(model, trained, new, tuple(cue for cue in cues if cue.family in trained), num_steps * has_parameters)


def chosen_cues(settings: TrainingSettings) -> list[Cue]:
    """Return the cues that a run simulates."""
    names = [cue.name for cue in CUES]
    wanted = names if settings.cues is None else settings.cues
    if unknown := [name for name in wanted if name not in names]:
        raise SettingsError(f"cues names {unknown[0]!r}. Choose among {', '.join(names)}.")
    return [cue for cue in CUES if settings.cue_share and cue.name in wanted]


def _new(settings: TrainingSettings, rows: Dataset) -> SPLUADModel:
    descriptions = load_descriptions(settings.descriptions)
    if settings.classes_from_data:
        descriptions = with_classes_from(rows, descriptions)
    for cue in chosen_cues(settings):
        descriptions[cue.family].setdefault(cue.name, list(cue.sentences))
    crop = {"crop_width": settings.crop_width}
    return SPLUADModel.from_backbone(
        settings.backbone, descriptions=descriptions, crop=crop, **values_of(settings, Architecture)
    )
