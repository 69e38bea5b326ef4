"""Public datasets of prints, screens and masks."""

import functools
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from spl_uad_hf.data.layouts.base import Layout, list_lines, media_paths, misnamed, read_json, read_list, video_paths
from spl_uad_hf.data.listing import Entry
from spl_uad_hf.errors import DataError, MediaError
from spl_uad_hf.labels import LIVE, PHYSICAL, TEST, TRAIN, VALIDATION, parse_split, split_name
from spl_uad_hf.media.pictures import describe_picture

logger = logging.getLogger(__name__)


class CasiaFasd(Layout):
    """`train_release/<subject>/HR_1.avi`."""

    name = "CASIA-FASD"
    _NAMES_OF_TYPE: Mapping = {None: "1 2 HR_1", "print": "3 4 HR_2", "cutout": "5 6 HR_3", "replay": "7 8 HR_4"}
    _TYPE_OF_NAME: Mapping = {
        name: attack_type for attack_type, names in _NAMES_OF_TYPE.items() for name in names.split()
    }

    def matches(self) -> bool:
        return any(next(self.root.glob(f"{split}_release/**/*.avi"), None) for split in (TRAIN, TEST))

    def read(self, protocol: str) -> Iterator[Entry]:
        for split in (TRAIN, TEST):
            for path in video_paths(self.root, f"{split}_release"):
                name = Path(path).stem.upper()
                if name in self._TYPE_OF_NAME:
                    attack_type = self._TYPE_OF_NAME[name]
                    # Both splits number their people from 1.
                    subject = f"{split}-{Path(path).parent.name}"
                    yield Entry(path, PHYSICAL if attack_type else LIVE, split, attack_type, subject)
                else:
                    yield misnamed(path, split, "HR_1.avi")


class CelebASpoof(Layout):
    """`Data/train/<subject>/spoof/000001.jpg`, labelled in `metas/`, with a box beside each picture."""

    name = "CelebA-Spoof"
    _BOX_GRID = 224
    _TYPE_INDEX, _LABEL_INDEX = 40, 43
    # Photo, poster and A4; three cuts of paper; a PC, a tablet and a phone; a mask of no stated material.
    _TYPE_OF_CODE: Mapping = dict(enumerate(["print"] * 3 + ["cutout"] * 3 + ["replay"] * 3 + ["mask"], start=1))

    def matches(self) -> bool:
        return (self.root / "Data").is_dir() and bool(self.protocols())

    def protocols(self) -> set[str]:
        return {
            file.parent.relative_to(self.root / "metas").as_posix()
            for file in (self.root / "metas").rglob("t*_label.*")
        }

    def read(self, protocol: str) -> Iterator[Entry]:
        for split in (TRAIN, TEST):
            annotations = self.root / "metas" / protocol / f"{split}_label.json"
            if annotations.is_file():
                yield from self._read_annotations(annotations, split)
            elif (plain := annotations.with_suffix(".txt")).is_file():
                example = "Data/train/1/live/000001.jpg 0"
                yield from read_list(
                    plain, split, r"(\S+) ([01])", example, lambda line: self._entry(line[1], line[2] == "1")
                )

    def complete(self, entry: Entry) -> Entry:
        """Add the box, which is stored on a 224 x 224 grid whatever the picture's size."""
        picture = self.root / entry.path.replace("\\", "/")
        box_file = picture.with_name(f"{picture.stem}_BB.txt")
        if not box_file.is_file():
            return entry
        try:
            _, first_line = next(list_lines(box_file), (0, ""))
            x, y, width, height = (float(value) / self._BOX_GRID for value in first_line.split()[:4])
            _, columns, rows = describe_picture(picture)
        except (ValueError, DataError, MediaError):
            return entry._replace(box=())
        return entry._replace(box=(x * columns, y * rows, width * columns, height * rows))

    def _read_annotations(self, file: Path, split: str) -> Iterator[Entry]:
        annotations = read_json(file)
        if not isinstance(annotations, dict):
            raise DataError(f"{file} should map each picture to 44 numbers. Download it again.")
        for path, values in annotations.items():
            if (
                isinstance(values, list)
                and len(values) == self._LABEL_INDEX + 1
                and values[self._LABEL_INDEX] in (0, 1)
            ):
                attack_type = self._TYPE_OF_CODE.get(values[self._TYPE_INDEX])
                # Some spoofs are filed as live, so either sign of an attack counts.
                entry = self._entry(path, bool(values[self._LABEL_INDEX] or attack_type))
                yield entry._replace(split=split, attack_type=attack_type)
            else:
                yield Entry(
                    path, None, split, fault=f"{file.name} should give it 44 numbers, of which the last is 0 or 1."
                )

    def _entry(self, path: str, is_attack: bool) -> Entry:
        folders = path.replace("\\", "/").split("/")
        return Entry(path, PHYSICAL if is_attack else LIVE, subject=folders[-3] if len(folders) > 2 else None)


