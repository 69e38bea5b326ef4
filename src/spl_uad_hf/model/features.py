"""A pass up the image tower that keeps what the readout will need."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.attention import run_block
from spl_uad_hf.model.towers import Block
from spl_uad_hf.model.windows import face_windows, pool_windows

# Tensors by name, each with one row a face. A name says at which place its tensor was taken.
Features = dict[str, Tensor]
HIDDEN = "hidden"  # The tokens that the next block takes.
PLAIN = "plain"  # The backbone's own pooled feature, which the consistency loss pulls toward.


def climb(features: Features, blocks: Sequence[Block], start: int, depth: int, architecture: Architecture) -> Features:
    """Run `blocks`, of which the first comes after `start` others in a tower of `depth`."""
    features = dict(features)
    for place, block in enumerate(blocks, start + 1):
        is_read = place in architecture.readout_blocks or place == architecture.patch_block
        features[HIDDEN] = run_block(block, features[HIDDEN], class_token_only=place == depth and not is_read)
        if is_read:
            features |= read_out(features[HIDDEN], place, architecture)
    return features


def pooled_names(architecture: Architecture, up_to: float = float("inf")) -> list[str]:
    """Return the names of the pooled features, in the order in which the readout takes them."""
    kinds = ("readout", "windows") if architecture.face_windows else ("readout",)
    return [f"{kind}.{place}" for place in architecture.readout_blocks if place <= up_to for kind in kinds]


def patches_name(architecture: Architecture) -> str:
    return f"patches.{architecture.patch_block}"


def shared_names(architecture: Architecture) -> list[str]:
    """Return the names of the features that the pass below `first_prompted_block` gives for training."""
    top = architecture.first_prompted_block
    names = [HIDDEN, *pooled_names(architecture, top)]
    names += [patches_name(architecture)] * (architecture.patch_block is not None and architecture.patch_block <= top)
    names += [PLAIN] * bool(architecture.image_consistency_weight)
    return [prefix + name for prefix in dict.fromkeys(map(architecture.prefix_of, FAMILIES)) for name in names]


def take_rows(features: Features, rows: Tensor) -> Features:
    return {name: tensor[rows] for name, tensor in features.items()}


def plain_only(features: Features) -> Features:
    return {name: tensor for name, tensor in features.items() if name.endswith(PLAIN)}


def read_out(hidden: Tensor, place: int, architecture: Architecture) -> Features:
    tokens = functional.layer_norm(hidden, hidden.shape[-1:])
    patches = tokens[:, 1:]
    features = {patches_name(architecture): patches} if place == architecture.patch_block else {}
    if place in architecture.readout_blocks:
        features[f"readout.{place}"] = torch.cat([tokens[:, 0], patches.mean(1)], dim=-1)
        if architecture.face_windows:
            features[f"windows.{place}"] = pool_windows(patches, face_windows(architecture))
    return features
