"""Fine-tune a detector with transformers' `Trainer`, and fit its threshold again.

    python examples/fine_tune_with_trainer.py --data manifest.csv --output_dir runs/trainer

`spl-uad train --init_from` does more: it balances the classes, simulates attacks and keeps the best checkpoint.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from transformers import TrainingArguments

from spl_uad_hf import SPLUADCollator, SPLUADImageProcessor, SPLUADModel, SPLUADTrainer, calibrate_model, load_faces
from spl_uad_hf.labels import ATTACK, FAMILIES, LABELS


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--data", required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--max_steps", type=int, default=100)
    options = parser.parse_args(arguments)

    model = SPLUADModel.from_pretrained(options.model, is_trainable=True)
    collator = SPLUADCollator(SPLUADImageProcessor.from_settings(model.crop))
    rows = load_faces(options.data, splits=["train", "validation"])["train"].filter(collator.has_face)

    # A branch that saw live faces alone would learn to let its attacks through.
    present = {LABELS[label] for label in rows["label"]}
    taught = {family for family in FAMILIES if family in present or ATTACK in present}
    for family in FAMILIES:
        for parameter in model.branch_parameters(family):
            parameter.requires_grad_(family in taught)
    switched_on = tuple(family for family in FAMILIES if family in taught or family in model.fusion.branches)
    model.fusion = replace(model.fusion, branches=switched_on, threshold_source=None)

    settings = TrainingArguments(
        options.output_dir / "trained",
        max_steps=options.max_steps,
        learning_rate=2e-4,
        remove_unused_columns=False,  # The collator needs the rows whole.
        dataloader_pin_memory=torch.cuda.is_available(),
    )
    trainer = SPLUADTrainer(model, settings, data_collator=collator, train_dataset=rows)
    trainer.train()
    trainer.save_model()

    # The old threshold belongs to the old weights.
    metrics = calibrate_model(options.data, options.output_dir / "calibrated", model=settings.output_dir)
    print(f"Validation AUC {metrics['auc']:.3f}. The model is in {options.output_dir / 'calibrated'}.")


if __name__ == "__main__":
    main()
