"""Manifests: a table with one row for each picture or video."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from spl_uad_hf.data.columns import pack_columns
from spl_uad_hf.data.listing import Entry, ListedBox, Listing
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.tables import JSON_LINES_SUFFIXES, column_name, read_table
from spl_uad_hf.labels import split_name

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES)
BOX_COLUMNS = ("x", "y", "width", "height")
COLUMNS = ("path", "label", "split", "attack_type", "subject", "video", "source", *BOX_COLUMNS)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9][.,]\d{3}")
_NO_VALUE = ("-", "na", "n/a", "#n/a", "nan", "null", "none")


def read_manifest(path: Path, options: DataOptions) -> Listing:
    """List the rows of a CSV, TSV or JSON Lines file."""
    renamed = {ours: column_name(theirs) for ours, theirs in options.renamed_columns.items()}
    required = (
        {"path": "path"} if options.assume_live or options.allow_unlabelled else {"path": "path", "label": "label"}
    )
    table = read_table(path, list((required | renamed).values()), COLUMNS)
    table = table.assign(**{ours: table[theirs] for ours, theirs in renamed.items()})
    root = path.absolute().parent
    name = root.resolve().name if path.stem.casefold() == "manifest" else path.stem
    return Listing("manifest", str(path), name, root, list(table_entries(table)))


def table_entries(table: pd.DataFrame) -> Iterator[Entry]:
    """Turn a table of strings, indexed by line, into entries."""
    has_splits = "split" in table and not table["split"].str.casefold().isin(["", *_NO_VALUE]).all()
    # A width and a height alone are the picture's.
    has_boxes = all(name in table for name in BOX_COLUMNS)
    names = [name for name in COLUMNS if name in table and name != "path"]
    spellings: dict[str, dict[str, str]] = {name: dict.fromkeys(_NO_VALUE, "") for name in names}
    known = [name for name in COLUMNS if has_boxes or name not in BOX_COLUMNS]
    others = pack_columns(table.drop(columns=known, errors="ignore"))
    for (line, path, *cells), other_columns in zip(table[["path", *names]].itertuples(name=None), others, strict=True):
        # A column's first spelling stands for all: "Ann" and "ann" are one subject.
        row = {
            name: spellings[name].setdefault(cell.casefold(), cell) for name, cell in zip(names, cells, strict=True)
        }
        box, fault = _read_box(row) if has_boxes else (None, None)
        if not path:
            fault = "the path is empty. Fill it in, or delete the row."
        elif has_splits and not row["split"]:
            fault = "the split is empty, though other rows name one. Fill it in."
        yield Entry(
            path=path,
            label=row.get("label") or None,
            split=(split_name(row["split"]) or None) if has_splits else None,
            attack_type=row.get("attack_type") or None,
            subject=row.get("subject") or None,
            video=row.get("video") or None,
            source=row.get("source") or None,
            box=box,
            line=line,
            fault=fault,
            other_columns=other_columns,
        )


def _read_box(row: Mapping[str, str]) -> tuple[ListedBox | None, str | None]:
    """Return a row's box, or what is wrong with it."""
    cells = [row[name] for name in BOX_COLUMNS]
    if not all(cells):
        return (() if any(cells) else None), None
    unclear = [cell for cell in cells if _THOUSANDS_OR_DECIMALS.fullmatch(cell)]
    # Another number of the row may show that the mark is a decimal one.
    if unclear and not any(unclear[0][-4] in cell for cell in cells if cell not in unclear):
        return None, f"the mark in {unclear[0]!r} may stand for thousands or decimals. Write the box in whole pixels."
    try:
        box = tuple(float(cell.replace(",", ".")) for cell in cells)
    except ValueError:
        return (
            None,
            f"the box {cells} is not four numbers. Give x, y, width and height in pixels, or leave them empty.",
        )
    if all(0 < side <= 1 for side in box[2:]):
        return None, f"the box {cells} is in fractions of the picture. Give it in pixels."
    return box, None
