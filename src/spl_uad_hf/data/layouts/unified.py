"""Public datasets with both physical and digital attacks."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from spl_uad_hf.data.layouts.base import Layout, read_list
from spl_uad_hf.data.listing import Entry
from spl_uad_hf.labels import FAMILY_OF_TYPE, LIVE, TEST, TRAIN, VALIDATION, split_name


class UniAttackData(Layout):
    """As given out for the 2024 challenge: `p1/dev/000001.jpg 0`."""

    name = "UniAttackData"
    live_label = "0"  # A later release is reported to have it the other way round.
    _PARTS = ("train", "dev", "test")
    _LINE = r"(\S+\.[a-z]+)(?: ([01]))?"

    def protocols(self) -> set[str]:
        return {folder.name for folder in self._protocol_folders()}

    def read(self, protocol: str) -> Iterator[Entry]:
        folders = [folder for folder in self._protocol_folders() if folder.name == protocol]
        for part in self._PARTS:
            # The dev labels came with phase 2, and their pictures with phase 1.
            lists = [folder / name for name in (f"{part}_label.txt", f"{part}.txt") for folder in folders]
            if file := next(filter(Path.is_file, lists), None):
                phase = next((folder for folder in folders if (folder / part).is_dir()), file.parent).parent
                for entry in read_list(file, split_name(part), self._LINE, "p1/dev/000001.jpg 0", self._entry):
                    yield entry._replace(file=str(phase / entry.path.replace("\\", "/")))

    def _protocol_folders(self) -> list[Path]:
        """The user may give the whole download, one phase, or one protocol's folder."""
        root = self.root.resolve()
        return [
            folder
            for folder in (root, *sorted(root.glob("p*")), *sorted(root.glob("phase*/p*")))
            if re.fullmatch(r"p\d(\.\d)?", folder.name)
            and any((folder / f"{part}{ending}.txt").is_file() for part in self._PARTS for ending in ("", "_label"))
        ]

    def _entry(self, line: re.Match[str]) -> Entry:
        return Entry(line[1], line[2])


class UniAttackDataPlus(Layout):
    """The paper's dataset: `Data-train/00000.png 1_0_2`."""

    name = "UniAttackData+"
    _LIVE_CODE = "0_0_0"
    _TYPE_OF_CODE: Mapping = {
        "1_0_0": "print",
        "1_0_1": "replay",
        "1_0_2": "cutout",
        "1_1_0": "transparent_mask",
        "1_1_1": "plaster_mask",
        "1_1_2": "resin_mask",
        "2_0_0": "attribute_edit",
        "2_0_1": "face_swap",
        "2_0_2": "video_driven",
        "2_1_0": "pixel_adversarial",
        "2_1_1": "semantic_adversarial",
        "2_2_0": "id_consistent_generation",
        "2_2_1": "style_generation",
        "2_2_2": "prompt_generation",
    }
    _LIST_NAME = re.compile(r"protocol-(?:val-(?=test))?(train|val|test)(?:[-_]\w*label\w*)?\.txt", re.IGNORECASE)
    _LINE = rf"((?:\./)?Data-(train|val|test)[/\\]\S+)(?: ({'|'.join([_LIVE_CODE, *_TYPE_OF_CODE])}))?"

    def matches(self) -> bool:
        return any(self._lists())

    def read(self, protocol: str) -> list[Entry]:
        """Merge the lists: copies name them differently, and one may hold the labels that another lacks."""
        folders = {
            folder.name: folder.parent.relative_to(self.root)
            for folder in self._in_phases("Data-*")
            if folder.is_dir()
        }
        entries: dict[str, Entry] = {}
        # The official lists have the shortest names, and a submission keeps their order.
        for file, split in sorted(self._lists(), key=lambda found: (len(found[0].name), found[0])):
            for entry in read_list(file, split, self._LINE, "Data-train/00000.png 1_0_2", self._entry):
                path = Path(entry.path.replace("\\", "/"))
                entry = entry._replace(file=str(folders.get(path.parent.name, Path()) / path))
                entries[str(path)] = self._merge(entries.get(str(path), entry), entry)
        return sorted(entries.values(), key=lambda entry: (TRAIN, VALIDATION, TEST).index(str(entry.split)))

    def _lists(self) -> Iterator[tuple[Path, str]]:
        for file in self._in_phases("[Pp]rotocol-*.txt"):
            if name := self._LIST_NAME.fullmatch(file.name):
                yield file, split_name(name[1])

    def _in_phases(self, pattern: str) -> list[Path]:
        return [*sorted(self.root.glob(f"phase*/{pattern}")), *sorted(self.root.glob(pattern))]

    def _entry(self, line: re.Match[str]) -> Entry:
        path, split, code = line.groups()
        if code in self._TYPE_OF_CODE:
            return Entry(path, FAMILY_OF_TYPE[self._TYPE_OF_CODE[code]], split_name(split), self._TYPE_OF_CODE[code])
        return Entry(path, LIVE if code == self._LIVE_CODE else None, split_name(split))

    def _merge(self, earlier: Entry, later: Entry) -> Entry:
        if earlier.fault or later.label is None:
            return earlier
        if earlier.label and (earlier.label, earlier.attack_type) != (later.label, later.attack_type):
            return later._replace(
                fault=f"{earlier.origin}, line {earlier.line}, gives this file another code. Remove one."
            )
        return later
