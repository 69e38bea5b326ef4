"""The model folder: its files, its format version, and where a model's name leads."""

import json
import os
from pathlib import Path
from typing import Any

from spl_uad_hf.errors import ModelError

FORMAT_VERSION = 1
MODEL_TYPE = "spl-uad"
STARTER = "starter"
STARTER_FOLDER = Path(__file__).parent.parent / "starter"
STARTER_LICENSE = "spl-uad-starter-non-commercial"

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
PROCESSOR_FILE = "preprocessor_config.json"
RECORD_FILE = "training.json"
CARD_FILE = "README.md"
# At a repository's root, an adapter would make transformers load the bare backbone in our model's place.
ADAPTER_FOLDER = "adapter"
ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"


def resolve_model(
    model: str | os.PathLike[str], revision: str | None = None, token: str | bool | None = None, **hub_options: Any
) -> Path:
    """Return the local folder of "starter", of a path or of a Hub id."""
    if model == STARTER:
        return STARTER_FOLDER
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(os.fspath(model), revision=revision, token=token, **hub_options))
    except (OSError, ValueError) as error:
        raise ModelError(f"{model} is neither a folder nor a model that the Hub gives: {error}") from error


def pinned_revision(repo_id: str, revision: str | None, **hub_options: Any) -> str:
    """Return the commit that a revision of a Hub model stands for."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repo_id, CONFIG_FILE, revision=revision, **hub_options)).parent.name


def read_config(folder: Path, name: str = CONFIG_FILE) -> dict[str, Any]:
    """Read a config of ours, and refuse another kind of model or a newer format."""
    path = folder / name
    if not path.exists():
        raise ModelError(
            f"{folder} holds no finished model: it has no {CONFIG_FILE}. "
            "Give the --output_dir of a finished run, or finish it with --resume_from_checkpoint latest."
        )
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is damaged ({error}). Get the model again.") from error
    if not isinstance(config, dict) or "format_version" not in config:
        raise ModelError(f"{folder} is not an SPL-UAD model. To train on it as a backbone, give it as --backbone.")
    check_format_version(config["format_version"])
    return config


def check_format_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise ModelError(f"This model has format version {version!r}, not {FORMAT_VERSION}. Upgrade spl-uad-hf.")
