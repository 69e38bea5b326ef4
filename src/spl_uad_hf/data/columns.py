"""The columns of a user's table that have no meaning here, such as `lighting`. Rows carry them as one JSON object."""

import itertools
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from datasets import Dataset


def pack_columns(table: pd.DataFrame) -> Iterable[str | None]:
    """Return each row of a table of strings as `other_columns` holds it."""
    if table.columns.empty:
        return itertools.repeat(None, len(table))
    distinct: dict[str, str] = {}
    return (distinct.setdefault(row, row) for row in table.to_json(orient="records", lines=True).splitlines())


def other_columns(rows: "Dataset") -> pd.DataFrame:
    """Return the other columns of rows from `load_faces`, and their `split` as listed. An empty cell is ""."""
    stored = rows.select_columns(["other_columns", "listed_split"]).with_format("pandas")[:]
    codes, distinct = stored["other_columns"].fillna("{}").factorize()
    table = pd.DataFrame(list(map(json.loads, distinct)), index=range(len(distinct))).take(codes)
    table = table.reset_index(drop=True)
    if stored["listed_split"].notna().any():
        table["split"] = stored["listed_split"]
    return table.fillna("").astype(str)