class LccFasd(Layout):
    """`LCC_FASD_training/{real,spoof}/..._id12_s0_45.png`, or flat with `real` or `spoof` before each name."""

    name = "LCC-FASD"
    _SPLIT_OF_FOLDER: Mapping = {
        "LCC_FASD_training": TRAIN,
        "LCC_FASD_development": VALIDATION,
        "LCC_FASD_evaluation": TEST,
    }
    _LABEL_OF_WORD: Mapping = {"real": LIVE, "spoof": PHYSICAL}  # The files do not say which physical attack.
    _RECORDING = re.compile(r"(.*_(id\d+)_s\d+)_\d+[^/]*")

    def matches(self) -> bool:
        return any((self.root / folder).is_dir() for folder in self._SPLIT_OF_FOLDER)

    def read(self, protocol: str) -> Iterator[Entry]:
        for folder, split in self._SPLIT_OF_FOLDER.items():
            for path in media_paths(self.root, folder):
                if word := re.search(r"/(real|spoof)", path, re.IGNORECASE):
                    recording = self._RECORDING.fullmatch(path)
                    video, subject = recording.groups() if recording else (None, None)
                    yield Entry(path, self._LABEL_OF_WORD[word[1].lower()], split, subject=subject, video=video)
                else:
                    yield misnamed(path, split, "real/name.png")


class MsuMfsd(Layout):
    """`scene01/real/real_client001_android_SD_scene01.mp4`, split by two lists of subjects."""

    name = "MSU-MFSD"
    _VIDEO_NAME = re.compile(
        r"(real|attack)_client(\d+)_[a-z]+_SD_(ipad_video_|iphone_video_|printed_photo_)?scene\d+"
    )

    def matches(self) -> bool:
        return (self.root / "train_sub_list.txt").is_file() and (self.root / "test_sub_list.txt").is_file()

    def read(self, protocol: str) -> Iterator[Entry]:
        # Test comes last, so that a subject in both lists is never trained on.
        split_of = {
            subject: split
            for split in (TRAIN, TEST)
            for subject in self._subjects(self.root / f"{split}_sub_list.txt")
        }
        for path in video_paths(self.root):
            name = self._VIDEO_NAME.fullmatch(Path(path).stem)
            if name is None:
                yield misnamed(path, TRAIN, "real_client001_android_SD_scene01.mp4")
            elif (subject := int(name[2])) not in split_of:
                logger.warning("%r is left out: its subject is in neither list.", path)
            elif name[1] == "real":
                yield Entry(path, LIVE, split_of[subject], subject=f"client{subject:03}")
            else:
                attack_type = "print" if name[3] == "printed_photo_" else "replay"
                yield Entry(path, PHYSICAL, split_of[subject], attack_type, f"client{subject:03}")

    def _subjects(self, file: Path) -> Iterator[int]:
        lines = list(list_lines(file))
        if not lines:
            raise DataError(f"{file}, line 1: the list is empty. Download it again.")
        for line, text in lines:
            for number in text.split():
                if not number.isdecimal():
                    raise DataError(f"{file}, line {line}: expected a subject's number, but found {text[:80]!r}.")
                yield int(number)


class Nuaa(Layout):
    """`raw/ClientRaw/<subject>/<subject>_<glasses>_<position>_<session>_<frame>.jpg`, with four lists."""

    name = "NUAA"
    # Mirrors put their own folders in front and add their own pictures. The crops have eye positions behind.
    _LINE = r"(?:.*[/\\])?(\d+)[/\\](([^/\\]+?)[ _(]*\d*\)?\.(?:jpe?g|bmp|png))(?: [-\d. ]+)?"

    def protocols(self) -> dict[str, Path]:
        """Return the folder of each variant on disk: raw, face or normalized."""
        clients = [*self.root.glob("*/Client*"), *self.root.glob("Client*")]
        return {
            variant.lower(): folder.parent
            for folder in clients
            if (variant := folder.name.removeprefix("Client")) in ("Raw", "Face", "Normalized")
        }

    def read(self, protocol: str) -> Iterator[Entry]:
        parent = self.protocols()[protocol]
        for split in (TRAIN, TEST):
            for role, label in (("Client", LIVE), ("Imposter", PHYSICAL)):
                name = f"{role.lower()}_{split}_{protocol}.txt"
                file = self.root / name if (self.root / name).is_file() else parent / name
                folder = (parent / f"{role}{protocol.title()}").relative_to(self.root).as_posix()
                make_entry = functools.partial(self._entry, folder, label)
                yield from read_list(file, split, self._LINE, r"0001\0001_00_00_01_2.jpg", make_entry)

    def _entry(self, folder: str, label: str, line: re.Match[str]) -> Entry:
        subject, name, recording = line.groups()
        attack_type = None if label == LIVE else "print"
        return Entry(f"{folder}/{subject}/{name}", label, None, attack_type, subject, video=f"{folder}/{recording}")


