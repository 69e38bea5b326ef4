"""Open a backbone by name: a dual encoder, or an image tower and a text tower joined by "+".

Each of these is a folder, a Hub id, or `id@revision`. Every module of this package adds the kinds that it defines.
"""

import json
import logging
import pkgutil
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import disable_progress_bars, httpx
from safetensors import SafetensorError
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase, VisionTextDualEncoderModel
from transformers.utils import cached_file
from transformers.utils.logging import set_tqdm_hook

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.folder import CONFIG_FILE, MODEL_TYPE, PROCESSOR_FILE, WEIGHTS_FILE, is_path
from spl_uad_hf.model.backbones.base import Backbone, ImageTower, Pair, TextTower

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

DEFAULT_BACKBONE = "openai/clip-vit-base-patch16"
SMALL_TEXT_TOWER = "sentence-transformers/all-MiniLM-L6-v2"
_SMALLEST_VOCABULARY = 100
# The file that shows a cached copy to be whole, and what to download for it. The first that a repository has serves.
_WEIGHTS = {WEIGHTS_FILE: ["model*.safetensors*"], "pytorch_model.bin": ["pytorch_model*.bin*"]}
_TOKENIZER = {"tokenizer.json": ["tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt"]}


class _Source(NamedTuple):
    """One model of a backbone's name, the local folder that holds its config, and that config."""

    name: str
    folder: Path
    config: dict[str, Any]

    @property
    def commit(self) -> str | None:
        return None if Path(self.name).expanduser() == self.folder else self.folder.name

    def fetch(self, alternatives: dict[str, list[str]], hub_options: dict[str, Any]) -> Path:
        """Return the folder with these files. Given a Hub id, transformers would ask the Hub even about a cached
        commit, and start to convert an old checkpoint there."""
        is_cached = any((self.folder / file).exists() for file in alternatives)
        if self.commit and (not is_cached or hub_options.get("force_download")):
            for patterns in alternatives.values():
                with nullcontext() if sys.stderr and sys.stderr.isatty() else disable_progress_bars():
                    snapshot_download(self.name, revision=self.commit, allow_patterns=patterns, **hub_options)
                if any(self.folder.glob(patterns[0])):
                    break
        return self.folder


def check_backbone(name: str, **hub_options: Any) -> None:
    """Refuse a backbone that cannot serve. It reads no weights."""
    _sources(name, hub_options)


def pin_backbone(name: str) -> str | None:
    """Return the name with each Hub id at its commit, or None where a part is a local folder."""
    sources = _sources(name, {})
    return "+".join(f"{each.name}@{each.commit}" for each in sources) if all(each.commit for each in sources) else None


def load_backbone(
    name: str, attn_implementation: str | None = None, text_tower: PreTrainedModel | None = None, **hub_options: Any
) -> PreTrainedModel:
    """Return a float32 dual encoder. `text_tower` takes the place of a pair's own, which is then not looked up."""
    sources = _sources(name, hub_options) if text_tower is None else [_source(name.partition("+")[0], hub_options)]
    models = [_load_model(source, attn_implementation, hub_options) for source in sources]
    models += [] if text_tower is None else [text_tower]
    if len(models) == 1:
        return models[0]
    # The pair's own projections are random and never used. Seeded, they are at least the same in every save.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return VisionTextDualEncoderModel(vision_model=models[0], text_model=models[1]).eval()


def load_tokenizer(name: str, **hub_options: Any) -> PreTrainedTokenizerBase:
    source = _sources(name, hub_options)[-1]
    kind = source.config["model_type"]
    if kind in Backbone.known:
        kind = source.config.get("text_config", {}).get("model_type") or f"{kind}_text_model"
    with _opening(f"The tokenizer of the backbone {source.name}"):
        tokenizer = TextTower.class_for(kind).open_tokenizer(source.fetch(_TOKENIZER, hub_options))
    # Without its files, a tokenizer loads all the same and maps every word to one id.
    if len(tokenizer) < _SMALLEST_VOCABULARY and len(set(tokenizer("a real face or mask")["input_ids"])) <= 3:
        raise ModelError(
            f"The backbone {source.name} has no tokenizer files. Save its tokenizer into the same folder."
        )
    return tokenizer


def declared_statistics(name: str) -> dict[str, list[float]]:
    """Return the `image_mean` and `image_std` that a backbone's image processor declares, if it has one."""
    source = _sources(name, {})[0]
    place = source.name if source.commit else source.folder
    for file in (PROCESSOR_FILE, "processor_config.json"):
        with _opening(f"The {file} of the backbone {source.name}"):
            if path := cached_file(place, file, revision=source.commit, _raise_exceptions_for_missing_entries=False):
                stored = _read_json(Path(path))
                stored = stored.get("image_processor", stored)
                stored = stored if stored.get("do_normalize", True) else {"image_mean": 0, "image_std": 1}
                keys = [key for key in ("image_mean", "image_std") if stored.get(key) is not None]
                return {key: np.full(3, stored[key], float).tolist() for key in keys}
    return {}


