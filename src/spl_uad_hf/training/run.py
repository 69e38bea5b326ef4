"""`train`: from data to a calibrated model folder."""

import logging
import math
import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from accelerate.tracking import get_available_trackers
from datasets import Dataset, DatasetDict

from spl_uad_hf.data.audit import check_for_training, tabulate
from spl_uad_hf.data.loading import load_training_splits
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers import Data
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.hub.folder import (
    ADAPTER_CONFIG_FILE,
    CALIBRATION,
    TRAINING,
    extend_seen,
    read_config,
    resolve_model,
    write_seen,
)
from spl_uad_hf.inference.processes import runs_on_cpu, start_processes
from spl_uad_hf.labels import LABELS, LIVE, TRAIN, VALIDATION
from spl_uad_hf.model.auto import SPLUADModel
from spl_uad_hf.model.backbones import check_backbone
from spl_uad_hf.model.descriptions import load_descriptions
from spl_uad_hf.storage import output_path
from spl_uad_hf.training.batches import BalancedSampler, Parts
from spl_uad_hf.training.building import build_model, chosen_cues
from spl_uad_hf.training.checkpoints import (
    LOGS_FOLDER,
    Progress,
    claimed,
    find_checkpoint,
    staged_model,
    stored_identity,
)
from spl_uad_hf.training.classes import rows_to_learn_from, with_public_names, with_types_of
from spl_uad_hf.training.feature_cache import FeatureCache
from spl_uad_hf.training.live_captures import MAX_STEPS, LiveCaptures, check_for_live_captures, tune_scores_alone
from spl_uad_hf.training.loop import Loop, Objective, choose_precision
from spl_uad_hf.training.record import run_identity, training_record
from spl_uad_hf.training.settings import FREE_ON_RESUMING, TrainingSettings
from spl_uad_hf.training.validation import Validation

logger = logging.getLogger(__name__)


def train(
    data: Data,
    output_dir: str | os.PathLike[str],
    settings: TrainingSettings | None = None,
    data_options: DataOptions | None = None,
) -> SPLUADModel:
    """Train, choose the checkpoint and the threshold on validation data, and write a model folder.

    Under `accelerate launch`, every process calls this, and each returns the same model. Test data is never read.

    Args:
        data: Whatever `load_faces` takes, or what it returned.
        output_dir: Where the checkpoints and the model go.
        settings: By default, the `default` recipe.
        data_options: How to read the data. With `assume_live`, live captures alone tune `settings.init_from`.
    """
    settings, output_dir = settings or TrainingSettings.from_recipe(), output_path(output_dir)
    options = data_options or DataOptions()
    if options.assume_live:
        check_for_live_captures(settings)
    accelerator = _new_accelerator(settings, output_dir)
    holding = claimed(output_dir, settings.resume_from_checkpoint) if accelerator.is_main_process else nullcontext()
    with holding, torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        _check_settings(settings, accelerator.num_processes)
        checkpoint = find_checkpoint(settings.resume_from_checkpoint, output_dir)
        settings = _without_later_settings(settings, checkpoint) if checkpoint else settings
        with accelerator.local_main_process_first():
            splits = load_training_splits(data, options, whole_folders=not _is_early(checkpoint))
        check_for_training(splits, options.assume_live)
        model = _train(accelerator, splits, settings, checkpoint, output_dir, options.assume_live)
        if accelerator.is_main_process:
            _save(model, splits, settings, output_dir)
        accelerator.wait_for_everyone()
    for tracker in accelerator.trackers:
        tracker.finish()
    return model.requires_grad_(False).eval()


