"""The `datasets` builder, which takes the place of a loading script."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets import ClassLabel, Dataset, Features, Image, List, Value

from spl_uad_hf.data.face_cache import Sample
from spl_uad_hf.labels import LABELS

_BATCH_ROWS = 1000
FINDINGS = Features(
    face_found=Value("bool"),
    error=Value("string"),
    box_repair=Value("string"),
    format=Value("string"),
    width=Value("int32"),
    height=Value("int32"),
    box_listed=Value("bool"),
    examination=Value("string"),
    frames=List({"file": Value("string"), "scene": List(Value("int32")), "boxes": List(List(Value("int32")))}),
)
FEATURES = Features(
    path=Value("string"),
    label=ClassLabel(names=list(LABELS)),
    attack_type=Value("string"),
    subject=Value("string"),
    video=Value("string"),
    source=Value("string"),
    listed_split=Value("string"),
    other_columns=Value("string"),
    private=List(Value("string")),
    digest=Value("string"),
    file=Value("string"),
    # Not decoded, or each look at a row would read its picture, and fail for an unreadable one.
    image=Image(decode=False),
    **FINDINGS,
)


class FaceBuilder(datasets.ArrowBasedBuilder):
    """Writes one split. A builder's cache ignores the source files, so its name is a hash of all that they gave."""

    def __init__(self, split: str, samples: Sequence[Sample], cache_dir: Path) -> None:
        self.samples = samples
        # `datasets` reserves "all", and allows only word characters.
        self.split = "listed" if split == "all" else re.sub(r"\W", "_", split, flags=re.ASCII)
        content = hashlib.sha256(repr((self.split, FEATURES)).encode())
        for sample in samples:
            content.update(repr((str(sample.listing.root), sample[1:])).encode())
        super().__init__(cache_dir=str(cache_dir), dataset_name="faces", config_name=content.hexdigest()[:32])

    def build(self) -> Dataset:
        # Writing a split takes a moment, so its bar would only be noise, above all in a log file.
        had_bars = datasets.is_progress_bar_enabled()
        datasets.disable_progress_bars()
        try:
            self.download_and_prepare()
        finally:
            if had_bars:
                datasets.enable_progress_bars()
        return self.as_dataset(split=self.split)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=FEATURES)

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(self.split)]

    def _generate_tables(self) -> Iterator[tuple[int, pa.Table]]:
        # Not row by row, where `datasets` takes longer to encode a row than the cache to find its faces.
        for start in range(0, len(self.samples), _BATCH_ROWS):
            rows = [_row(sample) for sample in self.samples[start : start + _BATCH_ROWS]]
            yield start, pa.Table.from_pylist(rows, FEATURES.arrow_schema)


def _row(sample: Sample) -> dict[str, Any]:
    entry, file = sample.entry, str(sample.listing.locate(sample.entry))
    findings = dict.fromkeys(FINDINGS) | json.loads(sample.findings)
    frames = findings["frames"]
    return {
        "path": entry.path,
        "label": entry.label and LABELS.index(entry.label),
        "attack_type": entry.attack_type,
        "subject": entry.subject,
        "video": entry.video,
        "source": entry.source,
        "listed_split": entry.split,
        "other_columns": entry.other_columns,
        "private": list(entry.private),
        "digest": sample.digest,
        "file": file,
        "image": {"path": frames[0]["file"] or file} if frames else None,
        **findings,
    }