def refuse_mismatch(what: str, missing: set[str], unexpected: set[str]) -> None:
    """Stop where stored tensors are not exactly the model's: a half-loaded model gives verdicts all the same."""
    for names, fault in ((missing, "lacks"), (unexpected, "has no place for")):
        if names:
            shown = ", ".join(sorted(names)[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            raise ModelError(f"{what} {fault} {shown}. It is damaged or does not match its config: get it again.")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Draw its bars on a terminal alone, and drop its warnings about token ids in SigLIP's config, which none uses."""

    def is_useful(record: logging.LogRecord) -> bool:
        return "os_token_id must be" not in record.getMessage()

    logger = logging.getLogger("transformers.configuration_utils")
    logger.addFilter(is_useful)
    earlier = set_tqdm_hook(lambda bar, args, options: bar(*args, **{"disable": None} | options))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)
        logger.removeFilter(is_useful)


def _sources(name: str, hub_options: dict[str, Any]) -> list[_Source]:
    parts = [name] if Path(name).expanduser().is_dir() else name.split("+")
    sources = [_source(part, hub_options) for part in parts]
    try:
        _check([source.config for source in sources], name)
    except ModelError as error:
        raise ModelError(f"The backbone {name} cannot be used. {error}") from None
    return sources


def _source(part: str, hub_options: dict[str, Any]) -> _Source:
    is_folder = bool(part) and Path(part).expanduser().is_dir()
    name, _, revision = (part, "", "") if is_folder else part.partition("@")
    if not (is_folder or revision) and is_path(name):
        raise ModelError(f"The backbone's folder {name} does not exist.")
    with _opening(f"The backbone {name}"):
        if is_folder:
            path = Path(name).expanduser() / CONFIG_FILE
        elif cached := _cached_config(name, revision, hub_options):
            path = cached
        else:
            path = Path(hf_hub_download(name, CONFIG_FILE, revision=revision or None, **hub_options))
        return _Source(name, path.parent, _read_json(path))


def _cached_config(name: str, revision: str, hub_options: dict[str, Any]) -> Path | None:
    """A commit never changes. Even for a cached one, `hf_hub_download` may ask the Hub about other things."""
    if not re.fullmatch("[0-9a-f]{40}", revision) or hub_options.get("force_download"):
        return None
    cached = try_to_load_from_cache(name, CONFIG_FILE, hub_options.get("cache_dir"), revision)
    return Path(cached) if isinstance(cached, str) else None


def _check(configs: Sequence[dict[str, Any]], name: str) -> None:
    kinds = [config.get("model_type") for config in configs]
    advice = f"Give a dual encoder ({', '.join(sorted(Backbone.known))}), or a pair as IMAGE_TOWER+TEXT_TOWER."
    if MODEL_TYPE in kinds:
        raise ModelError("It is a trained detector. To go on from one, use --init_from.")
    if len(kinds) > 1 and (whole := [kind for kind in kinds if kind in Backbone.known]):
        raise ModelError(f"A {whole[0]!r} has both towers already. Give it alone, with no +.")
    if len(kinds) == 2:
        Pair.check({"vision_config": configs[0], "text_config": configs[1]})
    elif len(kinds) > 2:
        raise ModelError(f"It has {len(kinds)} parts. {advice}")
    elif kinds[0] in Backbone.known:
        Backbone.class_for(kinds[0]).check(configs[0])
    elif kinds[0] in ImageTower.known:
        raise ModelError(f"It is an image tower alone. Add a text tower: {name}+{SMALL_TEXT_TOWER}")
    else:
        raise ModelError(f"It is a {kinds[0]!r}. {advice}")


def _load_model(source: _Source, attention: str | None, hub_options: dict[str, Any]) -> PreTrainedModel:
    with _opening(f"The backbone {source.name}"):
        model, report = AutoModel.from_pretrained(
            source.fetch(_WEIGHTS, hub_options),
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            use_kernels=False,  # On a GPU, transformers would fetch a binary from the Hub and run it.
        )
    # BERT's pooler is not used, and some sentence encoders leave it out.
    missing = {key for key in report["missing_keys"] if "pooler." not in key}
    refuse_mismatch(f"The backbone {source.name}", missing, unexpected=set())
    if source.commit:  # peft saves this name, which is now a path into the cache.
        model.name_or_path = model.config.name_or_path = source.name
    return model


def _read_json(path: Path) -> dict[str, Any]:
    return {**json.loads(path.read_bytes())}


@contextmanager
def _opening(what: str) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except (OSError, ValueError, TypeError, SafetensorError, httpx.HTTPError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{what} cannot be opened. Check the name and the network, or give a local folder. The cause: {cause}"
        ) from error
