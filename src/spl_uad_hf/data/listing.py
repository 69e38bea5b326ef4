"""What a dataset says about its files, and what its labels mean. Which number is live is never guessed."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.labels import ATTACK, LIVE, parse_attack_type, parse_label

ListedBox = tuple[float, ...]  # x, y, width, height. Empty where a box was listed but is of no use.
_EXAMPLES_IN_A_MESSAGE = 3


class Region(NamedTuple):
    """One of a picture's boxes, which may be drawn around a face or around the phone or sheet that shows it."""

    boxes: tuple[ListedBox, ...]
    number: int
    in_fractions: bool

    @property
    def own(self) -> ListedBox:
        return self.boxes[self.number]


class Problem(NamedTuple):
    """One finding: a `kind` for programs, a sentence for people, and every file, subject or video concerned."""

    kind: str
    message: str
    items: tuple[str, ...] = ()


def problem(kind: str, sentence: str, found: Iterable[str]) -> Iterator[Problem]:
    """Yield a problem that counts what was found and names the first few, if anything was."""
    if items := tuple(found):
        # `repr` keeps a name's control characters from reaching the terminal.
        examples = ", ".join(item if kind == "unreadable" else repr(item) for item in items[:_EXAMPLES_IN_A_MESSAGE])
        more = ", ..." if len(items) > _EXAMPLES_IN_A_MESSAGE else "."
        yield Problem(kind, f"{len(items):,} {sentence}: {examples}{more}", items)


def files_outside(dataset: str, paths: Sequence[str]) -> Iterator[Problem]:
    """Yield the problem of media that lie beside a dataset, such as the plots of a project."""
    if paths:
        folders = Counter(path.rpartition("/")[0] or "." for path in paths)
        largest = ", ".join(f"{count:,} in {name!r}" for name, count in folders.most_common(_EXAMPLES_IN_A_MESSAGE))
        more = ", ..." if len(folders) > _EXAMPLES_IN_A_MESSAGE else "."
        message = f"The dataset is {dataset!r}. {len(paths):,} file(s) beside it are left out: {largest}{more}"
        message += " To read one of these folders, give it as data."
        yield Problem("left_out", message, tuple(paths))


class Entry(NamedTuple):
    """One presentation, as a reader found it.

    Attributes:
        path: As listed, and relative to the listing's root.
        label: The dataset's own word or number. None where it gives none.
        split: None where the dataset has no splits.
        group: A folder that may be a person or a clip, so that its files stay on one side of a carved split.
        private: Which of `attack_type` and `source` were taken from a path, and so are never published.
        origin: The list or the part of the dataset that it stands in, if the dataset has several.
        line: Its line or row there, for messages.
        fault: What is wrong with that line. It is raised only when the entry's split is loaded.
        file: Where the file is, if not at `path`.
        examined: The digest and findings of a row that `load_faces` returned earlier.
        other_columns: The rest of its row in a table, as JSON.
        region: Takes the place of `box`.
        class_name: That of its region, as the dataset spells it.
    """

    path: str
    label: str | None
    split: str | None = None
    attack_type: str | None = None
    subject: str | None = None
    video: str | None = None
    source: str | None = None
    box: ListedBox | None = None
    group: str | None = None
    private: tuple[str, ...] = ()
    origin: str | None = None
    line: int | None = None
    fault: str | None = None
    file: str | None = None
    examined: tuple[str | None, str] | None = None
    other_columns: str | None = None
    region: Region | None = None
    class_name: str | None = None


@dataclass
class Listing:
    """One dataset's entries.

    Attributes:
        layout: The kind of data that was recognised.
        origin: What the user gave, for messages.
        name: A short name that holds no local path.
        live_label: The value that means live, where labels are not words that we know.
        complete: Fills in what is costly to learn about an entry. It runs only for the splits that are loaded.
        notes: What the reader has left out.
        excluded: How many of a folder's files each `--exclude` has kept from the reader.
    """

    layout: str
    origin: str
    name: str
    root: Path
    entries: list[Entry]
    live_label: str | None = None
    has_protocols: bool = False
    complete: Callable[[Entry], Entry] | None = None
    line_word: str = "line"
    notes: list[Problem] = field(default_factory=list)
    excluded: Counter[str] = field(default_factory=Counter)

    def locate(self, entry: Entry) -> Path:
        return self.root / (entry.file or entry.path.replace("\\", "/"))

    def place(self, entry: Entry) -> str:
        """Say where an entry stands, for a message."""
        if entry.line is None:
            return f"{self.origin}, {entry.path!r}"
        return f"{entry.origin or self.origin}, {self.line_word} {entry.line}"


