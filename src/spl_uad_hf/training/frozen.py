"""The pass below `first_prompted_block`, which training never changes and so may keep."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from spl_uad_hf.model.features import Features, shared_names
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.storage import atomic_file

CPU_CHUNK = 2  # More faces at once fall out of the processor's cache, and run slower.


class Shot(NamedTuple):
    """One view of a face: its name in the cache, and either its pixel values or its cached features."""

    key: str
    pixels: Tensor | None = None
    features: Features | None = None


class FeatureCache:
    """One file of frozen features a view, in a folder of this backbone's own.

    Args:
        folder: Where all backbones' features are kept.
        model: Its image tower and the settings that shape the frozen pass name the subfolder.
        precision: The mixed precision that the features are computed in.
        dtype: What they are stored as.
    """

    def __init__(self, folder: Path, model: SPLUADModel, precision: str, dtype: torch.dtype) -> None:
        architecture, weights = model.architecture, hashlib.sha256()
        for parameter in model.encoder.vision_model.base_layer.parameters():
            weights.update(parameter.detach().cpu().numpy().tobytes())
        shape = architecture.num_blocks, architecture.first_prompted_block, architecture.close_up_width
        self.folder = folder / fingerprint(weights.hexdigest(), *shape, precision, dtype)
        self.names = shared_names(architecture)
        self.dtype = dtype

    def get(self, key: str) -> Features | None:
        """Return the features, or None where any that this model reads is absent."""
        try:
            stored = load_file(self._path(key))
            return {name: stored[name] for name in self.names}
        except (FileNotFoundError, KeyError, SafetensorError):
            return None

    def put(self, key: str, features: Features) -> Features:
        """Store features, and return them as `get` will, so that a first visit equals a later one."""
        stored = {name: tensor.to("cpu", self.dtype, copy=True).contiguous() for name, tensor in features.items()}
        with atomic_file(self._path(key)) as partial:
            partial.write_bytes(save(stored))
        return stored

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.safetensors"


class TrainingRuntime:
    """The model in training as a `Runtime`, in float32 and with the frozen blocks cached."""

    def __init__(self, model: SPLUADModel, cache: FeatureCache | None) -> None:
        self.crop, self.quality, self.fusion = model.crop, model.quality, model.fusion
        self._model, self._cache = model.eval(), cache

    @torch.no_grad()
    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        shots = [pixel_shot(pixels, self._cache) for pixels in pixel_values]
        shared = frozen_features(self._model, shots, self._cache)
        return torch.stack([branch(shared).log_odds for branch in self._model.branches().values()], -1).cpu().numpy()


def pixel_shot(pixels: NDArray[np.float32], cache: FeatureCache | None) -> Shot:
    """Return the shot of a face that is known by its pixel values alone."""
    key = hashlib.sha256(pixels.tobytes()).hexdigest()
    cached = cache.get(key) if cache else None
    return Shot(key, features=cached) if cached else Shot(key, pixels=torch.from_numpy(pixels))


@torch.no_grad()
def frozen_features(model: SPLUADModel, shots: Sequence[Shot], cache: FeatureCache | None) -> Features:
    """Return the shots' shared features as one batch, computing those that were not cached."""
    known = {shot.key: shot.features for shot in shots if shot.features}
    missing = list({shot.key: shot.pixels for shot in shots if shot.pixels is not None}.items())
    chunk = CPU_CHUNK if model.device.type == "cpu" else len(shots)
    for start in range(0, len(missing), chunk):
        keys, pixels = zip(*missing[start : start + chunk], strict=True)
        batch = torch.stack([face.to(model.device, non_blocking=True) for face in pixels])
        computed = model.shared_features(batch, with_plain=True)
        for row, key in enumerate(keys):
            features = {name: tensor[row] for name, tensor in computed.items()}
            known[key] = cache.put(key, features) if cache else features
    rows = [known[shot.key] for shot in shots]
    return {name: torch.stack([row[name].to(model.device, torch.float32) for row in rows]) for name in rows[0]}


def fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
