"""The pass through the frozen blocks, which training never changes and so may keep."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from spl_uad_hf.errors import TrainingError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.branch import CPU_CHUNK, Faces, Trunk
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.model.readout import Features
from spl_uad_hf.storage import atomic_file, output_path, private_folder

AUTOCAST_CHUNK = 16  # Autocast converts every frozen weight again at each call, which costs as much as two faces.
_AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Face(NamedTuple):
    """One view of a face, and its name in the cache.

    Attributes:
        pixels: What `crop_face` or `to_pixel_values` gives for it, or None where the cache holds all that is needed.
            A loader's worker sends the first: each tensor would take a file descriptor and shared memory.
    """

    key: str
    pixels: NDArray[Any] | None = None


class FeatureCache:
    """One file of frozen features for each view and trunk, in a folder of this backbone's own.

    Args:
        folder: Where all backbones' features are kept.
        model: Its image tower names the subfolder.
        precision: The mixed precision that the features are computed in.
        dtype: What they are stored as.
    """

    def __init__(self, folder: Path, model: SPLUADModel, precision: str, dtype: torch.dtype) -> None:
        weights, folder = hashlib.sha256(), output_path(folder)
        for parameter in model.encoder.vision_model.base_layer.parameters():
            weights.update(parameter.detach().cpu().numpy().tobytes())
        self.folder, self.dtype = private_folder(folder / fingerprint(weights.hexdigest(), precision, dtype)), dtype
        for other in folder.glob("[0-9a-f]" * 32 + "/"):  # Those of format 2 were open to all.
            private_folder(other)
        self.with_plain = bool(model.settings.image_consistency_weight)
        self._trunks = {family: model.trunk(family).name(self.with_plain) for family in FAMILIES}

    def has(self, key: str, families: Sequence[str]) -> bool:
        """Tell whether a view's features are there, and whole, for these families' branches."""
        try:
            return all(safe_open(self._path(key, self._trunks[family]), "pt").keys() for family in families)
        except (FileNotFoundError, SafetensorError):
            return False

    def get(self, key: str, trunk: str) -> Features | None:
        try:
            return load(self._path(key, trunk).read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None

    def put(self, key: str, trunk: str, features: Features) -> Features:
        """Store features, and return them as `get` will, so that a first visit equals a later one."""
        stored = {name: tensor.to("cpu", self.dtype, copy=True).contiguous() for name, tensor in features.items()}
        with atomic_file(self._path(key, trunk)) as partial:
            partial.write_bytes(save(stored))
        return stored

    def _path(self, key: str, trunk: str) -> Path:
        return self.folder / key[:2] / f"{fingerprint(key, trunk)}.safetensors"


class CachedFaces(Faces):
    """Views as the model's `forward` takes them. Each passes through a trunk once, or not at all if it is cached."""

    def __init__(self, views: Sequence[Face], device: torch.device, cache: FeatureCache | None) -> None:
        self.views, self.device, self.cache = views, device, cache
        self._known: dict[tuple[str, str], Features] = {}

    def __len__(self) -> int:
        return len(self.views)

    def others(self, views: Sequence[Face]) -> "CachedFaces":
        """Return other views, which need not repeat a pass that these have made."""
        faces = CachedFaces(views, self.device, self.cache)
        faces._known = self._known
        return faces

    @torch.no_grad()
    def through(self, trunk: Trunk, with_plain: bool = False, rows: Tensor | None = None) -> Features:
        cache, known = self.cache, self._known
        with_plain = cache.with_plain if cache else with_plain
        name, views = (
            trunk.name(with_plain),
            self.views if rows is None else [self.views[row] for row in rows.tolist()],
        )
        missing = {}
        for key, pixels in views:
            if (key, name) in known:
                continue
            if stored := cache and cache.get(key, name):
                known[key, name] = stored
            elif pixels is None:
                raise TrainingError("A file left the feature cache during the run. Resume the run to make it again.")
            else:
                missing[key] = pixels
        cpu_chunk = AUTOCAST_CHUNK if torch.is_autocast_enabled("cpu") else CPU_CHUNK
        keys, chunk = list(missing), cpu_chunk if self.device.type == "cpu" else len(views)
        for start in range(0, len(keys), chunk):
            own = keys[start : start + chunk]
            computed = trunk(self._normalised([missing[key] for key in own], trunk), with_plain)
            for row, key in enumerate(own):
                features = {part: tensor[row] for part, tensor in computed.items()}
                known[key, name] = cache.put(key, name, features) if cache else features
        found = [known[view.key, name] for view in views]
        # Converted first: under autocast to bfloat16, `stack` refuses float16.
        return {part: torch.stack([each[part].to(self.device, torch.float32) for each in found]) for part in found[0]}

    def _normalised(self, arrays: Sequence[NDArray[Any]], trunk: Trunk) -> Tensor:
        pixels = torch.from_numpy(np.stack(arrays)).to(self.device)
        if pixels.is_floating_point():
            return pixels
        # `to_pixel_values` on the device: on the host, it would keep a GPU waiting.
        mean, std = torch.tensor([trunk.crop.image_mean, trunk.crop.image_std], device=self.device).float()
        return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()


class TrainingRuntime:
    """The model in training as a `Runtime`, with the frozen blocks cached. `precision` is a mixed precision's name."""

    def __init__(self, model: SPLUADModel, cache: FeatureCache | None, precision: str = "no") -> None:
        self.crop, self.quality, self.fusion = model.crop, model.quality, model.fusion
        self._model, self._cache, self._dtype = model.eval(), cache, _AUTOCAST_TYPES.get(precision)

    @torch.no_grad()
    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        faces = CachedFaces(list(map(pixel_face, pixel_values)), self._model.device, self._cache)
        with torch.autocast(self._model.device.type, self._dtype, enabled=bool(self._dtype)):
            return self._model(faces, return_dict=True).branch_logits.cpu().numpy()


def pixel_face(pixels: NDArray[np.float32]) -> Face:
    """Return a face that is known by its pixel values alone."""
    return Face(hashlib.sha256(pixels.tobytes()).hexdigest(), pixels)


def fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
