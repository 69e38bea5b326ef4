"""The descriptions' prompted features. They are constants, so an adapter stores them, and judges with no text tower.

The file's metadata holds a `format_version`, the backbone and the weights that the features are of, their digest, and
the text tower's config. With other weights, or with no whole file, the text tower computes them again.
"""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedModel

from spl_uad_hf.hub.folder import ADAPTER_WEIGHTS_FILE, TEXT_FEATURES_FILE
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.adapter import adapter_digest, state_digest
from spl_uad_hf.model.backbones.base import Backbone

FORMAT_VERSION = "1"


class TextFeatures(NamedTuple):
    """Each family's (sentences, width) features, and the config of the tower that gave them."""

    features: dict[str, Tensor]
    config: dict

    def hollow_tower(self) -> PreTrainedModel:
        """Return a tower with the depth and width that shape the adapter, and with no vocabulary."""
        config = AutoConfig.for_model(**self.config | {"vocab_size": 1, "intermediate_size": 1, "pad_token_id": 0})
        with torch.random.fork_rng(devices=[]):
            tower = AutoModel.from_config(config, dtype=torch.float32)
        tower.is_hollow = True
        return tower

    def stand_in(self, encoder: PreTrainedModel) -> None:
        """Make the active adapter's branches look their sentences up."""
        for family, features in self.features.items():
            branch = encoder.text_model.branch(family)
            branch.encode = partial(_look_up, branch.sentences, features)


@torch.no_grad()
def write_text_features(encoder: PreTrainedModel, folder: Path) -> None:
    """Store them for a float32 pair from the Hub. Any other backbone has both towers in one file."""
    backbone, settings = Backbone.of(encoder), encoder.vision_model.active_settings
    if "+" not in ((name := settings.backbone_name) or "") or settings.is_conditional:
        return
    if backbone.text.model.dtype != torch.float32:
        return
    branches = {family: encoder.text_model.branch(family) for family in FAMILIES}
    if not all(branch.token_counts.all() for branch in branches.values()):
        return
    with torch.autocast(backbone.text.model.device.type, enabled=False):
        features = {family: branch.encode(backbone, branch.sentences).cpu() for family, branch in branches.items()}
    config = json.loads(backbone.text.model.config.to_json_string())
    config.pop("_name_or_path", None)
    metadata = _identity(name, adapter_digest(encoder), features) | {"config": json.dumps(config)}
    # As one entry, since safetensors would write several in a random order.
    save_file(features, folder / TEXT_FEATURES_FILE, metadata={"spl_uad": json.dumps(metadata)})


def read_text_features(folder: Path, backbone_name: str | None) -> TextFeatures | None:
    """Return the features of the adapter in `folder`, if it has whole ones for its weights as they are."""
    with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError):
        with safe_open(folder / TEXT_FEATURES_FILE, "pt") as file:
            metadata = json.loads(file.metadata()["spl_uad"])
            features = {family: file.get_tensor(family) for family in FAMILIES}
        config = json.loads(metadata.pop("config"))
        if metadata == _identity(backbone_name, state_digest(load_file(folder / ADAPTER_WEIGHTS_FILE)), features):
            return TextFeatures(features, config)
    return None


def _identity(backbone_name: str | None, weights_digest: str, features: dict[str, Tensor]) -> dict[str, str | None]:
    return {
        "format_version": FORMAT_VERSION,
        "backbone_name": backbone_name,
        "weights_digest": weights_digest,
        "features_digest": state_digest(features),
    }


def _look_up(known: list[str], features: Tensor, backbone: Backbone, sentences: list[str]) -> Tensor:
    return features[[known.index(sentence) for sentence in sentences]].to(backbone.image.model.device)
