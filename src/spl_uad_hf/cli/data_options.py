"""The options with which every command reads data."""

import dataclasses

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.data.options import DataOptions

FACE_DETECTOR_HELP = "yunet, haar, or a YuNet file. By default, YuNet where it can be had"
_DATA_HELP = "A manifest, a folder, a YOLO data.yaml, a Parquet file or a Hub dataset"


def add_data_arguments(parser: ArgumentParser, positional: bool = False) -> None:
    """Add a repeatable `--data`, or positional data, and the `DataOptions` that a user may set."""
    group = parser.add_argument_group("Data")
    if positional:
        group.add_argument("data", nargs="+", help=f"{_DATA_HELP}. Several are mixed.")
    else:
        group.add_argument("--data", action="append", required=True, help=f"{_DATA_HELP}. Repeat it to mix several.")
    group.add_argument("--live_label", help="The value that means live, where labels are numbers. For several: 0,1")
    group.add_argument("--protocol", help="Which protocol of a public dataset, or configuration of a Hub dataset")
    group.add_argument(
        "--exclude",
        action="append",
        metavar="SOURCE",
        help="Leave out a source, a YOLO class, or a folder or file as listed; * is any text. Repeat it for several",
    )
    group.add_argument(
        "--max_samples", type=int, help="Use at most so many of each split: a fixed sample, by source, label and type"
    )
    group.add_argument("--face_detector", help=FACE_DETECTOR_HELP)
    group.add_argument("--cropped", action="store_true", help="The pictures are face crops already: use them whole")
    group.add_argument(
        "--num_frames",
        type=int,
        default=DataOptions.num_frames,
        help="Frames to train on of each video, and the fewest to judge",
    )
    group.add_argument("--image_column", help="The column of pictures, videos or paths, if not path or image")
    for name in ("label", "attack_type", "subject", "video"):
        group.add_argument(f"--{name}_column", help=f"The column to read as {name}")
    group.add_argument(
        "--validation_fraction",
        type=float,
        default=DataOptions.validation_fraction,
        help="The share of train that becomes validation where a dataset has none",
    )
    group.add_argument("--cache_dir", help="Where found faces are kept, if not in the cache of datasets")
    group.add_argument("--preprocessing_num_workers", type=int, help="Files to examine at once, if not one a core")


def read_data_arguments(options: Namespace) -> tuple[list[str], DataOptions]:
    """Return the data and the options that `add_data_arguments` asked for."""
    given = {field.name: options[field.name] for field in dataclasses.fields(DataOptions) if field.name in options}
    return [options.data] if isinstance(options.data, str) else list(options.data), DataOptions(**given)
