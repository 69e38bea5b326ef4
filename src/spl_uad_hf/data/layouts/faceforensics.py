"""FaceForensics++: `manipulated_sequences/<method>/c23/videos/<target>_<source>.mp4`, split by pairs of videos."""

import logging
from collections.abc import Iterator
from pathlib import Path

from spl_uad_hf.data.listing import Entry
from spl_uad_hf.data.lists import read_json, video_paths
from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import DIGITAL, LIVE, split_name

NAME = "FaceForensics++"

_TYPE_OF_METHOD = {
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

logger = logging.getLogger(__name__)


def matches(root: Path) -> bool:
    return bool(protocols(root))


def protocols(root: Path) -> set[str]:
    """Return the compressions on disk. `masks` holds no faces."""
    return {folder.parent.name for folder in root.glob("*_sequences/*/*/videos")} - {"masks"}


def read(root: Path, compression: str) -> Iterator[Entry]:
    videos = [
        (folder.parents[1].name, path, Path(path).stem.split("_"))
        for kind in ("original", "manipulated")
        for folder in sorted(root.glob(f"{kind}_sequences/*/{compression}/videos"))
        for path in video_paths(root, folder.relative_to(root).as_posix())
    ]
    split_of = _read_splits(root)
    # The two people of a pair appear in each other's fakes, so the pair is the subject.
    pairs = [ids for method, _, ids in videos if method not in _ACTORS and len(ids) == 2]
    pair_of = {video_id: "_".join(sorted(pair)) for pair in pairs for video_id in pair}
    for method, path, (target, *_) in videos:
        is_live = path.startswith("original")
        entry = Entry(path, LIVE) if is_live else Entry(path, DIGITAL, None, _TYPE_OF_METHOD.get(method, method))
        if not (is_live or method in _TYPE_OF_METHOD):
            entry = entry._replace(private=("attack_type",))
        if method in _ACTORS:
            yield entry._replace(split=_ACTORS_SPLIT, subject=f"actor{target}")
        elif target in split_of or not split_of:
            yield entry._replace(split=split_of.get(target), subject=pair_of.get(target, target))
        else:
            logger.warning("%r is left out: it is in none of the split files.", path)


def _read_splits(root: Path) -> dict[str, str]:
    split_of: dict[str, str] = {}
    for part in ("train", "val", "test"):
        files = (root / folder / f"{part}.json" for folder in ("splits", "dataset/splits", "."))
        if file := next(filter(Path.is_file, files), None):
            pairs = read_json(file)
            if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
                raise DataError(f'{file} should hold pairs such as ["071", "054"]. Download it again.')
            split_of |= {str(video_id).zfill(3): split_name(part) for pair in pairs for video_id in pair}
    if not split_of:
        logger.warning(
            "%s has no official splits. For them, copy dataset/splits from the FaceForensics repository into it.", root
        )
    return split_of
