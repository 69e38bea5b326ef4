"""Refit a model's operating point on the user's own data. An export needs no torch for it."""

import logging
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset

from spl_uad_hf.cores import in_parallel
from spl_uad_hf.data.loading import ALL, load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.readers import Data, list_data
from spl_uad_hf.data.rows import read_frame, refusal_of
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.evaluation.calibration import Target, calibrate, describe_moves
from spl_uad_hf.evaluation.measuring import measure_table
from spl_uad_hf.evaluation.metrics import Metrics
from spl_uad_hf.evaluation.score_table import ScoreTable, describe_problems
from spl_uad_hf.evaluation.weights import source_weights
from spl_uad_hf.fusion import THRESHOLD, Fusion
from spl_uad_hf.hub.export import copy_export, is_export
from spl_uad_hf.hub.folder import (
    CALIBRATION,
    ONNX_FILE,
    STARTER,
    TRAINING,
    Record,
    extend_seen,
    read_record,
    record_for_weights,
    resolve_model,
    write_seen,
)
from spl_uad_hf.inference.runtimes import Runtime, open_runtime
from spl_uad_hf.inference.scoring import is_main_process, score_rows
from spl_uad_hf.labels import FAMILIES, LABELS, LIVE, VALIDATION
from spl_uad_hf.media.crops import crop_face, crop_region, to_pixel_values
from spl_uad_hf.storage import atomic_folder, require_empty
from spl_uad_hf.training.caa.canvas import cut_scene
from spl_uad_hf.training.caa.catalogue import CUES

logger = logging.getLogger(__name__)

NUM_SIMULATED = 40  # Of each family.
_SOURCE = "the calibration data"
_CUE_INTENSITY, _SCENE_WIDTH, _SCENE_PIXELS = 0.7, 3.0, 512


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
    dtype: str | None = None,
) -> Metrics:
    """Write a copy of a model whose threshold is fitted on `data`, and return its metrics on what was judged there.

    Beside the usual keys, `moves` holds a sentence for each branch, and `warnings` one for each family of which most
    attacks would now pass.

    Args:
        data: As for `load_faces`.
        output_dir: A new or empty folder.
        model: A folder, an export, a Hub id or "starter".
        split: By default `validation`, or everything where the data has no splits. "all" takes every split.
        options: How to read the data. With `assume_live`, it needs no labels.
        target_apcer: The largest share of attacks that may pass. With no target, the threshold is the EER's.
        target_bpcer: The largest share of live faces that may be rejected.
    """
    target, options = Target(target_apcer, target_bpcer), options or DataOptions()
    if options.assume_live and target_bpcer is None:
        raise SettingsError("Live captures alone can only set a BPCER. With --assume_live, give --target_bpcer 0.05.")
    output_dir, origin = require_empty(output_dir), resolve_model(model, revision)
    if is_export(origin):
        import_module("onnx_ir")  # An install without torch may lack it, which should show before the long part.
    runtime = open_runtime(origin, device=device, dtype=dtype, require_calibration=False)
    dataset = load_split(data, split or _default_split(data, options), options.for_model(origin))
    hopeful = [LABELS[row["label"]] for row in dataset if not (row["error"] or refusal_of(row, runtime.quality))]
    target.require_enough(hopeful, _SOURCE)  # Before the long part.
    digests = dataset["digest"][:]
    seen = extend_seen(origin, {CALIBRATION: filter(None, digests)})

    start, results = runtime.fusion, score_rows(runtime, dataset, batch_size=batch_size)
    table = ScoreTable.build(dataset, results, start).scores
    labels = table["label"]
    is_new = start.threshold_source is None and (start.scales, start.biases) == (Fusion.scales, Fusion.biases)
    presentations: list[Any] = [results[index] for index in labels.index]
    fusion = calibrate(
        presentations,
        labels.tolist(),
        start,
        target,
        source=_SOURCE,
        new=FAMILIES if is_new else (),
        is_stale=not start.threshold_source,
        weights=source_weights(table, labels.tolist()),
    )
    table = ScoreTable.build(dataset, results, fusion)
    judged = table.scores[[not each.reason for each in presentations]]
    metrics = measure_table(judged, threshold=THRESHOLD, threshold_source=fusion.threshold_source)
    live = dataset.select(judged.index[judged["label"] == LIVE])
    warnings = (
        _warn_of_open_doors(runtime, live, start, fusion, batch_size)
        if len(live) and (target_bpcer or metrics["num_attack"] < NUM_SIMULATED)
        else []
    )
    metrics |= {"failures": table.count_failures(), "moves": describe_moves(start, fusion), "warnings": warnings}
    if not is_main_process():
        return metrics

    # What the model folder keeps may be published, so it holds no name from the user's data.
    anonymous = measure_table(
        judged.assign(attack_type="", source=""), threshold=THRESHOLD, threshold_source=fusion.threshold_source
    )
    counts = {name: metrics[name] for name in ("num_live", "num_attack")}
    calibration = counts | {"target_apcer": target_apcer, "target_bpcer": target_bpcer, "metrics": anonymous}
    with atomic_folder(output_dir) as folder:
        (_save_export if is_export(origin) else _save_model)(origin, folder, fusion, calibration)
        write_seen(folder, seen)
    table.log_failures()
    notes = describe_problems(metrics) + warnings
    if reasons := Counter(each.reason for each in presentations if each.reason):
        causes = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        notes.append(f"{sum(reasons.values())} of {len(dataset)} files are left out, with no face to judge: {causes}.")
    if reused := sum(digest in seen.get(TRAINING, ()) for digest in digests):
        notes.append(f"{reused} of these files overlap the model's training data, so new data will miss the target.")
    if not metrics["num_attack"]:
        notes.append(
            "With no attack in this data, how many real ones now get through is unknown. Measure it with evaluate."
        )
    for note in notes:
        logger.warning("%s", note)
    logger.info("Wrote the calibrated model to %s. The rates are those of the data that it was fitted on.", output_dir)
    return metrics


