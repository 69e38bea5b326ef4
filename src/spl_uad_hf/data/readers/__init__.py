"""Recognise what the user gave, and list it with the right reader."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from datasets import Dataset, DatasetDict

from spl_uad_hf.data.layouts import read_layout, recognise
from spl_uad_hf.data.layouts.base import media_paths
from spl_uad_hf.data.listing import Listing, needs_live_label
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers.arrow import (
    PARQUET_SUFFIX,
    is_saved_dataset,
    read_dataset,
    read_hub,
    read_parquet_file,
    read_parquet_folder,
    read_saved_dataset,
)
from spl_uad_hf.data.readers.coco import find_coco
from spl_uad_hf.data.readers.folders import read_folders
from spl_uad_hf.data.readers.manifests import MANIFEST_SUFFIXES, read_manifest
from spl_uad_hf.data.readers.roboflow import with_originals
from spl_uad_hf.data.readers.yolo import YAML_SUFFIXES, find_yolo, read_yolo_file
from spl_uad_hf.data.selection import wanted_paths, without_excluded
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.media.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES

Source: TypeAlias = str | os.PathLike[str] | Dataset | DatasetDict
Data: TypeAlias = Source | Sequence[Source]

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.jsonl")
_MAX_WRAPPERS = 4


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
        listing.entries = with_originals(listing.entries)
        while listing.name in [other.name for other in listings]:
            listing.name += f"-{len(listings) + 1}"
        listings.append(listing)
    if any(protocols) and not any(listing.has_protocols for listing in listings):
        raise SettingsError(f"{listings[0].origin} has no protocols. Leave out --protocol.")
    listings = without_excluded(listings, options.exclude)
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
    if isinstance(source, Dataset | DatasetDict):
        return read_dataset(source, options)
    if not isinstance(source, str | os.PathLike) or not str(source).strip():
        raise DataError(f"Data must be a path, a Hub id, a Dataset or a DatasetDict, not {source!r:.80}.")
    path = Path(source).expanduser()
    if path.is_dir():
        return _list_folder(path, options)
    if path.is_file():
        return _list_file(path, options)
    if isinstance(source, str) and _looks_like_hub_id(source):
        return read_hub(source, options)
    raise DataError(f"{path} does not exist.")


def _list_file(path: Path, options: DataOptions) -> Listing:
    suffix = path.suffix.lower()
    if suffix == PARQUET_SUFFIX:
        return read_parquet_file(path, options)
    if suffix in YAML_SUFFIXES:
        return read_yolo_file(path)
    if suffix == ".txt" and (layout := recognise(path.parent)):
        raise DataError(f"{path} is a list of {layout.name}. Give its folder, {path.parent}, and choose with --split.")
    if suffix in MANIFEST_SUFFIXES:
        return read_manifest(path, options)
    raise DataError(
        f"{path} is not a manifest ({', '.join(MANIFEST_SUFFIXES)}), a YOLO data.yaml or a Parquet file. "
        "Save a spreadsheet as CSV, unpack an archive, and for pictures or videos give their folder."
    )


def _list_folder(folder: Path, options: DataOptions) -> Listing:
    for root in _unwrapped(folder):
        for name in _MANIFEST_NAMES:
            if (manifest := root / name).is_file():
                return read_manifest(manifest, options)
        if layout := recognise(root):
            return read_layout(layout, options.protocol)
        if is_saved_dataset(root):
            return read_saved_dataset(root, options)
    if paths := media_paths(folder):
        # What is excluded has no say in what the rest means.
        paths, excluded = wanted_paths(paths, options.exclude)
        listing = find_yolo(folder, paths, options) or find_coco(folder, paths) or read_folders(folder, paths, options)
        return dataclasses.replace(listing, excluded=excluded)
    if files := sorted(folder.rglob(f"[!.]*{PARQUET_SUFFIX}")):
        return read_parquet_folder(folder, files, options)
    raise DataError(
        f"{folder} holds no pictures, videos or Parquet files. If they are in an archive, unpack it first."
    )


def _unwrapped(folder: Path) -> Iterator[Path]:
    """Yield a folder, and the lone folders inside it that unpacking an archive leaves."""
    for _ in range(_MAX_WRAPPERS):
        yield folder
        visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
        inner = [path for path in visible if path.suffix.lower() in PICTURE_SUFFIXES | VIDEO_SUFFIXES or path.is_dir()]
        if len(inner) != 1 or not inner[0].is_dir():
            return
        folder = inner[0]


def _looks_like_hub_id(text: str) -> bool:
    """A mistyped path should get "does not exist", not a trip to the Hub."""
    is_file_name = text.lower().endswith((*MANIFEST_SUFFIXES, *YAML_SUFFIXES, PARQUET_SUFFIX))
    return bool(_HUB_ID.fullmatch(text)) and not is_file_name and not Path(text).parent.exists()