def needs_live_label(listing: Listing) -> bool:
    """Tell whether `--live_label` would change how a dataset is read."""
    return any(label is not None and parse_label(label) is None for label in {e.label for e in listing.entries})


def label_entries(listing: Listing, entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries with one of `LABELS` or None, and with an attack type for attacks alone."""
    meanings = _meanings(listing, entries, listing.live_label)
    labelled = []
    for entry in entries:
        label = None if entry.label is None else meanings[entry.label]
        attack_type = _attack_type(entry.attack_type, entry.label)
        if label == LIVE and attack_type and parse_label(attack_type) and not parse_label(entry.label or ""):
            raise DataError(
                f"{listing.place(entry)}: the label {entry.label!r} is read as live, but the attack type is "
                f"{attack_type!r}. Is --live_label the wrong way round?"
            )
        labelled.append(entry._replace(label=label, attack_type=None if label == LIVE else attack_type))
    return labelled


def _meanings(listing: Listing, entries: Iterable[Entry], live_label: str | None) -> dict[str, str]:
    examples: dict[str, Entry] = {}
    for entry in entries:
        if entry.label is not None:
            examples.setdefault(entry.label, entry)
    meanings = {text: label for text in examples if (label := parse_label(text))}
    unknown = [text for text in examples if text not in meanings]
    if not unknown:
        return meanings
    if live_label is None:
        raise DataError(f"{listing.place(examples[unknown[0]])}: {_why_unknown(unknown[0], examples[unknown[0]])}")
    if parse_label(live_label) not in (None, LIVE):
        raise SettingsError(f"--live_label {live_label} names an attack. Give the value that means live.")
    live = _plain(live_label)
    values = {_plain(text) for text in {entry.label for entry in listing.entries} if text}
    if live not in values and len(values) > 1:
        raise DataError(f"{listing.origin} has no label {live_label!r}, only {sorted(values)[:20]}. Set --live_label.")
    for text in unknown:
        if _plain(text) == "-1" and {"0", "1"} <= values:
            raise DataError(
                f"{listing.place(examples[text])}: beside 0 and 1, the label -1 may mean an attack or no label. "
                "Write attack, or leave it empty."
            )
        if _is_number(live) and not _is_number(_plain(text)):
            raise DataError(f"{listing.place(examples[text])}: the label {text!r} is no number, unlike --live_label.")
    return meanings | {text: LIVE if _plain(text) == live else ATTACK for text in unknown}


def _why_unknown(text: str, example: Entry) -> str:
    if _is_number(_plain(text)):
        return (
            f"the label {text!r} is ambiguous, because datasets disagree on which value is live. "
            "Say which, as in --live_label 0 or --live_label 1."
        )
    if example.class_name:
        return (
            f"the class {text!r} is not known as live or as an attack. Leave it out with --exclude, "
            "or name the live class with --live_label, which makes the unknown ones attacks."
        )
    return (
        f"{text!r} is not a label. Use live, physical, digital or attack, "
        "or say with --live_label which value is live."
    )


def _plain(text: str) -> str:
    """Give "1", "+1", "1.0" and "True" one spelling."""
    text = text.strip().casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    return f"{float(text.replace(',', '.')) + 0:g}" if _is_number(text) else text


def _is_number(text: str) -> bool:
    # Not a bare `float`, which reads "1_0_2" and "nan".
    return text.replace(",", ".").replace(".", "", 1).removeprefix("+").removeprefix("-").isdecimal()


@functools.lru_cache(maxsize=1024)
def _attack_type(stated: str | None, label: str | None) -> str | None:
    if not stated or parse_label(stated) == LIVE:
        return parse_attack_type(label or "")
    return stated.casefold()
