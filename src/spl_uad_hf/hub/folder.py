"""The model folder: its files, its format version, its two records, and where a model's name leads.

`training.json` tells how a model was trained and calibrated. It holds no path, no picture's hash and no subject.
Its keys: `format_version`; `weights_digest`, of the adapter that the rest describes; `recipe`, `settings`, `versions`
and `num_processes`; `steps` and `best_step`; `data`, the counts by split; `trained_types`, those of earlier training
included; `history`, of validation; `calibration`; and `results`, each a `dataset`, a `split` and their `metrics`.
`notes` and `result_notes` map headings of the card to Markdown. Derived models inherit `notes` alone.

`_seen_pictures.json` holds hashes of the pictures that a model was trained or calibrated on, and is never uploaded.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spl_uad_hf.errors import ModelError
from spl_uad_hf.storage import atomic_file

Record = dict[str, Any]

# Format 2 lacks `quality` and the fusion's `weights_digest`. Format 1 also lacks the close-up.
FORMAT_VERSION = 3
MODEL_TYPE = "spl-uad"
STARTER = "starter"
STARTER_FOLDER = Path(__file__).parent.parent / "starter"
STARTER_LICENSE = "spl-uad-starter-non-commercial"

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
PROCESSOR_FILE = "preprocessor_config.json"
RECORD_FILE = "training.json"
CARD_FILE = "README.md"
CODE_FILE = "modeling_spl_uad.py"
FINDER_FILE = "face_detection_yunet_2023mar.onnx"
# At a repository's root, an adapter would make transformers load the bare backbone in our model's place.
ADAPTER_FOLDER = "adapter"
ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
TEXT_FEATURES_FILE = "text_features.safetensors"
LICENSE_FILES = [name + suffix for name in ("LICENSE", "LICENCE") for suffix in ("", ".md", ".txt", ".pdf")]

SEEN_FILE = "_seen_pictures.json"  # transformers' `Trainer` uploads no file whose name starts so.
_SEEN_FILES = (SEEN_FILE, "seen_pictures.json")  # Models of formats 1 and 2 have the second.
_SEEN_VERSION = 1
TRAINING = "training"
CALIBRATION = "calibration"
ROLES = (TRAINING, CALIBRATION)

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_DOWNLOADED = ["*.json", "*.safetensors", "*.onnx", CARD_FILE, *LICENSE_FILES]

TASK = "image-classification"
_MODULE = CODE_FILE.removesuffix(".py")
# What leads transformers to our classes in a process that has not imported them, by file.
AUTO_MAPS: dict[str, dict[str, Any]] = {
    CONFIG_FILE: {
        "auto_map": {
            "AutoConfig": f"{_MODULE}.SPLUADConfig",
            "AutoModel": f"{_MODULE}.SPLUADModel",
            "AutoModelForImageClassification": f"{_MODULE}.SPLUADModel",
        },
        # Under the name of `TASK`, this would demand `trust_remote_code` of those who have imported us too.
        "custom_pipelines": {
            "face-attack-detection": {"impl": f"{_MODULE}.FacePipeline", "pt": ["AutoModelForImageClassification"]}
        },
    },
    PROCESSOR_FILE: {"auto_map": {"AutoImageProcessor": f"{_MODULE}.SPLUADImageProcessor"}},
}
# Without the `try`, transformers would advise installing whatever PyPI has under our name.
CODE = """\
# This model's code is the installed package spl-uad-hf.
try:
    from spl_uad_hf.model.auto import SPLUADConfig, SPLUADImageProcessor, SPLUADModel
    from spl_uad_hf.model.pipeline import FacePipeline
except ModuleNotFoundError as error:
    raise ImportError("This model needs spl-uad-hf. Install it from its source, as the model's card says.") from error
