"""Score files: read any detector's, and write an evaluation's."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from spl_uad_hf.data.listing import Entry, Listing, label_entries
from spl_uad_hf.data.tables import column_name, read_table
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.text import FORMULA_START, spreadsheet_cell

SCORE_COLUMN = "attack_score"
REASON_COLUMN = "reason"
TEXT_COLUMNS = ("path", "attack_type", "subject", "video", "source")
BRANCH_COLUMNS = tuple(f"{family}_log_odds" for family in FAMILIES)

_TOO_FEW_FRAMES = "too_few_frames"
_OUR_REASONS = ("none_found", "too_small", "too_dark", "blurred", "no_colour", "turned", _TOO_FEW_FRAMES)
_REFUSED_SCORE = 1.0
# How programs write an empty cell.
_NOTHING = ("", "-", "none", "null", "nan", "na", "n/a", "#n/a", "<na>")
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"


def read_scores(
    path: str | Path,
    *,
    score_column: str = SCORE_COLUMN,
    live_label: str | None = None,
    group_by: str | None = None,
    require_labels: bool = True,
) -> pd.DataFrame:
    """Return `label` (one of `LABELS`), `attack_score`, `TEXT_COLUMNS` and `reason`, indexed by line number.

    A row with a reason was refused, and its score may be NaN. The column `group_by` is kept too.
    Without `require_labels`, a file that has no such column gets the label "".
    """
    score_column = column_name(score_column)
    grouped = [column_name(group_by)] if group_by else []
    required = ("label" if require_labels else "path", score_column)
    table = read_table(path, required, ("label", *TEXT_COLUMNS, REASON_COLUMN, *grouped))
    if absent := [name for name in grouped if name not in table]:
        raise DataError(f"{path} has no column {absent[0]!r} for --group_by, only {list(table.columns)[:20]}.")
    labels, implied_types = _labels(table["label"], Path(path), live_label) if "label" in table else ("", "")
    reasons = _unescape(table.get(REASON_COLUMN, pd.Series("", table.index)))
    reasons = reasons.mask(reasons.str.lower().isin(_NOTHING), "")
    has_score = (reasons == "") | ~table[score_column].str.lower().isin(_NOTHING)
    numbers = _numbers(table.loc[has_score, score_column], path)
    scores = pd.DataFrame({"label": labels, SCORE_COLUMN: numbers}, table.index)
    for name in TEXT_COLUMNS:
        scores[name] = _unescape(table[name]) if name in table else ""
    scores["attack_type"] = scores["attack_type"].where(scores["attack_type"] != "", implied_types)
    scores[REASON_COLUMN] = reasons.str.lower()
    scores = scores.assign(**{name: unify_spelling(_unescape(table[name])) for name in grouped if name not in scores})
    # Another detector's column of that name may explain every verdict, or say "ok".
    unclear = has_score & (scores[SCORE_COLUMN] != _REFUSED_SCORE) & ~scores[REASON_COLUMN].isin(["", *_OUR_REASONS])
    if unclear.any():
        raise DataError(
            f"{path}, line {unclear.idxmax()}: the row has a score and the reason {reasons[unclear].iloc[0][:40]!r}. "
            "If it was refused, leave its score empty. If the column means something else, rename it."
        )
    return unify_names(scores)


def is_refused(scores: pd.DataFrame) -> pd.Series:
    """Mark the rows that have a reason."""
    return scores.get(REASON_COLUMN, pd.Series("", scores.index)).fillna("") != ""


def unify_names(scores: pd.DataFrame) -> pd.DataFrame:
    """Give each attack type and each source one spelling."""
    return scores.assign(**{name: unify_spelling(scores[name]) for name in ("attack_type", "source")})


def unify_spelling(names: pd.Series) -> pd.Series:
    """Spell names that differ only in case or Unicode form as most of their rows do."""
    usual: dict[str, str] = {}
    spellings = {
        name: usual.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        for name in names.value_counts().index
    }
    return names.map(spellings) if len(usual) < len(spellings) else names


def write_scores(scores: pd.DataFrame, path: Path) -> None:
    """Write a CSV that `read_scores` reads back exactly, and in which a spreadsheet finds no formula."""
    text = scores.select_dtypes(exclude=["number", "bool"])
    escaped = {name: text[name].str.replace(f"^({FORMULA_START})", r"'\1", regex=True) for name in text}
    header = [spreadsheet_cell(name) for name in scores]
    scores.assign(**escaped).to_csv(path, header=header, index=False, encoding="utf-8", lineterminator="\n")


def require_videos(names: Iterable[str | None]) -> None:
    """Refuse to average by video where no row names one."""
    if not any(names):
        raise DataError("--per_video needs a `video` column that names each frame's recording, and there is none.")


def average_by_video(scores: pd.DataFrame, group_by: str | None = None) -> pd.DataFrame:
    """Return one row a recording: its first judged frame's, with the mean of the judged frames' scores.

    A recording of which under half was judged is refused. A row with no video stands alone. A recording whose
    frames differ in the column `group_by` is in no group.
    """
    require_videos(scores["video"])
    # Datasets reuse a name such as 000_003 under each attack type, source and subject.
    keys = [scores[name] for name in ("video", "label", "attack_type", "source", "subject")]
    alone = np.where(scores["video"] == "", np.arange(len(scores)), -1)
    recording = scores.groupby([*keys, alone], sort=False, dropna=False).ngroup()
    judged = ~is_refused(scores)
    groups = scores.select_dtypes("float").where(judged, axis=0).groupby(recording)
    with np.errstate(invalid="ignore"):
        # Rounding must not lift the mean of equal scores over a threshold that they lie on.
        means = groups.transform("mean").clip(groups.transform("min"), groups.transform("max"))
    too_few = judged.groupby(recording).transform("mean") < 0.5
    means[too_few] = np.nan
    means.loc[too_few, SCORE_COLUMN] = _REFUSED_SCORE
    if REASON_COLUMN in scores:
        means[REASON_COLUMN] = scores[REASON_COLUMN].mask(too_few & judged, _TOO_FEW_FRAMES)
    if group_by and group_by not in means:
        means[group_by] = scores[group_by].where(scores[group_by].groupby(recording).transform("nunique") == 1, "")
    return scores.assign(**means).loc[judged.groupby(recording).idxmax()]


def _labels(words: pd.Series, path: Path, live_label: str | None) -> tuple[pd.Series, pd.Series]:
    """Read labels as a manifest's are read. Return them, and the attack type that a word such as "print" implies."""
    if (words == "").any():
        raise DataError(f"{path}, line {(words == '').idxmax()}: the label is empty. Fill it in, or remove the row.")
    distinct = words.drop_duplicates()
    entries = [Entry("", word, line=line) for line, word in distinct.items()]
    listing = Listing("scores", str(path), path.stem, path.parent, entries, live_label)
    read = pd.DataFrame(label_entries(listing, entries), index=distinct)
    return words.map(read["label"]), words.map(read["attack_type"].fillna("").astype(str))


def _numbers(cells: pd.Series, path: str | Path) -> pd.Series:
    text = cells.str.replace("\N{MINUS SIGN}", "-")
    with_comma = text[text.str.contains(",", regex=False)]
    # Commas are decimal marks, unless points are in use too, or each of them could as well mark thousands.
    if not with_comma.str.fullmatch(_THOUSANDS).all() and not text.str.contains(".", regex=False).any():
        text = text.str.replace(",", ".")
    numbers = text.where(text.str.fullmatch(_NUMBER), "nan").astype("float64[pyarrow]").astype(np.float64)
    broken = ~np.isfinite(numbers)
    if broken.any():
        line = broken.idxmax()
        raise DataError(
            f"{path}, line {line}: the score {cells.loc[line][:40]!r} is not a finite number. "
            "Write it as in 0.93, or give a `reason` if the detector refused the picture."
        )
    return numbers


def _unescape(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.match(f"'{FORMULA_START}"), cells.str.slice(1))
