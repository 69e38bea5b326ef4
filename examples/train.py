"""Train from Python, on one device or many. It takes the options of `spl-uad train`.

python examples/train.py --recipe small --data manifest.csv --output_dir runs/mine
accelerate launch examples/train.py --data manifest.csv --output_dir runs/mine
"""

import logging
import sys

from jsonargparse import ArgumentParser

from spl_uad_hf import SPLUADError, load_faces, train
from spl_uad_hf.cli.data_options import read_data_arguments
from spl_uad_hf.cli.train import add_arguments, check_push, push_if_asked, read_settings
from spl_uad_hf.model.backbones import check_backbone


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_arguments(parser)
    options = parser.parse_args()

    # In your own script: TrainingSettings.from_recipe("small", max_steps=500, seed=1).
    settings = read_settings(options)
    check_push(options)
    if not settings.init_from:
        check_backbone(settings.backbone)  # Before the faces are found.

    # A `DatasetDict` with one row a picture or video, and its faces found. Filter or mix it as you like.
    data, data_options = read_data_arguments(options)
    faces = load_faces(data, data_options, splits=["train", "validation"])

    # Every process calls this. The first one writes the model folder.
    model = train(faces, options.output_dir, settings)
    push_if_asked(options)

    metrics = model.record["calibration"]["metrics"]
    print(f"AUC {metrics['auc']:.3f}, ACER {metrics['acer']:.3f} at the {model.fusion.threshold_source}")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("spl_uad_hf").setLevel(logging.INFO)
    try:
        main()
    except SPLUADError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
