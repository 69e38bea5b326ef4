"""What `datasets` holds or opens: a `Dataset`, Parquet files, a saved dataset and the Hub."""

import dataclasses
import functools
import glob
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset, DatasetDict, Image, Video

from spl_uad_hf.data.builder import FEATURES, FINDINGS
from spl_uad_hf.data.columns import other_columns
from spl_uad_hf.data.face_cache import cache_folder, file_signature
from spl_uad_hf.data.layouts.base import choose_protocol
from spl_uad_hf.data.listing import Entry, Listing
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers.manifests import COLUMNS, table_entries
from spl_uad_hf.data.tables import column_name
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import TRAIN, parse_attack_type, parse_split, split_name
from spl_uad_hf.storage import atomic_file

PARQUET_SUFFIX = ".parquet"
_SHARD_NAME = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")
_BATCH_ROWS = 1000
_UNNAMED = "unnamed"


class Shard(NamedTuple):
    """Rows that are stored together, and where they are, for messages."""

    place: str
    split: str | None
    rows: Dataset


def read_parquet_file(file: Path, options: DataOptions) -> Listing:
    blank = Listing("Parquet", str(file), file.stem, file.parent.absolute(), [])
    return _read_shards([Shard(str(file), None, _open_parquet(file, options))], blank, options)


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
    # One shard a file: opened together, they would all be read by the first one's class names.
    shards = [Shard(str(file), split, _open_parquet(file, options)) for file, split in split_of.items()]
    blank = Listing(
        "Parquet", str(folder), folder.resolve().name, folder.absolute(), [], has_protocols=len(protocols) > 1
    )
    return _read_shards(shards, blank, options)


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
    return _read_shards(_shards_of(data, str(folder)), blank, options)


def read_hub(repo_id: str, options: DataOptions) -> Listing:
    try:
        data = datasets.load_dataset(repo_id, None if options.protocol is None else str(options.protocol))
    except Exception as error:  # `datasets` lets the errors of several libraries through.
        raise DataError(
            f"{repo_id} is no local path, and cannot be loaded from the Hub: {error}\n"
            "For a private or gated dataset, run `hf auth login`. Choose a configuration with --protocol."
        ) from error
    blank = Listing("Hub", repo_id, repo_id, Path.cwd(), [], has_protocols=True)
    return _read_shards(_shards_of(data, repo_id), blank, options)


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


def read_dataset(data: Dataset | DatasetDict, options: DataOptions) -> Listing:
    """List a dataset from Python. Paths in it are relative to the working directory."""
    return _read_shards(
        _shards_of(data, "the dataset"), Listing("Dataset", "the dataset", "dataset", Path.cwd(), []), options
    )


def _shards_of(data: Dataset | DatasetDict, origin: str) -> list[Shard]:
    if isinstance(data, Dataset):
        return [Shard(origin, None, data)]
    return [Shard(f"{origin}, split {split!r}", str(split), rows) for split, rows in data.items()]


def _read_shards(shards: Sequence[Shard], blank: Listing, options: DataOptions) -> Listing:
    """Fill a listing with the shards' rows. Each shard is read by its own features."""
    one_split = len({shard.split for shard in shards}) == 1
    entries, embedded = [], {}
    for place, split, stored in shards:
        rows = stored.with_format("arrow")
        columns = _find_columns(rows, options, place, must_have_labels=one_split)
        # An upload with one split is called "train", whatever its own `split` column says.
        listed = _list_rows(rows, columns, split, split_column_decides=one_split) if len(rows) else []
        entries += [entry._replace(origin=place) for entry in listed]
        if _holds_content(rows, columns["path"]):
            embedded[place] = rows.select_columns(columns["path"])
    if not entries:
        raise DataError(f"{blank.origin} has no rows.")
    complete = functools.partial(_extract, embedded, cache_folder(options) / "embedded")
    return dataclasses.replace(
        blank, entries=list(_name_embedded(entries, embedded)), complete=complete, line_word="row"
    )


def _find_columns(rows: Dataset, options: DataOptions, place: str, must_have_labels: bool) -> dict[str, str]:
    """Return the dataset's own column for each manifest column that it has."""
    own = {column_name(name): name for name in rows.column_names}
    media = [name for name in rows.column_names if _holds_content(rows, name)]
    columns = {name: own[name] for name in COLUMNS if name in own and own[name] not in media}
    if "label" not in columns and "labels" in own:
        columns["label"] = own["labels"]
    if "image" in own and (own["image"] in media or "path" not in columns):
        columns["path"] = own["image"]
    elif len(media) == 1:
        columns["path"] = media[0]
    if _was_loaded(rows):
        columns["path"] = "path"
    for ours, theirs in options.renamed_columns.items():
        if column_name(theirs) in own:
            columns[ours] = own[column_name(theirs)]
        elif not _was_loaded(rows) and (ours != "label" or must_have_labels):
            raise DataError(f"{place} has no column {theirs!r}. Its columns are {rows.column_names}.")
    required = {"path": "image"}
    if must_have_labels and not (options.assume_live or options.allow_unlabelled):
        required["label"] = "label"
    for ours, option in required.items():
        if ours not in columns:
            raise DataError(f"{place} has the columns {rows.column_names}. Name one with --{option}_column.")
    for theirs in columns.values():
        if pa.types.is_nested(rows.data.schema.field(theirs).type) and not _holds_content(rows, theirs):
            raise DataError(
                f"{place}: the column {theirs!r} holds lists or arrays. Give one value a row, "
                "and pictures as a datasets.Image column."
            )
    return columns