def _train(
    accelerator: Accelerator,
    splits: DatasetDict,
    settings: TrainingSettings,
    checkpoint: Path | None,
    output_dir: Path,
    live_only: bool,
) -> SPLUADModel:
    kept = rows_to_learn_from(splits[TRAIN])
    # What sets the classes and the length of the run.
    counted = splits[TRAIN].select(kept)
    if checkpoint and _is_early(checkpoint):
        counted = with_types_of(splits[TRAIN], read_config(checkpoint, ADAPTER_CONFIG_FILE)["descriptions"])
    num_parts = accelerator.num_processes * settings.gradient_accumulation_steps
    batch_size = min(settings.batch_size, max(len(counted), num_parts))
    if (num_steps := settings.max_steps) is None:
        num_steps = math.ceil(settings.num_train_epochs * len(counted) / batch_size)
        num_steps = min(num_steps, MAX_STEPS) if live_only else num_steps

    torch.manual_seed(settings.seed)
    start = build_model(settings, counted, num_steps)
    identity = run_identity(settings, start, splits)
    rows = tabulate(DatasetDict({TRAIN: splits[TRAIN].select(kept)}))
    splits = with_public_names(splits, start.model.settings.descriptions, None if settings.init_from else counted)
    splits[TRAIN] = splits[TRAIN].select(kept)
    model, num_steps = start.model.to(accelerator.device), start.num_steps
    cache = validation_cache = None
    precision = "no" if settings.exact_validation else accelerator.mixed_precision
    if settings.feature_cache:
        cache = FeatureCache(Path(settings.feature_cache), model, accelerator.mixed_precision, torch.float16)
        validation_cache = FeatureCache(Path(settings.feature_cache), model, precision, torch.float32)
    captures = LiveCaptures(splits.get(VALIDATION, splits[TRAIN]), model) if live_only else None
    start = start._replace(trained=captures.to_tune(start.trained)) if captures else start
    sampler = BalancedSampler(rows, settings, batch_size, start.trained)
    parts = Parts(
        splits[TRAIN], sampler, settings, model.crop, model.settings.descriptions, start.cues, cache, num_parts
    )
    validation = captures or Validation(
        *_calibration_split(splits), set(splits[TRAIN]["source"]), start, validation_cache, precision
    )
    # Until it is fitted anew, so that a checkpoint gives no verdict at the threshold of other weights.
    model.fusion = replace(model.fusion, threshold_source=None)
    logger.info(
        "Training the %s branch(es) for %d steps of %d pictures, on %d %s process(es), mixed precision: %s.",
        " and ".join(start.trained), num_steps, batch_size, accelerator.num_processes, accelerator.device.type,
        accelerator.mixed_precision,
    )  # fmt: skip

    accelerator.init_trackers("spl-uad")
    loop = Loop(
        accelerator,
        Objective(model, start.trained, cache),
        parts,
        validation,
        tune_scores_alone(start, settings) if live_only else settings,
        num_steps,
        output_dir,
    )
    progress, model.fusion, metrics = loop.run(Progress(identity), checkpoint, start.new)
    model.record = training_record(settings, start, splits, progress, metrics, accelerator.num_processes)
    return model


def _new_accelerator(settings: TrainingSettings, output_dir: Path) -> Accelerator:
    if unusable := set(settings.report_to) - {str(tracker) for tracker in get_available_trackers()}:
        raise SettingsError(
            f"report_to names {', '.join(sorted(unusable))}, which is no installed tracker. Install it."
        )
    device, precision = start_processes().device, str(settings.mixed_precision)
    if precision == "auto":
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION", precision)
    # Accelerate keeps the first run's precision for the life of the process, and refuses another.
    AcceleratorState._reset_state()
    return Accelerator(
        cpu=runs_on_cpu(),
        mixed_precision=choose_precision(precision, device),
        log_with=settings.report_to or None,
        project_dir=output_dir / LOGS_FOLDER,
        # A branch is idle in a part that holds none of its samples.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)],
    )


def _check_settings(settings: TrainingSettings, num_processes: int) -> None:
    """Refuse what cannot work before any face is found, which may take hours."""
    if settings.batch_size < max(2, num_parts := num_processes * settings.gradient_accumulation_steps):
        raise SettingsError(
            f"batch_size is {settings.batch_size}, over all processes. A batch needs a live face and an attack, and a "
            f"picture for each of its {num_parts} part(s). Raise it, or lower gradient_accumulation_steps."
        )
    chosen_cues(settings)
    if settings.init_from:
        resolve_model(settings.init_from)
    else:
        load_descriptions(settings.descriptions)
        check_backbone(settings.backbone)
    if settings.feature_cache:
        output_path(settings.feature_cache)


def _without_later_settings(settings: TrainingSettings, checkpoint: Path) -> TrainingSettings:
    """A run that began before a setting existed goes on without it, which is what its bare default means."""
    known = {*stored_identity(checkpoint), *FREE_ON_RESUMING}
    later = {name: value for name, value in asdict(TrainingSettings()).items() if name not in known}
    if unused := [name for name, value in later.items() if getattr(settings, name) != value]:
        logger.info("This run began before %s existed, and goes on without.", ", ".join(unused))
    return replace(settings, **later)


def _is_early(checkpoint: Path | None) -> bool:
    """Tell whether a run began in format 1 or 2, which divided its data and chose its classes by other rules."""
    return checkpoint is not None and "boxes" not in stored_identity(checkpoint)


def _calibration_split(splits: DatasetDict) -> tuple[Dataset, str]:
    kinds = {LABELS[label] == LIVE for label in splits[VALIDATION]["label"]} if VALIDATION in splits else set()
    if kinds == {True, False}:
        return splits[VALIDATION], VALIDATION
    logger.warning(
        "No validation split has both live faces and attacks, so the threshold is fitted on train. "
        "Before you rely on it, refit it on other data with `spl-uad calibrate`."
    )
    return splits[TRAIN], TRAIN


def _save(model: SPLUADModel, splits: DatasetDict, settings: TrainingSettings, output_dir: Path) -> None:
    digests = {
        TRAINING: splits[TRAIN]["digest"],
        CALIBRATION: splits.get(VALIDATION, splits[TRAIN])["digest"],
    }
    with staged_model(output_dir) as folder:
        model.save_pretrained(folder)
        write_seen(folder, extend_seen(resolve_model(settings.init_from), digests) if settings.init_from else digests)
    logger.info("The model is in %s. Its threshold is the %s.", output_dir, model.fusion.threshold_source)
