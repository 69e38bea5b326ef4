"""`Layout`, and what the readers of public datasets share: list files, protocols and the files on disk."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.tables import read_text
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.media.files import VIDEO_SUFFIXES, list_media


class Layout(ABC):
    """A public dataset as it unpacks, in the folder `root`. A subclass is found without being registered.

    Attributes:
        name: The dataset's own, which becomes the `source` of its rows.
        live_label: The value that means live, where entries keep the dataset's numbers because releases differ.
    """

    name: str
    live_label: str | None = None

    def __init__(self, root: Path) -> None:
        self.root = root

    def matches(self) -> bool:
        """Tell whether the folder is in this layout."""
        return bool(self.protocols())

    def protocols(self) -> Collection[str]:
        """Return the names of the protocols on disk."""
        return ()

    @abstractmethod
    def read(self, protocol: str) -> Iterable[Entry]:
        """Yield an entry for each file. `protocol` is one of `protocols`, or empty where there are none."""

    def complete(self, entry: Entry) -> Entry:
        """Add what costs a read for each entry. It runs only for the splits that are loaded."""
        return entry


def list_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line with content, with one space between its fields."""
    for number, line in enumerate(io.StringIO(read_text(file)), 1):
        if text := " ".join(re.sub(r'[,;"]', " ", line).split()):
            yield number, text


def read_list(
    file: Path, split: str, pattern: str, example: str, make_entry: Callable[[re.Match[str]], Entry]
) -> Iterator[Entry]:
    """Yield an entry for each line. One that does not match gets a fault, which stops only its own split."""
    origin, expected = str(file), re.compile(pattern, re.IGNORECASE)
    number = 0
    for number, text in list_lines(file):
        if match := expected.fullmatch(text):
            entry = make_entry(match)
        else:
            entry = Entry(text, None, fault=f"expected a line like {example!r}, but found {text[:80]!r}.")
        yield entry._replace(split=entry.split or split, origin=origin, line=number)
    if not number:
        yield Entry(file.name, None, split, origin=origin, line=1, fault="the list is empty. Download it again.")


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise DataError(f"{file}, line {error.lineno}: not valid JSON. Download the file again.") from error


def choose_protocol(root: Path, offered: Collection[str], wanted: str | int | None) -> str:
    """Return the protocol that the user named, or the only one."""
    chosen = [name for name in offered if wanted is None or _plain_protocol(name) == _plain_protocol(str(wanted))]
    if len(chosen) == 1:
        return chosen[0]
    cause = "has several protocols" if wanted is None else f"has no protocol {wanted!r}"
    raise SettingsError(f"{root} {cause}. Choose with --protocol: {', '.join(sorted(offered))}.")


def media_paths(root: Path, folder: str = "") -> list[str]:
    """Return the pictures and videos in a folder of `root`, relative to `root`."""
    return (
        [file.relative_to(root).as_posix() for file in list_media(root / folder)] if (root / folder).is_dir() else []
    )


def video_paths(root: Path, folder: str = "") -> list[str]:
    """Return the videos alone: people leave extracted frames beside them."""
    return [path for path in media_paths(root, folder) if has_video_suffix(path)]


def has_video_suffix(path: str) -> bool:
    return path.lower().endswith(tuple(VIDEO_SUFFIXES))


def misnamed(path: str, split: str | None, example: str) -> Entry:
    """Return the entry of a file whose name should have given its label."""
    return Entry(path, None, split, fault=f"expected a name like {example!r}. Move the file out of the dataset.")


def _plain_protocol(name: str) -> str:
    return re.sub(r"^p(rotocol)?[ _-]?(?=\d)", "", name.casefold()).replace("_", ".").replace("-", ".")