"""


def resolve_model(
    model: str | os.PathLike[str], revision: str | None = None, token: str | bool | None = None, **hub_options: Any
) -> Path:
    """Return the local folder of "starter", of a path or of a Hub id. `hub_options` go to `snapshot_download`."""
    if model == STARTER:  # A `Path` never equals it, and is always a folder.
        return STARTER_FOLDER
    if not os.fspath(model):
        raise ModelError(f"The model's name is empty. Give a folder, a Hub id such as org/name, or {STARTER}.")
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise ModelError(f"{model} is a file. Give the model's folder, which holds its {CONFIG_FILE}.")
    if not (isinstance(model, str) and HUB_ID.fullmatch(model)):
        raise ModelError(f"The folder {model} does not exist. Check the path, or give a Hub id such as org/name.")
    # A slip in runs/model must not fetch a stranger's model of that name.
    if is_path(model) and revision is None:
        raise ModelError(
            f"The folder {model} does not exist. Check the path. If you mean a Hub id, give a revision, such as main."
        )
    return _download(model, revision, token, hub_options)


def is_path(name: str) -> bool:
    """Tell whether a name that is no folder was meant as one, and so must not be looked for on the Hub."""
    return not HUB_ID.fullmatch(name) or Path(name).parent.is_dir()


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
    if version not in range(1, FORMAT_VERSION + 1):
        raise ModelError(f"This model has format version {version!r}, not 1 to {FORMAT_VERSION}. Upgrade spl-uad-hf.")


def read_record(folder: Path) -> Record | None:
    return read_config(folder, RECORD_FILE) if (folder / RECORD_FILE).exists() else None


def write_record(folder: Path, record: Record) -> None:
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def inherited(record: Record | None) -> Record:
    """Return what stays true of a model whose weights change."""
    return {name: value for name, value in (record or {}).items() if name in ("trained_types", "notes")}


def record_for_weights(record: Record | None, weights_digest: str) -> Record:
    """Return the record of these weights. Where they were changed outside `train`, the old figures no longer hold."""
    record = dict(record or {})
    if record.get("weights_digest", weights_digest) != weights_digest:
        record = {"changed_since_calibration": True, **inherited(record)}
    return {"format_version": FORMAT_VERSION, **record, "weights_digest": weights_digest}


def write_seen(folder: Path, digests_by_role: Mapping[str, Iterable[str]]) -> None:
    """Record the digests of each of `ROLES`. A role that is left out is unknown, which differs from empty."""
    digests = {role: sorted(set(filter(None, values))) for role, values in digests_by_role.items()}
    mark_private(folder, SEEN_FILE)
    with atomic_file(folder / SEEN_FILE) as partial:
        partial.write_text(json.dumps({"format_version": _SEEN_VERSION, "digests": digests}), encoding="utf-8")


def read_seen(folder: Path) -> dict[str, set[str]] | None:
    """Return the digests by role, or None for a model with no record, such as the starter or one from the Hub."""
    path = next((folder / name for name in _SEEN_FILES if (folder / name).exists()), None)
    if path is None:
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] != _SEEN_VERSION:
            raise ModelError(f"{path} has format version {stored['format_version']!r}. Upgrade spl-uad-hf to read it.")
        return {role: set(digests) for role, digests in stored["digests"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} is damaged. Restore it, or delete it to go without the overlap check.") from error


def extend_seen(earlier: Path, digests_by_role: Mapping[str, Iterable[str]]) -> dict[str, set[str]]:
    """Return the record of the model in `earlier` with these digests added, for a model that is derived from it."""
    seen = read_seen(earlier) or {}
    for role, digests in digests_by_role.items():
        seen.setdefault(role, set()).update(digests)
    return seen


def write_auto_map(folder: Path) -> None:
    """Let the checkpoint in `folder` open with `trust_remote_code=True`, with nothing of ours imported."""
    for name, entries in AUTO_MAPS.items():
        (folder / name).write_bytes(amended_json(folder / name, entries))
    (folder / CODE_FILE).write_bytes(CODE.encode())


def amended_json(path: Path, entries: Mapping[str, Any]) -> bytes:
    return (json.dumps({**json.loads(path.read_bytes()), **entries}, indent=2) + "\n").encode()


def mark_private(folder: Path, *patterns: str) -> None:
    """Add to the folder's `.gitignore`, which git obeys, and the Hub too when the folder is uploaded whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".gitignore").open("a+", encoding="utf-8", errors="replace") as file:
        file.seek(0)
        present = file.read()
        if missing := [pattern for pattern in patterns if pattern not in present.splitlines()]:
            file.write(("\n" if present else "") + "".join(f"{pattern}\n" for pattern in missing))


def _download(repo_id: str, revision: str | None, token: str | bool | None, hub_options: dict[str, Any]) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import get_token_to_send, httpx

    try:
        return Path(
            snapshot_download(repo_id, revision=revision, token=token, allow_patterns=_DOWNLOADED, **hub_options)
        )
    except errors.RevisionNotFoundError as error:
        raise ModelError(f"{repo_id} has no revision {revision!r}. Give a branch, a tag or a commit.") from error
    except errors.RepositoryNotFoundError as error:
        access = (
            "check that your token is valid and may read it"
            if get_token_to_send(token)
            else "it needs a token, and none was given: run `hf auth login`, or set HF_TOKEN"
        )
        raise ModelError(
            f"There is no folder {repo_id}, and the Hub gives no model of that name. Check the name. "
            f"If the model is private or gated, {access}."
        ) from error
    except errors.LocalEntryNotFoundError as error:
        raise ModelError(
            f"There is no folder {repo_id}, the cache holds no whole copy of such a model, and the Hub is out of "
            "reach or switched off. Check the name, the network and HF_HUB_OFFLINE."
        ) from error
    except (OSError, ValueError, httpx.HTTPError) as error:
        raise ModelError(f"{repo_id} cannot be downloaded: {error}") from error
