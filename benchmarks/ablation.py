"""Short runs of one branch, each with one part changed: `python benchmarks/ablation.py MANIFEST OUTPUT_DIR`.

Every figure is from `validation`. Run the command again to go on after an interruption.
"""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import DatasetDict
from jsonargparse import auto_cli

from spl_uad_hf import TrainingSettings, load_faces, train
from spl_uad_hf.data.audit import tabulate
from spl_uad_hf.labels import DIGITAL, FAMILIES, LIVE, PHYSICAL
from spl_uad_hf.storage import atomic_file
from spl_uad_hf.training.building import chosen_cues

BATCH_SIZE = 16
PER_SOURCE = 30  # Validation pictures of each source and class.
IDLE = {"num_blocks": 1, "image_size": 32}  # The other branch, which is switched off.
WIDE_TOWER = {"digital": {"image_size": 112, "num_blocks": 4, "first_tuned_block": 0}}
DINOV2_BASE = "facebook/dinov2-base+sentence-transformers/all-MiniLM-L6-v2"
FROZEN = {"lora_rank": 0, "tune_layer_norms": False, "max_steps": 240}
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    DIGITAL: {
        "small": {},
        "frozen tower": FROZEN,
        "no cues": {"cue_share": 0, "max_steps": 190},
        "no patch loss": {"patch_loss_weight": 0},
        "no pairs": {"paired_share": 0},
        "text head": {"classifier": "text"},
        "SigLIP at 112 pixels": WIDE_TOWER | {"backbone": "google/siglip-base-patch16-224", "max_steps": 120},
        "DINOv2-base at 112 pixels": WIDE_TOWER | {"backbone": DINOV2_BASE, "max_steps": 100},
    },
    PHYSICAL: {"small": {}, "frozen tower": FROZEN, "no cues": {"cue_share": 0, "max_steps": 190}},
}


def main(
    data: str, output_dir: Path, max_steps: int = 150, variants: dict[str, dict[str, dict[str, Any]]] | None = None
) -> None:
    """Train what is missing, and print a table in percent.

    Args:
        data: A manifest with train and validation splits, and a `source` column.
        output_dir: Where each run and its figures are kept.
        max_steps: The length of a run. A variant whose steps cost more or less sets its own, to take as long.
        variants: Your own changes to the small recipe, by family and name.
    """
    faces = load_faces(data, splits=["train", "validation"])
    print("| Branch | Variant | Steps | CPU seconds | AUC | AUC on new sources |\n|---|---|--:|--:|--:|--:|")
    for family, own in (variants or VARIANTS).items():
        for name, changes in own.items():
            result = run(faces, family, output_dir / f"{family} {name}", {"max_steps": max_steps} | changes)
            rates = (f"{100 * result[key]:.1f}" for key in ("auc", "auc_on_new_sources"))
            print("", family, name, result["step"], round(result["seconds"]), *rates, "", sep=" | ", flush=True)


def run(faces: DatasetDict, family: str, folder: Path, changes: dict[str, Any]) -> dict[str, float]:
    """Return the figures of one branch, trained on its own family alone."""
    if not (path := folder / "ablation.json").exists():
        settings = TrainingSettings.from_recipe(
            "small", resume_from_checkpoint="latest", **{"batch_size": BATCH_SIZE} | changes
        )
        cues = [cue.name for cue in chosen_cues(settings) if cue.family == family]
        idle = {other: IDLE for other in FAMILIES if other != family}
        settings = replace(settings, cues=cues, eval_steps=settings.max_steps, exact_validation=False, **idle)
        began = time.process_time()
        [figures] = train(with_family(faces, family), folder, settings).record["history"]
        with atomic_file(path) as partial:
            partial.write_text(json.dumps(figures | {"seconds": time.process_time() - began}))
    return json.loads(path.read_text())


def with_family(faces: DatasetDict, family: str) -> DatasetDict:
    chosen = {}
    for split, rows in faces.items():
        table = tabulate(DatasetDict({split: rows}))
        table = table[table["label"].isin([LIVE, family])]
        if split == "validation":
            table = table.sample(frac=1, random_state=0).groupby(["source", "label"]).head(PER_SOURCE)
        chosen[split] = rows.select(sorted(table.index))
    return DatasetDict(chosen)


if __name__ == "__main__":
    auto_cli(main)
