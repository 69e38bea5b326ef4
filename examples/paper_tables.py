"""Train and score every system of the paper's Tables 1 and 2, and those that its claims in words need.

    python examples/paper_tables.py --data UniAttackDataPlus --output_dir runs/paper

That is the paper's CLIP at full size. `--config examples/two_cores.yaml` gives a budget that fits a small machine.
Run the same command again to go on after an interruption.
"""

import json
import logging
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import Dataset, DatasetDict
from jsonargparse import auto_cli, set_parsing_settings
from paper_report import write_report

from spl_uad_hf import SPLUADError, SPLUADModel, TrainingSettings, load_faces, train
from spl_uad_hf.data.splitting import Candidate, Stratum, carve
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.score_files import read_scores, write_scores
from spl_uad_hf.evaluation.score_table import ScoreTable
from spl_uad_hf.hub.folder import CONFIG_FILE, read_record
from spl_uad_hf.inference.processes import start_processes
from spl_uad_hf.inference.scoring import score_rows
from spl_uad_hf.labels import LABELS, TEST, TRAIN, VALIDATION
from spl_uad_hf.model.descriptions import load_descriptions
from spl_uad_hf.storage import atomic_file, output_path
from spl_uad_hf.training.feature_cache import FeatureCache, TrainingRuntime, fingerprint
from spl_uad_hf.training.loop import choose_precision

PAPERS_RATE, AT_PAPERS_RATE = 1e-6, "SPL-UAD at 1e-6"
# What each changes in the `paper` recipe.
VARIANTS = {
    "SPL-UAD": {},
    "Neither": {"context": "none", "cue_share": 0},
    "SCPG": {"cue_share": 0},
    "CAA": {"context": "none"},
    "One shared branch": {"shared_branch": True},
    "Another seed": {"seed": 1},
    "Text context": {"context": "text", "cue_share": 0},
    "Image context": {"context": "image", "cue_share": 0},
    "Strong CAA": {"cue_intensity": 1.0},
}
# Each is a recipe, at its own learning rate. They vary no picture, so one cached view of each is exact.
BASELINES = {"CLIP-V": "linear-probe", "CLIP": "zero-shot", "CoOp": "coop", "CoCoOp": "cocoop", "CFPL-FAS": "cfpl"}

logger = logging.getLogger("spl_uad_hf.paper_tables")


def main(
    data: str,
    output_dir: Path,
    backbone: str = TrainingSettings.backbone,
    max_steps: int | None = None,
    learning_rates: tuple[float, ...] = (1e-5, 1e-4, 1e-3),
    max_train_samples: int | None = None,
    max_samples: int | None = None,
    settings: dict[str, Any] | None = None,
    systems: tuple[str, ...] = (AT_PAPERS_RATE, *VARIANTS, *BASELINES),
) -> None:
    """Print the tables in percent, and write them to results.md, beside differences.png and each system's scores.

    Args:
        data: Every labelled split but train and validation is tested on. Where there is none, as in UniAttackData+,
            its validation list is the test set, and a tenth of train chooses checkpoints, rates and thresholds.
        output_dir: It gets a model for each system.
        backbone: A CLIP or a SigLIP.
        max_steps: For every system that learns. By default, ten epochs.
        learning_rates: SPL-UAD is trained at these and at the paper's. Its variants get the best on validation.
        max_train_samples: The size of a fixed sample of train.
        max_samples: The same for each other split.
        settings: Training settings that every system gets, over its recipe's.
        systems: Run only these beside SPL-UAD. The tables and the chart leave the others out.
    """
    if unknown := set(systems) - set(known := (AT_PAPERS_RATE, *VARIANTS, *BASELINES)):
        raise SettingsError(f"There is no system {min(unknown)!r}. Choose among {', '.join(known)}.")
    shared = {"backbone": backbone, "max_steps": max_steps} | (settings or {})
    descriptions = load_descriptions(TrainingSettings.from_recipe("paper", **shared).descriptions)
    study = Study(load_splits(data, max_train_samples, max_samples), shared, output_path(output_dir))
    study.require_same(descriptions)

    rates = sorted({*learning_rates, *[PAPERS_RATE] * (AT_PAPERS_RATE in systems or not learning_rates)}, reverse=True)
    searched = {rate: study.run(f"SPL-UAD at {rate:g}", "paper", learning_rate=rate) for rate in rates}
    aucs = {rate: validation_auc(folder) for rate, folder in searched.items()}
    rate = max(aucs, key=aucs.__getitem__)
    folders = {"SPL-UAD": searched[rate]}
    for name in systems:
        if name in VARIANTS:
            folders[name] = study.run(f"{name} at {rate:g}", "paper", learning_rate=rate, **VARIANTS[name])
        elif name in BASELINES:
            folders[name] = study.run(name, BASELINES[name], num_views=1)
        else:
            folders[name] = searched[PAPERS_RATE]

    scores = {
        split: {name: read_scores(folder / f"{split}.csv") for name, folder in folders.items()}
        for split in study.test_splits
    }
    print(write_report(scores, aucs, rate, study.output_dir))


