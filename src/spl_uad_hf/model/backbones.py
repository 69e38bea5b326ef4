"""Open a backbone by name: a CLIP, or an image tower and a text tower joined by "+"."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, VisionTextDualEncoderModel
from transformers.utils import cached_file

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.folder import PROCESSOR_FILE, WEIGHTS_FILE, is_path, pinned_revision
from spl_uad_hf.model.adapter.tuner import refuse_mismatch

DEFAULT_BACKBONE = "openai/clip-vit-base-patch16"
DUAL_ENCODERS = ("clip", "vision-text-dual-encoder")
_SMALLEST_VOCABULARY = 100


def pin_backbone(name: str, **hub_options: Any) -> str | None:
    """Return the name with each Hub id at its commit, or None where a part is a local folder."""
    parts = _parts(name)
    if any(Path(source).is_dir() for source, _ in parts):
        return None
    return "+".join(f"{source}@{pinned_revision(source, revision, **hub_options)}" for source, revision in parts)


def load_backbone(name: str, attn_implementation: str | None = None, **hub_options: Any) -> PreTrainedModel:
    """Return a float32 dual encoder. Each part of `name` is a folder, a Hub id, or `id@revision`."""
    models = [_load_model(source, revision, attn_implementation, hub_options) for source, revision in _parts(name)]
    if len(models) == 2:
        # The pair's own projections are random and never used. Seeded, they are at least the same in every save.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return VisionTextDualEncoderModel(vision_model=models[0], text_model=models[1]).eval()
    if len(models) != 1 or models[0].config.model_type not in DUAL_ENCODERS:
        raise ModelError(
            f"The backbone {name} is a {models[0].config.model_type!r}, not a dual encoder. "
            "Give a CLIP, or a pair as IMAGE_TOWER+TEXT_TOWER. To go on from a trained detector, use --init_from."
        )
    return models[0]


def load_tokenizer(name: str, **hub_options: Any) -> PreTrainedTokenizerBase:
    source, revision = _parts(name)[-1]
    try:
        place = _cached_or_remote(source, revision, "tokenizer.json", hub_options)
        tokenizer = AutoTokenizer.from_pretrained(place, revision=revision, **hub_options)
    except (OSError, ValueError) as error:
        raise ModelError(f"The tokenizer of the backbone {source} cannot be opened: {error}") from error
    # Without its files, a tokenizer loads all the same and maps every word to one id.
    if len(tokenizer) < _SMALLEST_VOCABULARY and len(set(tokenizer("a real face or mask")["input_ids"])) <= 3:
        raise ModelError(f"The backbone {source} has no tokenizer files. Save its tokenizer into the same folder.")
    return tokenizer


def declared_statistics(name: str) -> dict[str, list[float]]:
    """Return the `image_mean` and `image_std` that a backbone's image processor declares, if it has one."""
    source, revision = _parts(name)[0]
    for file in (PROCESSOR_FILE, "processor_config.json"):
        try:
            path = cached_file(source, file, revision=revision, _raise_exceptions_for_missing_entries=False)
            if path is None:
                continue
            stored = json.loads(Path(path).read_bytes())
            stored = stored.get("image_processor", stored)
            stored = stored if stored.get("do_normalize", True) else {"image_mean": 0, "image_std": 1}
            found = {
                key: np.full(3, stored[key], float)
                for key in ("image_mean", "image_std")
                if stored.get(key) is not None
            }
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ModelError(
                f"The backbone {source} has a {file} that cannot be read ({error}). Check the file and the network."
            ) from error
        return {key: values.tolist() for key, values in found.items()}
    return {}


def _parts(name: str) -> list[tuple[str, str | None]]:
    parts: list[tuple[str, str | None]] = []
    for part in [name] if Path(name).is_dir() else name.split("+"):
        source, _, revision = (part, "", "") if Path(part).is_dir() else part.partition("@")
        if not (revision or Path(source).is_dir()) and is_path(source):
            raise ModelError(f"The backbone's folder {source} does not exist.")
        parts.append((source, revision or None))
    return parts


def _cached_or_remote(source: str, revision: str | None, file: str, hub_options: dict[str, Any]) -> str:
    """A commit never changes. transformers would still ask the Hub about it, and wait a minute with no network."""
    if revision is None or not re.fullmatch("[0-9a-f]{40}", revision) or hub_options.get("force_download"):
        return source
    cached = try_to_load_from_cache(source, file, hub_options.get("cache_dir"), revision)
    return str(Path(cached).parent) if isinstance(cached, str) else source


def _load_model(
    source: str, revision: str | None, attention: str | None, hub_options: dict[str, Any]
) -> PreTrainedModel:
    try:
        model, report = AutoModel.from_pretrained(
            _cached_or_remote(source, revision, WEIGHTS_FILE, hub_options),
            revision=revision or "main",
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            use_kernels=False,  # On a GPU, transformers would fetch a binary from the Hub and run it.
            **hub_options,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise ModelError(
            f"The backbone {source} cannot be opened. Check the name and the network, or give a local folder. "
            f"The cause: {str(error).splitlines()[0]}"
        ) from error
    # BERT's pooler is not used, and some sentence encoders leave it out.
    missing = {key for key in report["missing_keys"] if "pooler." not in key}
    refuse_mismatch(f"The backbone {source}", missing, unexpected=set())
    return model
