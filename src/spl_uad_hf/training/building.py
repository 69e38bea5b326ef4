"""The model that a run starts from, and which of its branches learn."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import ATTACK, FAMILIES
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.descriptions import load_descriptions
from spl_uad_hf.model.towers import towers_are_aligned
from spl_uad_hf.training.cues.catalogue import CUES, Cue
from spl_uad_hf.training.settings import TrainingSettings


class Start(NamedTuple):
    """A model, the families whose branch will be trained, those of them that never were, and the cues to simulate."""

    model: SPLUADModel
    trained: tuple[str, ...]
    new: tuple[str, ...]
    cues: tuple[Cue, ...]


def build_model(settings: TrainingSettings, labels: Collection[str], num_steps: int) -> Start:
    """Return the model for a training split with these labels, with its idle branches frozen or switched off."""
    model = SPLUADModel.from_pretrained(settings.init_from) if settings.init_from else _new(settings)
    if not num_steps and not settings.init_from and not towers_are_aligned(model.encoder):
        raise SettingsError(
            "With no training step, as in the zero-shot recipe, the towers must be aligned already. "
            "This backbone's never were: use a CLIP."
        )
    if num_steps and not model.branch_parameters(FAMILIES[0]):
        raise SettingsError("These settings leave nothing to train. Leave out max_steps, or choose another recipe.")

    described = model.settings.descriptions
    cues = [cue for cue in CUES if settings.cue_share and cue.name in described[cue.family]]
    has_real = {family for family in FAMILIES if family in labels or ATTACK in labels}
    experienced = set(model.fusion.branches if model.fusion.threshold_source else ())
    # Simulated attacks alone must not retrain a branch that may have learnt from real ones.
    kept = experienced - has_real
    trained = tuple(
        family for family in FAMILIES if family in has_real | {cue.family for cue in cues} and family not in kept
    )
    if kept and model.settings.shared_branch:
        raise SettingsError(f"This model's one branch would forget {kept.pop()} attacks. Add some to the data.")

    model.requires_grad_(False)
    for family in trained:
        for parameter in model.branch_parameters(family):
            parameter.requires_grad_(True)
    model.fusion = replace(model.fusion, branches=tuple(family for family in FAMILIES if family in {*trained, *kept}))
    new = tuple(family for family in trained if family not in experienced)
    return Start(model, trained, new, tuple(cue for cue in cues if cue.family in trained))


def _new(settings: TrainingSettings) -> SPLUADModel:
    descriptions = load_descriptions(settings.descriptions)
    for cue in CUES if settings.cue_share else ():
        descriptions[cue.family].setdefault(cue.name, list(cue.sentences))
    crop = {"crop_width": settings.crop_width}
    return SPLUADModel.from_backbone(
        settings.backbone, descriptions=descriptions, crop=crop, **values_of(settings, Architecture)
    )
