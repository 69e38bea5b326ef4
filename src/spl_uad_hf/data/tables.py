"""Read a table as people save it: CSV with any separator, TSV or JSON Lines."""

import io
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from spl_uad_hf.errors import DataError

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SEPARATORS = ",\t;|"
_HEADER_SEARCH_LINES = 50
_DITTO_MARKS = ('"', "''", "\u3003", "\u201c", "\u201d", "\u201e")
_SPARE_COLUMNS = 2  # Room for separators that trail a row.
_NO_CONTENT = re.compile(r'[\s,;|"]*|"?sep=.?"?\s*', re.IGNORECASE)


def read_table(
    path: str | Path, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """Return a table of stripped strings, indexed by line number, without its empty rows.

    An empty cell is "". Headers are spelled by `column_name`. Other columns than those named are kept,
    but only a named one is refused when it stands twice.
    """
    path = Path(path)
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        table = _parse_json_lines(read_text(path), path)
    else:
        table = _parse_separated(read_text(path), path, required_columns)
    if missing := [name for name in required_columns if name not in table.columns]:
        raise DataError(f"{path} has no column {missing[0]!r}. Its columns are {list(table.columns)[:20]}.")
    for name in table.columns[table.columns.duplicated()]:
        if name in (*required_columns, *optional_columns):
            raise DataError(f"{path} has two columns named {name!r}. Rename or remove one.")
    table = table.loc[(table != "").any(axis=1), ~table.columns.duplicated() & (table.columns != "")]
    if table.empty:
        raise DataError(f"{path} has a header and no rows.")
    # A spreadsheet saves a ditto mark as a proper value. In a required column, it is refused as no label or file.
    for name in table.columns.intersection(list(optional_columns)).difference(list(required_columns)):
        if (dittos := table[name].isin(_DITTO_MARKS)).any():
            raise DataError(f"{path}, line {dittos.idxmax()}: the {name} is a ditto mark. Write the value out.")
    return table.rename_axis("line")


def column_name(header: str) -> str:
    """Spell a header as `read_table` does: " Attack Type" is "attack_type"."""
    return re.sub(r"[\s-]+", "_", header.strip().casefold())


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, with "\\n" between its lines and no byte-order mark."""
    try:
        text = path.read_text(encoding="utf-8")
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f'{path}, line {line}: this is not UTF-8 text. Save the file as "CSV UTF-8".') from error
    if "\0" in text:
        raise DataError(f'{path} is not UTF-8 text. Save the file as "CSV UTF-8".')
    # Files that were joined keep a mark at the start of each part.
    return text.replace("\ufeff", "")


def _parse_separated(text: str, path: Path, required_columns: Sequence[str]) -> pd.DataFrame:
    header_line, separator, header = _find_header(text, path, required_columns)
    try:
        table = _parse_cells(text, separator, skiprows=header_line - 1, names=range(len(header) + _SPARE_COLUMNS))
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        if "EOF inside string" in cause:
            raise _stray_quote(path, _line_of_open_quote(text, separator)) from error
        raise DataError(
            f"{path} is not a table with {len(header)} columns ({cause}). "
            f"Close every quote, and put quotes around a value that holds {separator!r}."
        ) from error
    table.index += header_line
    if '"' in text:
        line_breaks = pd.Series(sum(table[column].str.count("\n") for column in table))
        table.index += line_breaks.cumsum().shift(fill_value=0).to_numpy()
        lines = text.split("\n")
        for line, count in zip(table.index[line_breaks > 0], line_breaks[line_breaks > 0], strict=True):
            if _are_rows(lines[line - 1 : line + count], separator, len(header)):
                raise _stray_quote(path, line)
    table = table.apply(lambda column: column.str.strip())
    # Joined files repeat the header.
    table = table[(table != table.iloc[0]).any(axis=1)]
    overlong = (table.iloc[:, len(header) :] != "").any(axis=1)
    if overlong.any():
        raise DataError(
            f"{path}, line {overlong.idxmax()}: more values than the header's {len(header)} columns. "
            f"Put quotes around a value that holds {separator!r}."
        )
    return table.iloc[:, : len(header)].set_axis(header, axis="columns")


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Tell whether lines that a pair of quotes has joined were meant as rows, and not as one value with breaks."""
    rows = [[cell.strip() for cell in line.split(separator)] for line in lines if line.strip()]
    has_dittos = all('"' in row and 1 < len(row) <= width for row in (rows[0], rows[-1]))
    # With two columns, any comma in a value would make a line look whole.
    look_whole = width > 2 and all(len(row) >= width for row in rows)
    # A quote that opens the next row's value has closed this one.
    closes_early = re.search(rf'(^|{re.escape(separator)})\s*"\w[^"]*$', lines[-1])
    return has_dittos or look_whole or bool(closes_early)


def _line_of_open_quote(text: str, separator: str) -> int:
    """Return the first line whose quotes do not close on it."""
    cell = rf' *"(?:[^"]|"")*+"[^{separator}]*| *(?:[^" {separator}][^{separator}]*)?'
    row = re.compile(rf"(?>{cell})(?:{re.escape(separator)}(?>{cell}))*")
    return next((number for number, line in enumerate(text.split("\n"), 1) if not row.fullmatch(line)), 1)


def _stray_quote(path: Path, line: int) -> DataError:
    return DataError(
        f'{path}, line {line}: a quote (") opens here and swallows the rows below. '
        "Close every quote on its own line, and write a value out in place of a ditto mark."
    )


def _find_header(text: str, path: Path, required_columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its separator and its names."""
    every_line = enumerate((match[0] for match in re.finditer(r".*\n?", text)), 1)
    lines = ((number, line) for number, line in every_line if not _NO_CONTENT.fullmatch(line))
    candidates = []
    for number, line in itertools.islice(lines, _HEADER_SEARCH_LINES):
        separator = max(_SEPARATORS, key=lambda separator: _header_fit(line, separator, required_columns))
        header = _header_names(line, separator)
        candidates.append((number, separator, header))
        if set(required_columns) <= set(header):
            if len(candidates) > 1:
                raise DataError(
                    f"{path}, line {candidates[0][0]}: text stands above the header, which is on line {number}. "
                    "Delete the lines above the header."
                )
            return candidates[0]
    if not candidates:
        raise DataError(f"{path} is empty.")
    number, _, header = candidates[0]
    missing = " or ".join(repr(name) for name in required_columns if name not in header)
    found = ", ".join(repr(name[:40]) for name in header[:20])
    raise DataError(
        f"{path}, line {number}: the header has no column {missing}, only {found}. "
        f"The first line must name the columns {', '.join(required_columns)}."
    )


def _header_fit(line: str, separator: str, required_columns: Sequence[str]) -> tuple[int, int]:
    names = _header_names(line, separator)
    return len(set(required_columns) & set(names)), len(names)


def _header_names(line: str, separator: str) -> list[str]:
    try:
        return [column_name(cell) for cell in _parse_cells(line, separator).iloc[0]]
    except pd.errors.ParserError:
        return []


def _parse_cells(text: str, separator: str, skiprows: int = 0, names: range | None = None) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        header=None,
        names=names,
        skiprows=skiprows,
        dtype=str,
        na_filter=False,  # A subject may be called "NA".
        skip_blank_lines=False,  # They count as lines.
        skipinitialspace=True,
    )


def _parse_json_lines(text: str, path: Path) -> pd.DataFrame:
    # Not pandas' reader, which loses the line numbers and turns the subject 7 into 7.0 beside a null.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    records = {}
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip():
            try:
                records[number] = decoder.decode(line)
            except (json.JSONDecodeError, RecursionError) as error:
                raise DataError(f"{path}, line {number}: not valid JSON. Write one object a line.") from error
            if not isinstance(records[number], dict):
                raise DataError(f"{path}, line {number}: not a JSON object. Write one object a line.")
    if not records:
        raise DataError(f"{path} is empty.")
    raw = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    columns: dict[str, pd.Series] = {}
    for key in raw:
        # Rows may spell one key differently.
        name = column_name(key)
        columns[name] = columns[name].fillna(raw[key]) if name in columns else raw[key]
    table = pd.DataFrame(columns, index=raw.index).fillna("").astype(str)
    return table.apply(lambda column: column.str.strip())
