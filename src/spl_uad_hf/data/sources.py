"""Recognise what the user gave, and list it with the right reader."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from datasets import Dataset, DatasetDict

from spl_uad_hf.data.folders import read_folders
from spl_uad_hf.data.labelling import needs_live_label
from spl_uad_hf.data.listing import Listing
from spl_uad_hf.data.manifests import MANIFEST_SUFFIXES, read_manifest
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import DataError, SettingsError

Source: TypeAlias = str | os.PathLike[str] | Dataset | DatasetDict
Data: TypeAlias = Source | Sequence[Source]


def list_data(data: Data, options: DataOptions) -> list[Listing]:
    """List each dataset, with names that differ and with the `live_label` that applies to it."""
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise DataError("No data was given.")
    live_labels = _one_each(options.live_label, "live_label", len(sources))
    protocols = _one_each(options.protocol, "protocol", len(sources))
    listings: list[Listing] = []
    for source, live_label, protocol in zip(sources, live_labels, protocols, strict=True):
        listing = _list_source(source, dataclasses.replace(options, live_label=live_label, protocol=protocol))
        listing.live_label = live_label or listing.live_label
        while listing.name in [other.name for other in listings]:
            listing.name += f"-{len(listings) + 1}"
        listings.append(listing)
    numbered = [listing.origin for listing in listings if needs_live_label(listing)]
    if len(numbered) > 1 and options.live_label is not None and "," not in str(options.live_label):
        raise SettingsError(
            f"{' and '.join(numbered)} may disagree on which value is live. Give one value for each dataset, "
            f"in order, as in --live_label {','.join([str(options.live_label)] * len(sources))}."
        )
    return listings


def _one_each(value: str | int | None, option: str, count: int) -> list[str | None]:
    values = [part.strip() or None for part in ("" if value is None else str(value)).split(",")]
    if len(values) not in (1, count):
        raise SettingsError(
            f"--{option} has {len(values)} values for {count} dataset(s). Give one for each, in order."
        )
    return values * count if len(values) == 1 else values


def _list_source(source: Source, options: DataOptions) -> Listing:
    path = Path(source).expanduser()
    if path.is_dir():
        return read_folders(path, options)
    if path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES:
        return read_manifest(path, options)
    raise DataError(f"{path} does not exist.")
