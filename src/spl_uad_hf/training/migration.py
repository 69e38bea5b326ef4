"""Let a run that began with checkpoints of format 1 go on under the command that began it."""

from dataclasses import replace
from pathlib import Path

from spl_uad_hf.hub.folder import read_config
from spl_uad_hf.training.checkpoints import STATE_FILE
from spl_uad_hf.training.settings import TrainingSettings

# What the `default` and `small` recipes set differently in those runs.
_CHANGED = (
    "close_up_width", "num_blocks", "first_prompted_block", "readout_blocks", "patch_block", "loss",
    "classes_from_data", "crop_width_range", "box_jitter", "degradation", "widening", "cue_share", "cue_candidates",
    "paired_share", "rare_type_repeats", "readout_decay",
)  # fmt: skip


def migrate_settings(settings: TrainingSettings, checkpoint: Path | None) -> TrainingSettings:
    """Return the settings with such a run's own values in place of those that the recipe has now."""
    if checkpoint is None or "close_up_width" in (stored := read_config(checkpoint, STATE_FILE)["identity"]):
        return settings
    recipe, bare = TrainingSettings.from_recipe(), TrainingSettings()
    inherited = [name for name in _CHANGED if getattr(settings, name) == getattr(recipe, name)]
    return replace(settings, **{name: stored.get(name, getattr(bare, name)) for name in inherited})
