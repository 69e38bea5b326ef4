"""Refit a model's operating point on the user's own data."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from datasets import Dataset

from spl_uad_hf.data.loading import ALL, load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.sources import Data, list_data
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.evaluation.calibration import check_classes, check_targets, fit_offset
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.hub.export import refuse_export
from spl_uad_hf.hub.folder import STARTER, resolve_model
from spl_uad_hf.hub.seen import CALIBRATION, TRAINING, extend_seen, write_seen
from spl_uad_hf.inference.opening import open_runtime
from spl_uad_hf.inference.refitting import save_with_fusion
from spl_uad_hf.inference.score_table import ScoreTable, describe_problems
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.labels import LABELS, LIVE, VALIDATION
from spl_uad_hf.storage import atomic_folder, require_empty

logger = logging.getLogger(__name__)

_SOURCE = "the calibration data"


def calibrate_model(
    data: Data,
    output_dir: str | Path,
    *,
    model: str | Path = STARTER,
    split: str | None = None,
    options: DataOptions | None = None,
    target_apcer: float | None = None,
    target_bpcer: float | None = None,
    batch_size: int = 16,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
) -> Metrics:
    """Write a copy of a model whose threshold is fitted on `data`, and return its metrics on that data.

    Args:
        data: As for `load_faces`.
        output_dir: A new or empty folder.
        model: A folder, a Hub id or "starter".
        split: By default `validation`, or everything where the data has no splits. "all" takes every split.
        options: How to read the data. With `assume_live`, it needs no labels.
        target_apcer: The largest share of attacks that may pass. With no target, the threshold is the EER's.
        target_bpcer: The largest share of live faces that may be rejected.
    """
    output_dir, options = Path(output_dir), options or DataOptions()
    check_targets(target_apcer, target_bpcer)
    if options.assume_live and target_bpcer is None:
        raise SettingsError("Live captures alone can only set a BPCER. With --assume_live, give --target_bpcer 0.05.")
    require_empty(output_dir)
    refuse_export(resolve_model(str(model), revision), "calibrated")
    runtime = open_runtime(str(model), revision=revision, device=device, dtype=dtype, require_calibration=False)
    dataset = load_split(data, split or _default_split(data, options), options)
    if options.assume_live:
        dataset = _without_empty_scenes(dataset)
    usable = [LABELS[label] for label, error in zip(dataset["label"], dataset["error"], strict=True) if not error]
    _require_enough(usable, target_apcer, target_bpcer)
    digests = dataset["digest"][:]
    seen = extend_seen(resolve_model(str(model), revision), {CALIBRATION: filter(None, digests)})

    results = score_rows(runtime, dataset, batch_size=batch_size)
    labels = ScoreTable.build(dataset, results, runtime.fusion).scores["label"]
    _require_enough(labels.tolist(), target_apcer, target_bpcer)  # Again, for files that failed only now.
    fusion = fit_offset(
        [results[index] for index in labels.index],
        labels.tolist(),
        runtime.fusion,
        target_apcer=target_apcer,
        target_bpcer=target_bpcer,
        source=_SOURCE,
    )
    table = ScoreTable.build(dataset, results, fusion)
    metrics = measure_table(table.scores, threshold=THRESHOLD, threshold_source=fusion.threshold_source)
    metrics["failures"] = table.count_failures()
    if not is_main_process():
        return metrics

    with atomic_folder(output_dir) as folder:
        record = _record(table, metrics, target_apcer, target_bpcer)
        save_with_fusion(str(model), fusion, folder, calibration=record, revision=revision)
        write_seen(folder, seen)
    table.log_failures()
    for note in describe_problems(metrics):
        logger.warning("%s", note)
    if reused := sum(digest in seen.get(TRAINING, ()) for digest in digests):
        logger.warning(
            "%d of these files overlap the model's training data, so new data will miss the target.", reused
        )
    if not metrics["num_attack"]:
        logger.warning("With no attack in this data, how many now get through is unknown. Measure it with evaluate.")
    logger.info("Wrote the calibrated model to %s. The rates are those of the data that it was fitted on.", output_dir)
    return metrics


def _default_split(data: Data, options: DataOptions) -> str:
    """Never `test`, which must not choose a threshold."""
    has_splits = any(entry.split for listing in list_data(data, options) for entry in listing.entries)
    return VALIDATION if has_splits else ALL


def _without_empty_scenes(dataset: Dataset) -> Dataset:
    """An unlabelled capture with no face is no live face. Its odd score would loosen the threshold for everyone."""
    findings = zip(dataset["face_found"], dataset["error"], strict=True)
    kept = [index for index, (found, error) in enumerate(findings) if found or error]
    if len(kept) < len(dataset):
        logger.warning(
            "No face was found in %d of %d files, which are left out. If the pictures are face crops, give --cropped.",
            len(dataset) - len(kept),
            len(dataset),
        )
    return dataset.select(kept)


def _require_enough(labels: Sequence[str], target_apcer: float | None, target_bpcer: float | None) -> None:
    num_live = labels.count(LIVE)
    classes = (("apcer", target_apcer, "attack", len(labels) - num_live), ("bpcer", target_bpcer, "live", num_live))
    for rate, target, name, count in classes:
        # With fewer, a single error is more than the target allows, so the data cannot show where the target lies.
        if target is not None and count < (needed := math.ceil(1 / target)):
            lower = f", or raise the target to {math.ceil(1e4 / count) / 1e4:g}" if count > 1 else ""
            raise DataError(
                f"--target_{rate} {target:g} needs at least {needed} {name} samples, and the data has {count} "
                f"that can be judged. Add more{lower}."
            )
    check_classes(labels, target_apcer, target_bpcer, _SOURCE)


def _record(
    table: ScoreTable, metrics: Metrics, target_apcer: float | None, target_bpcer: float | None
) -> dict[str, object]:
    """What the model folder keeps. It may be published, so it holds no name from the user's data."""
    anonymous = table.scores.assign(attack_type="", source="")
    return {
        "num_live": metrics["num_live"],
        "num_attack": metrics["num_attack"],
        "target_apcer": target_apcer,
        "target_bpcer": target_bpcer,
        "metrics": measure_table(anonymous, threshold=THRESHOLD, threshold_source=metrics["threshold_source"]),
    }
