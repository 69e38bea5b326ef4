"""Read any detector's score file, and write our own."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from spl_uad_hf.data.labelling import label_entries
from spl_uad_hf.data.listing import Entry, Listing
from spl_uad_hf.data.tables import column_name, read_table
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.text import FORMULA_START

SCORE_COLUMN = "attack_score"
TEXT_COLUMNS = ("path", "attack_type", "subject", "video", "source")
BRANCH_COLUMNS = tuple(f"{family}_log_odds" for family in FAMILIES)

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"


def read_scores(path: str | Path, *, score_column: str = SCORE_COLUMN, live_label: str | None = None) -> pd.DataFrame:
    """Return `label` (one of `LABELS`), `attack_score` and `TEXT_COLUMNS`, indexed by line number."""
    score_column = column_name(score_column)
    table = read_table(path, ("label", score_column), TEXT_COLUMNS)
    labels, implied_types = _labels(table["label"], Path(path), live_label)
    scores = pd.DataFrame({"label": labels, SCORE_COLUMN: _numbers(table[score_column], path)})
    for name in TEXT_COLUMNS:
        scores[name] = _unescape(table[name]) if name in table else ""
    scores["attack_type"] = scores["attack_type"].where(scores["attack_type"] != "", implied_types)
    return unify_names(scores)


def unify_names(scores: pd.DataFrame) -> pd.DataFrame:
    """Spell attack types and sources that differ only in case or Unicode form as most of their rows do."""

    def unify(names: pd.Series) -> pd.Series:
        usual: dict[str, str] = {}
        spellings = {
            name: usual.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
            for name in names.value_counts().index
        }
        return names.map(spellings) if len(usual) < len(spellings) else names

    return scores.assign(attack_type=unify(scores["attack_type"]), source=unify(scores["source"]))


def write_scores(scores: pd.DataFrame, path: Path) -> None:
    """Write a CSV that `read_scores` reads back exactly, and in which a spreadsheet finds no formula."""
    escaped = {name: scores[name].str.replace(f"^({FORMULA_START})", r"'\1", regex=True) for name in TEXT_COLUMNS}
    scores.assign(**escaped).to_csv(path, index=False, encoding="utf-8", lineterminator="\n")


def require_videos(names: Iterable[str | None]) -> None:
    """Refuse to average by video where no row names one."""
    if not any(names):
        raise DataError("--per_video needs a `video` column that names each frame's recording, and there is none.")


def average_by_video(scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row a recording: its first frame's, with the mean of its scores. A row with no video stands alone."""
    require_videos(scores["video"])
    # Datasets reuse a name such as 000_003 under each attack type, source and subject.
    keys = [scores[name] for name in ("video", "label", "attack_type", "source", "subject")]
    alone = np.where(scores["video"] == "", np.arange(len(scores)), -1)
    groups = scores.select_dtypes("float").groupby([*keys, alone], sort=False)
    with np.errstate(invalid="ignore"):
        # Rounding must not lift the mean of equal scores over a threshold that they lie on.
        means = groups.transform("mean").clip(groups.transform("min"), groups.transform("max"))
    return scores.assign(**means)[groups.cumcount() == 0]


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
            "Write it as in 0.93, or remove the row and report it as a failure."
        )
    return numbers


def _unescape(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.match(f"'{FORMULA_START}"), cells.str.slice(1))
