"""A `Dataset` or a `DatasetDict`, wherever it came from."""

import dataclasses
import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset, DatasetDict, Image, Video

from spl_uad_hf.data.builder import FINDINGS
from spl_uad_hf.data.cache import cache_folder
from spl_uad_hf.data.listing import Entry, Listing
from spl_uad_hf.data.manifests import COLUMNS, table_entries
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.tables import column_name
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import parse_attack_type, split_name
from spl_uad_hf.storage import atomic_file

_BATCH_ROWS = 1000
_UNNAMED = "unnamed"


class Part(NamedTuple):
    """Rows that are stored together, and where they are, for messages."""

    place: str
    split: str | None
    rows: Dataset


def read_dataset(data: Dataset | DatasetDict, options: DataOptions) -> Listing:
    """List a dataset from Python. Paths in it are relative to the working directory."""
    return read_parts(
        split_parts(data, "the dataset"), Listing("Dataset", "the dataset", "dataset", Path.cwd(), []), options
    )


def split_parts(data: Dataset | DatasetDict, origin: str) -> list[Part]:
    if isinstance(data, Dataset):
        return [Part(origin, None, data)]
    return [Part(f"{origin}, split {split!r}", str(split), rows) for split, rows in data.items()]


def read_parts(parts: Sequence[Part], blank: Listing, options: DataOptions) -> Listing:
    """Fill a listing with the parts' rows. Each part is read by its own features."""
    one_split = len({part.split for part in parts}) == 1
    entries, embedded = [], {}
    for place, split, stored in parts:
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
    table = pd.DataFrame({ours: list(_texts(rows, theirs)) for ours, theirs in columns.items()})
    if split is not None and not (split_column_decides and "split" in table and (table["split"] != "").any()):
        table["split"] = split_name(split)
    if _holds_content(rows, columns["path"]):
        table["path"] = table["path"].replace("", _UNNAMED)
    entries = list(table_entries(table))
    if not _was_loaded(rows):
        return entries
    kept = [name for name in ("file", "digest", "private", *FINDINGS) if name in rows.column_names]
    return list(map(_as_loaded, entries, rows.select_columns(kept).with_format(None)))


def _as_loaded(entry: Entry, row: dict[str, Any]) -> Entry:
    # Rows that do not say where their names came from may have them from paths.
    private, file, digest = tuple(row.pop("private", ("attack_type", "source"))), row.pop("file"), row.pop("digest")
    findings = json.dumps({name: value for name, value in row.items() if value is not None})
    group = entry.attack_type if "attack_type" in private and not entry.subject else None
    group = None if parse_attack_type(group or "") else group
    return entry._replace(file=file, private=private, group=group, examined=(digest, findings))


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
