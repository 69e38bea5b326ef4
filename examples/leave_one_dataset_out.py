"""Train on every dataset but one, and test on the one left out, for each in turn.

    python examples/leave_one_dataset_out.py oulu/ casia/ msu/ replay/ --output_dir runs/left_out

The checkpoint and the threshold come from the validation data of the training datasets. Many papers choose both on
the dataset that is left out, so their HTER is nearer to the EER column than to the HTER column.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from spl_uad_hf import TrainingSettings, evaluate_model, train
from spl_uad_hf.evaluation.summary import percent

FIGURES = ("hter", "eer", "auc")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", help="Two or more manifests, folders or Hub datasets")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--recipe", default="small")
    parser.add_argument("--backbone")
    parser.add_argument("--max_steps", type=int)
    options = parser.parse_args(arguments)
    if len({Path(data).resolve() for data in options.datasets}) < max(2, len(options.datasets)):
        parser.error("give two or more datasets, each once")
    changes = {name: value for name in ("backbone", "max_steps") if (value := getattr(options, name)) is not None}
    settings = TrainingSettings.from_recipe(options.recipe, **changes)

    rows = {}
    for number, left_out in enumerate(options.datasets, 1):
        path = Path(left_out).resolve()
        folder = options.output_dir / f"{number}-{path.parent.name if path.stem == 'manifest' else path.stem}"
        train([data for data in options.datasets if data != left_out], folder / "model", settings)
        # None of it was trained on, so every split is a test.
        metrics = evaluate_model(left_out, folder / "evaluation", model=folder / "model", split="all")
        rows[folder.name] = [metrics[figure] for figure in FIGURES]
    rows["mean"] = [None if None in column else mean(column) for column in zip(*rows.values(), strict=True)]

    print(f"{'Left out':<24}", *(f"{figure.upper():>7}" for figure in FIGURES))
    for name, figures in rows.items():
        print(f"{name:<24}", *(f"{percent(figure):>7}" for figure in figures))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("spl_uad_hf").setLevel(logging.INFO)
    main()
