"""What the default graph, int8 and bfloat16 change, against torch in float32, at the model's own threshold.

    python benchmarks/precision.py MANIFEST [--model M] [--splits validation] [--paths default int8] [--quick]

bfloat16 is emulated, so that any processor can measure it: each weight, and each input and output of a linear layer,
of attention and of the activation, is rounded to bfloat16, and the products are summed in float32. "calibrated"
is int8 with pictures of `train`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import Dataset
from torch import Tensor, nn

from spl_uad_hf import SPLUADModel, compute_metrics
from spl_uad_hf.data.loading import load_split
from spl_uad_hf.evaluation.score_table import ScoreTable
from spl_uad_hf.export.exporting import export_model
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.inference.runtimes import Runtime, open_runtime
from spl_uad_hf.inference.scoring import score_rows
from spl_uad_hf.inference.torch_runtime import TorchRuntime
from spl_uad_hf.model.blocks import Block, attend
from spl_uad_hf.model.freezing import Arithmetic, linear_of

QUICK_PICTURES = 24
PATHS = {"default": "The default", "int8": "int8", "calibrated": "int8, calibrated", "bfloat16": "bfloat16, emulated"}


def rounded(tensor: Tensor) -> Tensor:
    return tensor.bfloat16().float()


class RoundingLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return rounded(super().forward(rounded(inputs)))


class EmulatedBfloat16(Arithmetic):
    def linear(self, layer: nn.Linear) -> nn.Module:
        return linear_of(rounded(layer.weight), None if layer.bias is None else rounded(layer.bias), RoundingLinear)

    def convert(self, block: Block) -> Block:
        def attend_rounded(queries: Tensor, keys: Tensor, values: Tensor, num_heads: int) -> Tensor:
            return attend(queries, rounded(keys), rounded(values), num_heads)

        return super().convert(block).changed(attend=attend_rounded)


def score(runtime: Runtime, dataset: Dataset, name: str) -> pd.DataFrame:
    return ScoreTable.build(dataset, score_rows(runtime, dataset, description=name), runtime.fusion).scores


def print_row(split: str, name: str, rows: pd.DataFrame, scores: np.ndarray, reference: np.ndarray) -> None:
    metrics = compute_metrics(rows["label"], scores, threshold=THRESHOLD, intervals=False)
    is_attack, was_attack = scores > THRESHOLD, reference > THRESHOLD
    to_live, to_attack = (was_attack & ~is_attack).sum(), (is_attack & ~was_attack).sum()
    changes = f"{to_live} | {to_attack} | {np.abs(scores - reference).max():.2g}" if scores is not reference else "| |"
    print(f"| `{split}` ({len(rows):,}) | {name} | {metrics['auc']:.4f} | {metrics['acer']:.4f} | {changes} |")


def open_path(path: str, arguments: argparse.Namespace, folder: Path) -> Runtime:
    if path == "default":
        return open_runtime(arguments.model)
    if path == "bfloat16":
        return TorchRuntime(SPLUADModel.from_pretrained(arguments.model), EmulatedBfloat16())
    if not (export := getattr(arguments, path)):
        pictures = load_split(arguments.manifest, "train")["file"][:] if path == "calibrated" else ()
        export_model(export := folder / path, model=arguments.model, precision="int8", pictures=pictures)
    return open_runtime(export)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--splits", nargs="+", default=["validation"])
    parser.add_argument("--paths", nargs="+", default=list(PATHS), choices=list(PATHS))
    parser.add_argument("--float32", nargs="+", type=Path, help="Reuse what evaluate wrote for this model and data")
    parser.add_argument("--int8", help="Reuse this model's int8 export")
    parser.add_argument("--calibrated", help="Reuse its calibrated one")
    parser.add_argument("--quick", action="store_true", help=f"Take {QUICK_PICTURES} pictures of each split")
    arguments = parser.parse_args()
    exact = open_runtime(arguments.model, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        runtimes = {PATHS[path]: open_path(path, arguments, Path(folder)) for path in arguments.paths}

    results = []
    for split in arguments.splits:
        dataset = load_split(arguments.manifest, split)
        dataset = dataset.shuffle(seed=0).take(min(QUICK_PICTURES, len(dataset))) if arguments.quick else dataset
        tables = {name: score(runtime, dataset, name) for name, runtime in runtimes.items()}
        rows = next(iter(tables.values()))
        if arguments.float32:
            saved = pd.concat(pd.read_csv(each / "scores.csv") for each in arguments.float32)
            reference = saved.drop_duplicates("path").set_index("path").loc[rows["path"], "attack_score"]
            # Scores of another model would pass for the effect of rounding.
            fresh = score(exact, dataset.select(rows.index[:8]), "float32")["attack_score"]
            np.testing.assert_allclose(reference[:8], fresh, atol=1e-3, err_msg="--float32 is not of this model")
        else:
            reference = score(exact, dataset, "float32")["attack_score"]
        results.append((split, reference.to_numpy(), tables))

    print("| Split (pictures) | Precision | AUC | ACER | Attack to live | Live to attack | Largest change of score |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for split, reference, tables in results:
        print_row(split, "torch, float32", next(iter(tables.values())), reference, reference)
        for name, table in tables.items():
            print_row(split, name, table, table["attack_score"].to_numpy(), reference)


if __name__ == "__main__":
    main()