def _holds_content(rows: Dataset, column: str) -> bool:
    stored = rows.data.schema.field(column).type
    # A Parquet file that pandas has rewritten keeps the struct and loses the feature.
    is_struct = pa.types.is_struct(stored) and set(stored.names) == {"bytes", "path"}
    is_bytes = pa.types.is_binary(stored) or pa.types.is_large_binary(stored)
    return isinstance(rows.features[column], Image | Video) or is_struct or is_bytes


def _was_loaded(rows: Dataset) -> bool:
    """Rows from `load_faces` keep the faces that were found in them, whatever today's options."""
    return {"path", "file", "digest", "frames"} <= set(rows.column_names)


def _list_rows(rows: Dataset, columns: dict[str, str], split: str | None, split_column_decides: bool) -> list[Entry]:
    table = pd.DataFrame({ours: list(_texts(rows, theirs)) for ours, theirs in (_others(rows) | columns).items()})
    if _was_loaded(rows):
        table = table.drop(columns=["width", "height"], errors="ignore")  # They are findings, and no box.
    if _was_loaded(rows) and {"other_columns", "listed_split"} <= set(rows.column_names):
        table = table.join(other_columns(rows).drop(columns=[*table, "split"], errors="ignore"))
    if split is not None and not (split_column_decides and "split" in table and (table["split"] != "").any()):
        table["split"] = split_name(split)
    if _holds_content(rows, columns["path"]):
        table["path"] = table["path"].replace("", _UNNAMED)
    entries = list(table_entries(table))
    if not _was_loaded(rows):
        return entries
    kept = [name for name in ("file", "digest", "private", *FINDINGS) if name in rows.column_names]
    return list(map(_as_loaded, entries, rows.select_columns(kept).with_format(None)))


def _others(rows: Dataset) -> dict[str, str]:
    """Return the columns that have no meaning here and hold one plain value a row."""
    ours = {*COLUMNS, *(FEATURES if _was_loaded(rows) else ())}
    return {
        column_name(name): name
        for name in rows.column_names
        if column_name(name) not in ours
        and not (pa.types.is_nested(rows.data.schema.field(name).type) or _holds_content(rows, name))
    }


def _as_loaded(entry: Entry, row: dict[str, Any]) -> Entry:
    # Rows that do not say where their names came from may have them from paths.
    private, file, digest = tuple(row.pop("private", ("attack_type", "source"))), row.pop("file"), row.pop("digest")
    # Rows that an earlier release saved lack what the gate needs, so their files are examined again.
    findings = {name: value for name, value in row.items() if value is not None}
    examined = (digest, json.dumps(findings)) if row.keys() >= FINDINGS.keys() else None
    group = entry.attack_type if "attack_type" in private and not entry.subject else None
    group = None if parse_attack_type(group or "") else group
    return entry._replace(file=file, private=private, group=group, examined=examined)


def _texts(rows: Dataset, column: str) -> Iterator[str]:
    """Yield a column as a manifest would hold it. A `ClassLabel` gives its names, and a picture its path."""
    feature, is_content = rows.features[column], _holds_content(rows, column)
    for batch in rows.select_columns(column).iter(_BATCH_ROWS):
        values = batch[column]
        if is_content:
            values = pc.struct_field(values, "path") if pa.types.is_struct(values.type) else pa.nulls(len(values))
        for value in values.to_pylist():
            if isinstance(feature, ClassLabel):
                yield "" if value is None or value < 0 else feature.names[value].strip()
            else:
                yield "" if value is None or value != value else str(value).strip()


def _name_embedded(entries: list[Entry], embedded: Mapping[str, Dataset]) -> Iterator[Entry]:
    """Embedded files often have no name, or the same one. Their split and row then tell them apart."""
    uses = Counter(entry.path for entry in entries)
    rows: Counter[str | None] = Counter()
    for entry in entries:
        if entry.origin in embedded and (entry.path == _UNNAMED or uses[entry.path] > 1):
            path = f"{entry.split or 'row'}/{rows[entry.split]}/{Path(entry.path).name}"
            yield entry._replace(path=path, file=entry.path)
        else:
            yield entry
        rows[entry.split] += 1


def _extract(embedded: Mapping[str, Dataset], folder: Path, entry: Entry) -> Entry:
    """Give an embedded picture or video a file, named by its content."""
    if entry.origin is None or entry.origin not in embedded:
        return entry
    cell = embedded[entry.origin][entry.line].column(0)[0].as_py()
    content = cell["bytes"] if isinstance(cell, dict) else cell
    if content is None:
        return entry
    digest = hashlib.sha256(content).hexdigest()[:32]
    file = folder / digest[:2] / digest
    if not file.exists():
        with atomic_file(file) as partial:
            partial.write_bytes(content)
    return entry._replace(file=str(file))
