"""How to read a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.media.faces import choose_detector
from spl_uad_hf.media.videos import DEFAULT_FRAMES

MAX_VALIDATION_FRACTION = 0.5


@dataclass(frozen=True)
class DataOptions:
    """How to read a dataset. Most data needs none of these.

    Attributes:
        live_label: The value that means live, where labels are numbers or unknown words; other such values are
            attacks. For several datasets, give one each, with commas between: "0,1".
        protocol: Which protocol of a public dataset, or configuration of a Hub dataset, to read. For several
            datasets, give one each, with commas between.
        face_detector: "yunet", "haar", or the path of a YuNet file. By default, YuNet where it can be had.
        cropped: The pictures are face crops already: use them whole.
        num_frames: How many evenly spaced frames of a video to train on, and the fewest to judge.
        assume_live: Take unlabelled files as live, and refuse labelled attacks.
        allow_unlabelled: Keep files that have no label, with the label None.
        image_column: The column of pictures, videos or their paths, if not "path" or "image".
        label_column: The column of labels, if not "label".
        attack_type_column: The column of attack types, if not "attack_type".
        subject_column: The column that names the person, if not "subject".
        video_column: The column that names the recording, if not "video".
        validation_fraction: The share of train that becomes validation where a dataset has none. 0 carves nothing.
        cache_dir: Where found faces and video frames are kept. By default, inside the cache of `datasets`.
        preprocessing_num_workers: How many files to examine at once. By default, one a core.
        exclude: What to leave out: sources, classes of boxes, or folders and files as listed, where `*` is any text.
        max_samples: The most samples to use of each split. They are always the same ones, with sources, labels and
            attack types in proportion.
    """

    live_label: str | int | None = None
    protocol: str | int | None = None
    face_detector: str | Path | None = None
    cropped: bool = False
    num_frames: int = DEFAULT_FRAMES
    assume_live: bool = False
    allow_unlabelled: bool = False
    image_column: str | None = None
    label_column: str | None = None
    attack_type_column: str | None = None
    subject_column: str | None = None
    video_column: str | None = None
    validation_fraction: float = 0.2
    cache_dir: str | Path | None = None
    preprocessing_num_workers: int | None = None
    exclude: Sequence[str] = ()
    max_samples: int | None = None

    def __post_init__(self) -> None:
        names = [self.exclude] if isinstance(self.exclude, str) else self.exclude or ()
        object.__setattr__(self, "exclude", tuple(filter(None, (str(name).strip() for name in names))))
        if self.max_samples is not None and self.max_samples < 1:
            raise SettingsError(f"--max_samples must be at least 1, not {self.max_samples}.")
        if self.num_frames < 1:
            raise SettingsError(f"--num_frames must be at least 1, not {self.num_frames}.")
        if not 0 <= self.validation_fraction <= MAX_VALIDATION_FRACTION:
            raise SettingsError(
                f"--validation_fraction must be from 0 to {MAX_VALIDATION_FRACTION}, not {self.validation_fraction}."
            )
        if self.preprocessing_num_workers is not None and self.preprocessing_num_workers < 1:
            raise SettingsError(
                f"--preprocessing_num_workers must be at least 1, not {self.preprocessing_num_workers}."
            )

    def for_model(self, folder: Path | None) -> Self:
        """Return the options with the face finder that `predict` would use with this model: an export has its own."""
        return replace(self, face_detector=choose_detector(self.face_detector, folder))

    @property
    def renamed_columns(self) -> dict[str, str]:
        """The user's own column for each manifest column that they have named."""
        columns = {
            "path": self.image_column,
            "label": self.label_column,
            "attack_type": self.attack_type_column,
            "subject": self.subject_column,
            "video": self.video_column,
        }
        return {ours: theirs for ours, theirs in columns.items() if theirs}