def _default_split(data: Data, options: DataOptions) -> str:
    """Never `test`, which must not choose a threshold."""
    has_splits = any(entry.split for listing in list_data(data, options) for entry in listing.entries)
    return VALIDATION if has_splits else ALL


def _warn_of_open_doors(runtime: Runtime, live: Dataset, before: Fusion, after: Fusion, batch_size: int) -> list[str]:
    """Simulate attacks on the user's own captures, for each branch that has got looser."""
    warnings = []
    for family in after.branches:
        if after.operating_point(family) > before.operating_point(family):
            logits = _simulated_logits(runtime, live, family, batch_size)
            earlier, now = (int((fusion.log_odds(logits) <= 0).sum()) for fusion in (before, after))
            if now > NUM_SIMULATED / 2:
                warnings.append(
                    f"This threshold would let most {family} attacks in: {now} of {NUM_SIMULATED} that were simulated "
                    f"on your captures pass, against {earlier} before. The model takes your live faces for attacks, "
                    "which no threshold mends. Do not guard a login with it, but fine-tune: train --init_from."
                )
    return warnings


def _simulated_logits(runtime: Runtime, live: Dataset, family: str, batch_size: int) -> np.ndarray:
    cues = [cue for cue in CUES if cue.family == family]

    def simulate(number: int) -> np.ndarray:
        picture, (face, *_) = read_frame(live[number * len(live) // NUM_SIMULATED], 0)
        region = crop_region(picture, face, _SCENE_WIDTH)
        pixels, face = cut_scene(picture, face, region, min(region.width, _SCENE_PIXELS))
        attack = cues[number % len(cues)].apply(pixels, face, _CUE_INTENSITY, np.random.default_rng(number))
        return crop_face(attack, face, runtime.crop)

    crops = list(in_parallel(simulate, range(NUM_SIMULATED)))
    batches = (crops[start : start + batch_size] for start in range(0, len(crops), batch_size))
    return np.concatenate([runtime.branch_logits(to_pixel_values(batch, runtime.crop)) for batch in batches])


def _recalibrated(record: Record, calibration: dict[str, Any]) -> Record:
    """`calibration` replaces the results that were measured at the old threshold."""
    kept = {name: value for name, value in record.items() if name != "changed_since_calibration"}
    return kept | {"calibration": calibration, "results": [], "result_notes": {}}


def _save_model(origin: Path, folder: Path, fusion: Fusion, calibration: dict[str, Any]) -> None:
    from spl_uad_hf.model.auto import SPLUADModel

    model = SPLUADModel.from_pretrained(origin)
    model.record = _recalibrated(record_for_weights(model.record, model.weights_digest), calibration)
    model.fusion = replace(fusion, weights_digest=None)
    model.save_pretrained(folder)


def _save_export(origin: Path, folder: Path, fusion: Fusion, calibration: dict[str, Any]) -> None:
    from spl_uad_hf.export.fused_score import copy_graph

    copy_graph(origin / ONNX_FILE, fusion, folder / ONNX_FILE)
    copy_export(origin, folder, fusion, _recalibrated(read_record(origin) or {}, calibration))
