"""Join several detectors' scores by path, and keep count of the pictures that one of them lacks."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.score_files import REASON_COLUMN, SCORE_COLUMN, TEXT_COLUMNS, unify_names
from spl_uad_hf.labels import LIVE


class Joined(NamedTuple):
    """Scores of the same pictures, row by row, and what had to be left out.

    Attributes:
        tables: For each detector. They differ only in their scores and reasons.
        left_out: The `path` and `label` of each picture that some table lacks. The label is "" where none gives one.
        lacks: For the same pictures, a column for each detector, which is True where its table lacks it.
    """

    tables: dict[str, pd.DataFrame]
    left_out: pd.DataFrame
    lacks: pd.DataFrame


def join_scores(tables: Mapping[str, pd.DataFrame]) -> Joined:
    """Join tables of `read_scores`. A picture's label, type, subject and so on are the first that a table gives."""
    sizes = [len(table) for table in tables.values()]
    owner = np.repeat(np.arange(len(tables)), sizes)
    lines = np.concatenate([table.index for table in tables.values()])
    rows = pd.concat([table[["label", *TEXT_COLUMNS]] for table in tables.values()], ignore_index=True).fillna("")

    def place(row: int) -> str:
        return f"{list(tables)[owner[row]]}, line {lines[row]}"

    if (unnamed := rows["path"] == "").any():
        raise DataError(f"{place(unnamed.idxmax())}: there is no path. Scores are joined by it, so give each one.")
    picture = _number_pictures(rows, owner)
    # For each table and picture, its row among all rows, or -1.
    found = np.full((len(tables), picture.max() + 1), -1)
    found[owner, picture] = np.arange(len(rows))
    if (repeated := np.flatnonzero(found[owner, picture] != np.arange(len(rows)))).size:
        row = repeated[0]
        raise DataError(
            f"{place(row)}: {rows['path'][row]!r} is on line {lines[found[owner[row], picture[row]]]} too. "
            "Scores are joined by path, so give each picture or frame one row and a path of its own."
        )
    common = (found >= 0).all(axis=0)
    if not common.any():
        examples = ", ".join(f"{name} has {table['path'].iloc[0]!r}" for name, table in tables.items())
        raise DataError(f"No picture is in every file: {examples}. Write the paths alike, from the same folder.")

    def first_to_give(column: str) -> NDArray[np.intp]:
        """For each picture, the first row that fills the column in, or else any of its rows."""
        gives = (found >= 0) & (rows[column] != "").to_numpy()[found]
        return np.where(gives.any(axis=0), found[gives.argmax(axis=0), np.arange(found.shape[1])], found.max(axis=0))

    labelled_by, is_live = first_to_give("label")[picture], (rows["label"] == LIVE).to_numpy()
    if (disputed := (rows["label"] != "") & (is_live != is_live[labelled_by])).any():
        row = disputed.idxmax()
        raise DataError(
            f"{place(row)}: {rows['path'][row]!r} is labelled {rows['label'][row]}, but "
            f"{rows['label'][labelled_by[row]]} in {place(labelled_by[row])}. Mend the label, or --live_label."
        )
    pictures = pd.DataFrame({name: rows[name].array.take(first_to_give(name)) for name in rows})
    shared = unify_names(pictures[common].reset_index(drop=True))
    if (shared["label"] == "").any():
        raise DataError("No file has a column 'label'. At least one must say which pictures are live.")

    joined = {}
    for (name, table), own_rows, start in zip(tables.items(), found, np.cumsum([0, *sizes]), strict=False):
        own = table.filter([SCORE_COLUMN, REASON_COLUMN]).take(own_rows[common] - start)
        joined[name] = shared.join(own.reset_index(drop=True))
    left_out = pictures.loc[~common, ["path", "label"]].reset_index(drop=True)
    return Joined(joined, left_out, pd.DataFrame(found[:, ~common].T < 0, columns=list(tables)))


def _number_pictures(rows: pd.DataFrame, owner: NDArray[np.intp]) -> NDArray[np.intp]:
    """Give each picture one number, in an order that does not depend on that of the rows."""
    # As Windows, `find` and macOS write the same path.
    paths = rows["path"].str.replace("\\", "/").str.removeprefix("./")
    accented = ~paths.str.isascii()
    paths[accented] = paths[accented].str.normalize("NFC")
    picture, names = paths.factorize(sort=True)
    # Datasets that were evaluated together may each have a live/1.jpg.
    keys, counts = np.unique(owner * len(names) + picture, return_counts=True)
    if counts.max() == 1:
        return picture
    is_shared = np.isin(picture, keys[counts > 1] % len(names))
    source = rows["source"].where(is_shared, "").factorize(sort=True)[0]
    return np.unique(source * len(names) + picture, return_inverse=True)[1]
