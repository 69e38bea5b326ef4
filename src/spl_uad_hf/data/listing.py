"""What a dataset says about its files, before any of them is opened."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ListedBox = tuple[float, ...]  # x, y, width, height. Empty where a box was listed but is of no use.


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


@dataclass
class Listing:
    """One dataset's entries.

    Attributes:
        layout: The kind of data that was recognised.
        origin: What the user gave, for messages.
        name: A short name that holds no local path.
        live_label: The value that means live, where labels are not words that we know.
        complete: Fills in what is costly to learn about an entry. It runs only for the splits that are loaded.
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

    def locate(self, entry: Entry) -> Path:
        return self.root / (entry.file or entry.path.replace("\\", "/"))

    def place(self, entry: Entry) -> str:
        """Say where an entry stands, for a message."""
        if entry.line is None:
            return f"{self.origin}, {entry.path!r}"
        return f"{entry.origin or self.origin}, {self.line_word} {entry.line}"
