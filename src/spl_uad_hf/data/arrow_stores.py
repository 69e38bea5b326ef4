"""Open what `datasets` can open: Parquet files, saved datasets and the Hub."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import datasets
from datasets import Dataset

from spl_uad_hf.data.arrow_datasets import Part, read_parts, split_parts
from spl_uad_hf.data.cache import cache_folder
from spl_uad_hf.data.listing import Listing
from spl_uad_hf.data.lists import choose_protocol
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.preparing import file_signature
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import TRAIN, parse_split

PARQUET_SUFFIX = ".parquet"
_SHARD_NAME = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")


def read_parquet_file(file: Path, options: DataOptions) -> Listing:
    blank = Listing("Parquet", str(file), file.stem, file.parent.absolute(), [])
    return read_parts([Part(str(file), None, _open_parquet(file, options))], blank, options)


def read_parquet_folder(folder: Path, files: Sequence[Path], options: DataOptions) -> Listing:
    """Names such as `data/test-00000-of-00002.parquet` give the splits, and the other folders the protocols."""
    protocols: dict[str, dict[Path, str | None]] = defaultdict(dict)
    for file in files:
        folders = file.relative_to(folder).parts[:-1]
        protocol = "/".join(name for name in folders if not parse_split(name)) or "default"
        protocols[protocol][file] = _split_of_file(folders, file.stem)
    split_of = protocols[choose_protocol(folder, protocols, options.protocol if len(protocols) > 1 else None)]
    for file, split in split_of.items():
        if split is None and any(split_of.values()):
            raise DataError(f"{file} names no split, though other files do. Rename it, as in {TRAIN}.parquet.")
    # One part a file: opened together, they would all be read by the first one's class names.
    parts = [Part(str(file), split, _open_parquet(file, options)) for file, split in split_of.items()]
    blank = Listing(
        "Parquet", str(folder), folder.resolve().name, folder.absolute(), [], has_protocols=len(protocols) > 1
    )
    return read_parts(parts, blank, options)


def is_saved_dataset(folder: Path) -> bool:
    """Tell whether `save_to_disk` wrote a folder."""
    is_split = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return is_split or (folder / "dataset_dict.json").is_file()


def read_saved_dataset(folder: Path, options: DataOptions) -> Listing:
    try:
        data = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise DataError(f"{folder} cannot be opened as a saved dataset: {error}") from error
    blank = Listing("saved Dataset", str(folder), folder.resolve().name, folder.absolute(), [])
    return read_parts(split_parts(data, str(folder)), blank, options)


def read_hub(repo_id: str, options: DataOptions) -> Listing:
    try:
        data = datasets.load_dataset(repo_id, None if options.protocol is None else str(options.protocol))
    except Exception as error:  # `datasets` lets the errors of several libraries through.
        raise DataError(
            f"{repo_id} is no local path, and cannot be loaded from the Hub: {error}\n"
            "For a private or gated dataset, run `hf auth login`. Choose a configuration with --protocol."
        ) from error
    blank = Listing("Hub", repo_id, repo_id, Path.cwd(), [], has_protocols=True)
    return read_parts(split_parts(data, repo_id), blank, options)


def _split_of_file(folders: Sequence[str], stem: str) -> str | None:
    known = next(filter(None, map(parse_split, [*folders, *re.split(r"[\W_]+", stem)])), None)
    shard = _SHARD_NAME.fullmatch(stem)
    # "test_unseen" is a split of its own.
    return shard[1] if shard and not any(map(parse_split, folders)) else known


def _open_parquet(file: Path, options: DataOptions) -> Dataset:
    cache = cache_folder(options) / "parquet" / file_signature(file.absolute())
    try:
        return Dataset.from_parquet(glob.escape(str(file.absolute())), cache_dir=str(cache))
    except (datasets.exceptions.DatasetsError, ValueError) as error:
        raise DataError(f"{file} cannot be read as Parquet: {error.__cause__ or error}") from error