class OuluNpu(Layout):
    """`Train_files/<phone>_<session>_<user>_<access>.avi`, with lists in `Protocols/`."""

    name = "OULU-NPU"
    _PARTS = ("Train", "Dev", "Test")
    _VIDEO_NAME = r"[1-6]_[1-3]_\d\d_[1-5]"
    _TYPE_OF_ACCESS: Mapping = {"2": "print", "3": "print", "4": "replay", "5": "replay"}

    def matches(self) -> bool:
        return any(next(self.root.glob(f"{part}_files/**/?_?_??_?.avi"), None) for part in self._PARTS)

    def protocols(self) -> dict[str, dict[str, Path]]:
        """Return each protocol's lists. The second fold of protocol 3 is "3.2"."""
        lists: dict[str, dict[str, Path]] = {}
        for part in self._PARTS:
            for file in self.root.glob(f"Protocols/**/Protocol_*/{part}*.txt"):
                if name := re.fullmatch(rf"Protocol_(\d+)/{part}(?:_(\d+))?", f"{file.parent.name}/{file.stem}"):
                    lists.setdefault(".".join(filter(None, name.groups())), {})[part] = file
        return lists

    def read(self, protocol: str) -> Iterator[Entry]:
        """With no lists on disk, the three folders are the splits."""
        for part in self._PARTS:
            split, paths = split_name(part), video_paths(self.root, f"{part}_files")
            if not protocol:
                yield from (self._entry(path)._replace(split=split) for path in paths)
            elif file := self.protocols()[protocol].get(part):
                make_entry = functools.partial(self._listed_entry, part, {Path(path).stem: path for path in paths})
                yield from read_list(file, split, rf"(\+?1|-[12]) ({self._VIDEO_NAME})", "+1,1_1_01_1", make_entry)

    def _listed_entry(self, part: str, paths: dict[str, str], line: re.Match[str]) -> Entry:
        sign, name = line.groups()
        entry = self._entry(paths.get(name, f"{part}_files/{name}.avi"))
        if sign.startswith("-") == (entry.label == LIVE):
            return entry._replace(fault=f"the label {sign} contradicts the name {name}. Download the list again.")
        return entry

    def _entry(self, path: str) -> Entry:
        name = Path(path).stem
        if not re.fullmatch(self._VIDEO_NAME, name):
            return misnamed(path, None, "1_1_01_1.avi")
        _, _, user, access = name.split("_")
        return Entry(
            path, LIVE if access == "1" else PHYSICAL, attack_type=self._TYPE_OF_ACCESS.get(access), subject=user
        )


class ReplayAttack(Layout):
    """`train/real/client001_....mov` and `train/attack/fixed/attack_print_client001_....mov`."""

    name = "Replay-Attack"
    _LIVE_NAME = re.compile(r"(client\d+)_session\d+_.*")
    _ATTACK_NAME = re.compile(r"attack_(print|mobile|highdef)_(client\d+)_session\d+_.*")

    def matches(self) -> bool:
        return any(
            next(folder.glob("real/client*_session*_webcam_*.mov"), None) for folder, _ in self._split_folders()
        )

    def read(self, protocol: str) -> Iterator[Entry]:
        """`enroll/` is for face recognition, and is left out."""
        for folder, split in self._split_folders():
            for path in video_paths(self.root, f"{folder.name}/real"):
                name = self._LIVE_NAME.fullmatch(Path(path).stem)
                yield (
                    Entry(path, LIVE, split, subject=name[1])
                    if name
                    else misnamed(path, split, "client001_session01_...")
                )
            for path in video_paths(self.root, f"{folder.name}/attack"):
                if name := self._ATTACK_NAME.fullmatch(Path(path).stem):
                    yield Entry(path, PHYSICAL, split, "print" if name[1] == "print" else "replay", subject=name[2])
                else:
                    yield misnamed(path, split, "attack_print_client001_session01_...")

    def _split_folders(self) -> Iterator[tuple[Path, str]]:
        for folder in sorted(self.root.iterdir()):
            if split := parse_split(folder.name.removeprefix("replayattack-")):
                yield folder, split
