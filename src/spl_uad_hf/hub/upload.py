"""Publish a model folder on the Hub, in one commit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.hub import folder as layout
from spl_uad_hf.hub.card import current_card, license_files, published_card

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo, HfApi

logger = logging.getLogger(__name__)

_SHARD_INDEX = f"{layout.WEIGHTS_FILE}.index.json"
_ADAPTER_CONFIG = f"{layout.ADAPTER_FOLDER}/{layout.ADAPTER_CONFIG_FILE}"
_ADAPTER_CARD = f"{layout.ADAPTER_FOLDER}/{layout.CARD_FILE}"
_CARDS = (layout.CARD_FILE, _ADAPTER_CARD)
_REQUIRED = (layout.CONFIG_FILE, layout.PROCESSOR_FILE, layout.CARD_FILE)
_WEIGHTS = (layout.WEIGHTS_FILE, _SHARD_INDEX, layout.ONNX_FILE)
# Nothing else leaves the machine: a run's folder also holds checkpoints, logs and the hashes of its pictures.
_PUBLISHED = (
    *_REQUIRED,
    *_WEIGHTS,
    "model-?????-of-?????.safetensors",
    layout.RECORD_FILE,
    layout.FINDER_FILE,
    _ADAPTER_CONFIG,
    _ADAPTER_CARD,
    f"{layout.ADAPTER_FOLDER}/{layout.ADAPTER_WEIGHTS_FILE}",
    f"{layout.ADAPTER_FOLDER}/{layout.TEXT_FEATURES_FILE}",
    f"{layout.ADAPTER_FOLDER}/{layout.RECORD_FILE}",
)
# What an earlier model may have left in the repository, where it would be loaded in this one's place.
_REPLACED = (*_PUBLISHED, layout.CODE_FILE, layout.ADAPTER_CONFIG_FILE, layout.ADAPTER_WEIGHTS_FILE)


def upload_model(
    folder: Path,
    repo_id: str,
    *,
    private: bool | None = None,
    license: str | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    commit_description: str | None = None,
    create_pr: bool = False,
) -> "CommitInfo":
    """Publish a whole checkpoint or an export, in place of any model that the repository holds.

    Args:
        folder: The model folder. It is not changed.
        repo_id: "org/name", or a name under the token's own account.
        private: By default, a new repository is private, and an existing one stays as it is.
        license: A Hub licence id, such as "cc-by-nc-4.0". The starter's terms cannot be replaced.
        token: By default, `HF_TOKEN` or that of `hf auth login`.
        revision: The branch to commit to, which is made if need be.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    paths = _published_paths(folder)
    license = _license_to_state(layout.read_config(folder).get("license"), license)
    with _hub_errors(repo_id):
        paths |= license_files(folder)
        api, repo_id = _open_repository(repo_id, private, token)
        contents = _contents(paths, repo_id, license)
        if revision and not create_pr:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        earlier = api.model_info(repo_id, revision=revision)
        names = (each.rfilename for each in earlier.siblings or [])
        stale = [name for name in names if name not in contents and any(fnmatchcase(name, each) for each in _REPLACED)]
        # Not `upload_folder`, which may spread a model over several commits.
        commit = api.create_commit(
            repo_id,
            [
                *(CommitOperationDelete(name) for name in stale),
                *(CommitOperationAdd(name, content) for name, content in contents.items()),
            ],
            commit_message=commit_message or "Upload SPL-UAD model",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
            # A push that lands meanwhile would leave files that `stale` does not list.
            parent_commit=earlier.sha,
        )
    if stale:
        logger.info("Removed the earlier model's %s.", ", ".join(stale))
    if (card := paths[layout.CARD_FILE]).name != layout.CARD_FILE:
        logger.warning(
            "The card that was published is %s, since %s was not written for this model. To publish your own text, "
            "add it to the first, rename that to the second, and push again.",
            card,
            layout.CARD_FILE,
        )
    visibility = "private" if earlier.private else "PUBLIC"
    logger.info("Pushed %d files to %s, which is %s.", len(contents), repo_id, visibility)
    return commit


def check_destination(repo_id: str, *, private: bool | None = None, token: str | bool | None = None) -> str:
    """Make the repository if it is new, and return its full id. Raise unless the token may write to it."""
    with _hub_errors(repo_id):
        api, repo_id = _open_repository(repo_id, private, token)
        api.auth_check(repo_id, write=True)
    return repo_id


def _published_paths(folder: Path) -> dict[str, Path]:
    paths = {path.relative_to(folder).as_posix(): path for pattern in _PUBLISHED for path in folder.glob(pattern)}
    paths |= {name: card for name in _CARDS if (card := current_card((folder / name).parent)).exists()}
    missing = [name for name in _REQUIRED if name not in paths]
    weights = [name for name in _WEIGHTS if name in paths]
    if missing or not weights:
        lacking = (missing or [layout.WEIGHTS_FILE])[0]
        raise ModelError(f"{folder} is not a whole model: it has no {lacking}. Give a finished model's folder.")
    if len(weights) > 1:
        raise ModelError(f"{folder} holds both {' and '.join(weights)}. Keep each model in a folder of its own.")
    return paths


def _license_to_state(stored: str | None, wanted: str | None) -> str | None:
    if stored != layout.STARTER_LICENSE:
        return wanted
    if wanted not in (None, stored):
        raise SettingsError(
            f"This model derives from the starter, so it keeps the starter's non-commercial terms, not {wanted}. "
            "Leave out the licence, or train from a backbone."
        )
    return stored


def _contents(paths: dict[str, Path], repo_id: str, license: str | None) -> dict[str, Path | bytes]:
    contents: dict[str, Path | bytes] = dict(paths)
    entries = {}
    if layout.ONNX_FILE not in paths:
        entries, contents[layout.CODE_FILE] = layout.AUTO_MAPS, layout.CODE.encode()
    for name, path in paths.items():
        terms = {"license": license} if license and name in (layout.CONFIG_FILE, _ADAPTER_CONFIG) else {}
        if name in _CARDS:
            contents[name] = published_card(path.read_text(encoding="utf-8-sig"), repo_id, license).encode()
        elif amendments := entries.get(name, {}) | terms:
            contents[name] = layout.amended_json(path, amendments)
    return contents


def _open_repository(repo_id: str, private: bool | None, token: str | bool | None) -> tuple["HfApi", str]:
    from huggingface_hub import HfApi
    from huggingface_hub.utils import get_token_to_send, validate_repo_id

    validate_repo_id(repo_id)
    if not get_token_to_send(token):
        raise ModelError("Pushing needs a Hub token that may write. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
    if private is not None and api.model_info(repo_id).private != private:
        raise ModelError(
            f"{repo_id} exists and is {'public' if private else 'private'}, and a push does not change that. "
            "Change it in the repository's settings, or choose another name."
        )
    return api, repo_id


@contextmanager
def _hub_errors(repo_id: str) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError
    from huggingface_hub.utils import httpx
    from yaml import YAMLError

    try:
        yield
    except HFValidationError as error:
        raise SettingsError(f"{repo_id!r} is not a Hub id. Give one such as org/name.") from error
    except (OSError, ValueError, RuntimeError, httpx.HTTPError, YAMLError) as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
            raise ModelError(
                f"The Hub does not let this token write to {repo_id}. Check the name, and that the token is valid "
                f"and may write there. The Hub said: {error.server_message}"
            ) from error
        raise ModelError(f"The push to {repo_id} failed: {error}") from error