def load_splits(data: str, max_train_samples: int | None, max_samples: int | None) -> DatasetDict:
    splits = load_faces(data, max_samples=max_samples, validation_fraction=0)
    splits[TRAIN] = rows = load_faces(data, splits=[TRAIN], max_samples=max_train_samples, validation_fraction=0)[
        TRAIN
    ]
    if splits.keys() == {TRAIN}:
        raise DataError(f"{data} has no labelled split to test on. Give it a test or a validation split.")
    if splits.keys() == {TRAIN, VALIDATION}:
        splits[TEST] = splits.pop(VALIDATION)
    if VALIDATION not in splits:
        columns = zip(*(rows[name] for name in ("label", "attack_type", "digest", "subject", "video")), strict=True)
        candidates = [Candidate(Stratum(0, LABELS[label], None, kind), *names) for label, kind, *names in columns]
        taken = carve(candidates, {0}, 0.1)
        splits[TRAIN] = rows.select([index for index in range(len(rows)) if index not in taken])
        splits[VALIDATION] = rows.select(sorted(taken))
    return splits


class Study(NamedTuple):
    """The data and the settings that all systems share, and the folder that holds one folder for each."""

    splits: DatasetDict
    shared: dict[str, Any]
    output_dir: Path

    @property
    def test_splits(self) -> list[str]:
        return [name for name in self.splits if name not in (TRAIN, VALIDATION)]

    def require_same(self, descriptions: object) -> None:
        """Refuse a folder whose finished systems had another budget: the tables would mix the two."""
        data = {name: (rows["digest"][:], rows["label"][:]) for name, rows in self.splits.items()}
        wanted = self.shared | {"data": fingerprint(data), "descriptions": fingerprint(descriptions)}
        path, wanted = self.output_dir / "study.json", json.loads(json.dumps(wanted))
        if any(self.output_dir.glob(f"*/{CONFIG_FILE}")) and path.exists():
            stored = json.loads(path.read_bytes())
            if changed := sorted(name for name in wanted | stored if wanted.get(name) != stored.get(name)):
                raise SettingsError(
                    f"{self.output_dir} was begun with other {', '.join(changed)}. Choose a new --output_dir."
                )
        with atomic_file(path) as partial:
            partial.write_text(json.dumps(wanted, indent=2), encoding="utf-8")

    def run(self, name: str, recipe: str, **changes: Any) -> Path:
        """Train a system and score the test splits, as far as that is not done. Return its folder."""
        folder, start = self.output_dir / name.lower().replace(" ", "-"), time.process_time()
        values = self.shared | changes | {"resume_from_checkpoint": "latest"}
        if values.get("num_views"):
            values["feature_cache"] = str(self.output_dir / "features")
        settings, model = TrainingSettings.from_recipe(recipe, **values), None
        if not (folder / CONFIG_FILE).exists():
            logger.info("Training %s.", name)
            model = train(self.splits, folder, settings)
        for split in self.test_splits:
            if not (path := folder / f"{split}.csv").exists():
                model = model or SPLUADModel.from_pretrained(folder).to(start_processes().device)
                score(model, self.splits[split], settings, path)
        if model:
            logger.info("%s took %.0f CPU seconds.", name, time.process_time() - start)
        return folder


def score(model: SPLUADModel, rows: Dataset, settings: TrainingSettings, path: Path) -> None:
    """Score as validation did, so that the systems share the pass through the frozen blocks."""
    precision = "no" if settings.exact_validation else choose_precision(settings.mixed_precision, model.device)
    cache = settings.feature_cache and FeatureCache(Path(settings.feature_cache), model, precision, torch.float32)
    table = ScoreTable.build(rows, score_rows(TrainingRuntime(model, cache, precision), rows), model.fusion)
    table.log_failures()
    with atomic_file(path) as partial:
        write_scores(table.scores, partial)


def validation_auc(folder: Path) -> float:
    """Return the AUC by which the run chose its checkpoint."""
    return max(entry["auc"] for entry in read_record(folder)["history"])


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("spl_uad_hf").setLevel(logging.INFO)
    set_parsing_settings(parse_optionals_as_positionals=True)
    try:
        auto_cli(main, as_positional=False)
    except SPLUADError as error:
        sys.exit(str(error))
