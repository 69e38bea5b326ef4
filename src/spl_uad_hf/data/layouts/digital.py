"""Public datasets of swapped and re-enacted faces."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from spl_uad_hf.data.layouts.base import Layout, read_json, read_list, video_paths
from spl_uad_hf.data.listing import Entry
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import DIGITAL, LIVE, TEST, TRAIN, split_name

logger = logging.getLogger(__name__)


class CelebDf(Layout):
    """Three folders of videos, and a test list in which 1 is real: `1 YouTube-real/00170.mp4`."""

    name = "Celeb-DF"
    _FAKES = "Celeb-synthesis"
    _FOLDERS = ("Celeb-real", "YouTube-real", _FAKES)
    _LINE = rf"([01]) ({'|'.join(_FOLDERS)})[/\\](\S+)"

    def matches(self) -> bool:
        return (self.root / self._FAKES).is_dir()

    def read(self, protocol: str) -> Iterator[Entry]:
        """Train is every video that the test list does not name."""
        example = "1 YouTube-real/00170.mp4"
        test = list(read_list(self.root / "List_of_testing_videos.txt", TEST, self._LINE, example, self._listed_entry))
        # A spoilt list may have named a test video, which must not slip into train.
        yield from (entry._replace(split=TRAIN) for entry in test if entry.fault)
        held_out = {entry.path.casefold() for entry in test}
        for folder in self._FOLDERS:
            yield from (
                self._entry(path, TRAIN) for path in video_paths(self.root, folder) if path.casefold() not in held_out
            )
        yield from test

    def _listed_entry(self, line: re.Match[str]) -> Entry:
        number, folder, name = line.groups()
        entry = self._entry(f"{folder}/{name}", TEST)
        if (number == "1") != (entry.label == LIVE):
            return entry._replace(
                fault=f"the label {number} contradicts the folder {folder}. In this list, 1 is real."
            )
        return entry

    def _entry(self, path: str, split: str) -> Entry:
        # In `id0_id16_0000`, the first id is the person whose recording was altered.
        subject = Path(path).stem.partition("_")[0]
        if path.casefold().startswith(self._FAKES.casefold()):
            return Entry(path, DIGITAL, split, "face_swap", subject)
        return Entry(path, LIVE, split, subject=subject)


class FaceForensics(Layout):
    """`manipulated_sequences/<method>/c23/videos/<target>_<source>.mp4`, split by pairs of videos."""

    name = "FaceForensics++"
    _TYPE_OF_METHOD: Mapping = {
        "Deepfakes": "face_swap",
        "FaceSwap": "face_swap",
        "FaceShifter": "face_swap",
        "DeepFakeDetection": "face_swap",
        "Face2Face": "video_driven",
        "NeuralTextures": "video_driven",
    }
    # The official splits do not cover these two, so they form a split of their own.
    _ACTORS = ("actors", "DeepFakeDetection")
    _ACTORS_SPLIT = "deepfakedetection"

    def protocols(self) -> set[str]:
        """Return the compressions on disk. `masks` holds no faces."""
        return {folder.parent.name for folder in self.root.glob("*_sequences/*/*/videos")} - {"masks"}

    def read(self, protocol: str) -> Iterator[Entry]:
        videos = [
            (folder.parents[1].name, path, Path(path).stem.split("_"))
            for kind in ("original", "manipulated")
            for folder in sorted(self.root.glob(f"{kind}_sequences/*/{protocol}/videos"))
            for path in video_paths(self.root, folder.relative_to(self.root).as_posix())
        ]
        split_of = self._read_splits()
        # The two people of a pair appear in each other's fakes, so the pair is the subject.
        pairs = [ids for method, _, ids in videos if method not in self._ACTORS and len(ids) == 2]
        pair_of = {video_id: "_".join(sorted(pair)) for pair in pairs for video_id in pair}
        for method, path, (target, *_) in videos:
            is_live = path.startswith("original")
            entry = (
                Entry(path, LIVE) if is_live else Entry(path, DIGITAL, None, self._TYPE_OF_METHOD.get(method, method))
            )
            if not (is_live or method in self._TYPE_OF_METHOD):
                entry = entry._replace(private=("attack_type",))
            if method in self._ACTORS:
                yield entry._replace(split=self._ACTORS_SPLIT, subject=f"actor{target}")
            elif target in split_of or not split_of:
                yield entry._replace(split=split_of.get(target), subject=pair_of.get(target, target))
            else:
                logger.warning("%r is left out: it is in none of the split files.", path)

    def _read_splits(self) -> dict[str, str]:
        split_of: dict[str, str] = {}
        for part in ("train", "val", "test"):
            files = (self.root / folder / f"{part}.json" for folder in ("splits", "dataset/splits", "."))
            if file := next(filter(Path.is_file, files), None):
                pairs = read_json(file)
                if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
                    raise DataError(f'{file} should hold pairs such as ["071", "054"]. Download it again.')
                split_of |= {str(video_id).zfill(3): split_name(part) for pair in pairs for video_id in pair}
        if not split_of:
            logger.warning(
                "%s has no official splits. For them, copy dataset/splits from the FaceForensics repository into it.",
                self.root,
            )
        return split_of
