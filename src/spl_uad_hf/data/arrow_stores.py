"""Open what `datasets` can open: Parquet files, saved datasets and the Hub."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import datasets
from datasets import Dataset, DatasetDict

from spl_uad_hf.data.arrow_datasets import read_dataset
from spl_uad_hf.data.cache import cache_folder, short_hash
from spl_uad_hf.data.listing import Listing
from spl_uad_hf.data.lists import choose_protocol
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.preparing import file_signature
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import TRAIN, parse_split

PARQUET_SUFFIX = ".parquet"
_SHARD_NAME = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")


def read_parquet_file(file: Path, options: DataOptions) -> Listing:
    return read_dataset(_open_parquet([file], options), options, "Parquet", str(file), file.stem, file.parent)


def read_parquet_folder(folder: Path, files: Sequence[Path], options: DataOptions) -> Listing:
    """Names such as `data/test-00000-of-00002.parquet` give the splits, and the other folders the protocols."""
    protocols: dict[str, dict[str | None, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        folders = file.relative_to(folder).parts[:-1]
        protocol = "/".join(name for name in folders if not parse_split(name)) or "default"
        protocols[protocol][_split_of_file(folders, file.stem)].append(file)
    splits = protocols[choose_protocol(folder, protocols, options.protocol if len(protocols) > 1 else None)]
    if None in splits and len(splits) > 1:
        raise DataError(f"{splits[None][0]} names no split, though other files do. Rename it, as in {TRAIN}.parquet.")
    opened = {split: _open_parquet(shards, options) for split, shards in splits.items()}
    data = opened[None] if None in opened else DatasetDict(opened)
    listing = read_dataset(data, options, "Parquet", str(folder), folder.resolve().name, folder)
    listing.has_protocols = len(protocols) > 1
    return listing


def is_saved_dataset(folder: Path) -> bool:
    """Tell whether `save_to_disk` wrote a folder."""
    is_split = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return is_split or (folder / "dataset_dict.json").is_file()


def read_saved_dataset(folder: Path, options: DataOptions) -> Listing:
    try:
        data = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise DataError(f"{folder} cannot be opened as a saved dataset: {error}") from error
    return read_dataset(data, options, "saved Dataset", str(folder), folder.resolve().name, folder)


def read_hub(repo_id: str, options: DataOptions) -> Listing:
    try:
        data = datasets.load_dataset(repo_id, None if options.protocol is None else str(options.protocol))
    except Exception as error:  # `datasets` lets the errors of several libraries through.
        raise DataError(
            f"{repo_id} is no local path, and cannot be loaded from the Hub: {error}\n"
            "For a private or gated dataset, run `hf auth login`. Choose a configuration with --protocol."
        ) from error
    listing = read_dataset(data, options, "Hub", repo_id, repo_id)
    listing.has_protocols = True
    return listing


def _split_of_file(folders: Sequence[str], stem: str) -> str | None:
    known = next(filter(None, map(parse_split, [*folders, *re.split(r"[\W_]+", stem)])), None)
    shard = _SHARD_NAME.fullmatch(stem)
    # "test_unseen" is a split of its own.
    return shard[1] if shard and not any(map(parse_split, folders)) else known


def _open_parquet(files: Sequence[Path], options: DataOptions) -> Dataset:
    files = [file.absolute() for file in files]
    cache = cache_folder(options) / "parquet" / short_hash(*map(file_signature, files))
    try:
        return Dataset.from_parquet([glob.escape(str(file)) for file in files], cache_dir=str(cache))
    except (datasets.exceptions.DatasetsError, ValueError) as error:
        raise DataError(f"{files[0]} cannot be read as Parquet: {error.__cause__ or error}") from error
