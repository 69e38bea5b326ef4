"""Hashes of the pictures that a model was trained or calibrated on. The file stays local and is never uploaded."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.folder import mark_private
from spl_uad_hf.storage import atomic_file

SEEN_FILE = "_seen_pictures.json"  # transformers' `Trainer` uploads no file whose name starts so.
_SEEN_FILES = (SEEN_FILE, "seen_pictures.json")  # Models of formats 1 and 2 have the second.
FORMAT_VERSION = 1
TRAINING = "training"
CALIBRATION = "calibration"
ROLES = (TRAINING, CALIBRATION)


def write_seen(folder: Path, digests_by_role: Mapping[str, Iterable[str]]) -> None:
    """Record the digests of each of `ROLES`. A role that is left out is unknown, which differs from empty."""
    digests = {role: sorted(set(filter(None, values))) for role, values in digests_by_role.items()}
    mark_private(folder, SEEN_FILE)
    with atomic_file(folder / SEEN_FILE) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, "digests": digests}), encoding="utf-8")


def read_seen(folder: Path) -> dict[str, set[str]] | None:
    """Return the digests by role, or None for a model with no record, such as the starter or one from the Hub."""
    path = next((folder / name for name in _SEEN_FILES if (folder / name).exists()), None)
    if path is None:
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] != FORMAT_VERSION:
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
