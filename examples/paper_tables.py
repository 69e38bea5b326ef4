"""Run the paper's Tables 1 and 2: `python examples/paper_tables.py UniAttackDataPlus runs/paper`.

That dataset's only labelled evaluation list is its validation list, so it is the test set here. The checkpoint and
the threshold are chosen on a part carved from train. Run the command again to go on after an interruption.
"""

from pathlib import Path

from datasets import DatasetDict
from jsonargparse import auto_cli

from spl_uad_hf import TrainingSettings, evaluate_model, load_faces, train
from spl_uad_hf.data.splitting import Candidate, Stratum, carve
from spl_uad_hf.labels import LABELS

RUNS = {
    "CLIP-V": ("linear-probe", {}),
    "CLIP": ("zero-shot", {}),
    "CoOp": ("coop", {}),
    "Neither SCPG nor CAA": ("paper", {"context": "none", "cue_share": 0}),
    "SCPG": ("paper", {"cue_share": 0}),
    "CAA": ("paper", {"context": "none"}),
    "SPL-UAD": ("paper", {}),
}
QUOTED = {"CoCoOp": (29.87, 20.29, 69.67, 69.67), "CFPL-FAS": (71.46, 73.50, 29.60, 29.60)}
TABLES = {
    "Table 1": ["CLIP-V", "CLIP", "CoOp", "CoCoOp", "CFPL-FAS", "SPL-UAD"],
    "Table 2": ["Neither SCPG nor CAA", "SCPG", "CAA", "SPL-UAD"],
}


def main(data: str, output_dir: Path, backbone: str = TrainingSettings.backbone, max_steps: int | None = None) -> None:
    """Train every row that can be run, and print both tables in percent."""
    splits, figures = carve_validation(data), dict(QUOTED)
    for name, (recipe, changes) in RUNS.items():
        folder = output_dir / name.lower().replace(" ", "-")
        if not (folder / "config.json").exists():
            length = {"max_steps": max_steps} if recipe != "zero-shot" else {}
            run = {"backbone": backbone, "resume_from_checkpoint": "latest"}
            train(splits, folder, TrainingSettings.from_recipe(recipe, **run, **length, **changes))
        metrics = evaluate_model(data, folder / "evaluation", model=folder, split="validation")
        figures[name] = tuple(100 * metrics[key] for key in ("accuracy", "auc", "eer", "acer"))

    for title, names in TABLES.items():
        print(f"\n| {title} | ACC | AUC | EER | ACER |\n|---|---|---|---|---|")
        for name in names:
            label = f"{name} (quoted from the paper, not run)" if name in QUOTED else name
            print(f"| {label} | " + " | ".join(f"{value:.2f}" for value in figures[name]) + " |")


def carve_validation(data: str) -> DatasetDict:
    rows = load_faces(data, splits=["train"])["train"]
    columns = zip(*(rows[name] for name in ("label", "attack_type", "digest", "subject", "video")), strict=True)
    candidates = [Candidate(Stratum(0, LABELS[label], None, kind), *names) for label, kind, *names in columns]
    taken = carve(candidates, {0}, 0.1)
    kept = [index for index in range(len(rows)) if index not in taken]
    return DatasetDict(train=rows.select(kept), validation=rows.select(sorted(taken)))


if __name__ == "__main__":
    auto_cli(main)
