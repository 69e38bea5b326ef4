"""Fit a `Fusion` to raw logits: each branch's scale and bias, and the operating point."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from spl_uad_hf.errors import DataError, ModelError, SettingsError
from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.fusion import THRESHOLD, Fusion, sigmoid
from spl_uad_hf.labels import ATTACK, FAMILIES, LIVE

Presentation = Sequence[NDArray[np.floating]]  # Raw logits: one (faces, 2) array a frame.

MIN_CLASS_SIZE = 5  # With fewer live or attack presentations than this, a branch's scale and bias stay the identity.
SCALE_RANGE = (0.01, 20.0)
# Raw logits move by about this much with the batch and the machine. The threshold keeps that far from every sample.
ROUNDING = 1e-5


def presentation_score(frames: Presentation, fusion: Fusion) -> float:
    """The mean over frames of each frame's worst face. NaN if any logit that counts is not finite."""
    return float(sigmoid(_frame_log_odds(frames, fusion)).mean())


def branch_log_odds(frames: Presentation, fusion: Fusion) -> NDArray[np.float64]:
    """Each branch's calibrated log-odds: the mean over frames of the face that it finds worst."""
    return np.mean([fusion.branch_log_odds(faces).max(axis=0) for faces in frames], axis=0)


def fit_fusion(
    presentations: Sequence[Presentation], labels: Sequence[str], start: Fusion, *, refit: Sequence[str], source: str
) -> Fusion:
    """Fit the scale and bias of the branches in `refit`, then put the EER of these presentations at 0.5."""
    names = np.asarray(labels, dtype=str)
    raw = np.array([branch_log_odds(frames, Fusion()) for frames in presentations]).reshape(-1, len(FAMILIES))
    scales, biases = list(start.scales), list(start.biases)
    for family in refit:
        branch = FAMILIES.index(family)
        logits = _finite(raw[:, branch], source)
        scales[branch], biases[branch] = _fit_branch(logits[names == LIVE], logits[np.isin(names, (family, ATTACK))])
    return fit_offset(presentations, labels, replace(start, scales=tuple(scales), biases=tuple(biases)), source=source)


def fit_offset(
    presentations: Sequence[Presentation],
    labels: Sequence[str],
    fusion: Fusion,
    *,
    target_apcer: float | None = None,
    target_bpcer: float | None = None,
    source: str,
) -> Fusion:
    """Move the operating point to the EER of these presentations, or to a target that they then never exceed."""
    check_targets(target_apcer, target_bpcer)
    check_classes(labels, target_apcer, target_bpcer, source)
    is_attack = np.asarray(labels, dtype=str) != LIVE
    centred = replace(fusion, offset=0.0)
    crossings = _finite(np.array([_crossing(_frame_log_odds(frames, centred)) for frames in presentations]), source)
    curve = ErrorCurve.from_scores(is_attack, crossings, margin=ROUNDING * max(1.0, *fusion.scales))
    if target_apcer is not None:
        index, point = curve.apcer_index(_allowance(target_apcer, curve.num_attack)), f"APCER {target_apcer:g}"
    elif target_bpcer is not None:
        index, point = curve.bpcer_index(_allowance(target_bpcer, curve.num_live)), f"BPCER {target_bpcer:g}"
    else:
        index, point = curve.equal_error_index(), "EER"
    return replace(fusion, offset=float(curve.thresholds[index]), threshold_source=f"{point} on {source}")


def check_targets(target_apcer: float | None, target_bpcer: float | None) -> None:
    """Refuse two targets, or one that is not a rate."""
    if target_apcer is not None and target_bpcer is not None:
        raise SettingsError("One threshold cannot meet two targets. Give --target_apcer or --target_bpcer, not both.")
    for option, target in (("--target_apcer", target_apcer), ("--target_bpcer", target_bpcer)):
        if target is not None and not 0 < target < 1:
            raise SettingsError(f"{option} is {target:g}. Give a fraction above 0 and below 1: 0.01 means 1%.")


def check_classes(labels: Sequence[str], target_apcer: float | None, target_bpcer: float | None, source: str) -> None:
    """Refuse data that lacks a class which the operating point needs."""
    if target_bpcer is None and not set(labels) - {LIVE}:
        raise DataError(f"There is no attack in {source}. With live captures alone, set --target_bpcer, such as 0.05.")
    if target_apcer is None and LIVE not in labels:
        raise DataError(f"There is nothing live in {source}. Add live captures, or set --target_apcer.")


def _allowance(target: float, count: int) -> float:
    """The error rate to allow on `count` samples, so that new ones meet `target` on average.

    A new sample is as likely to fall in any of the count + 1 gaps, and with k errors allowed, k + 1 of them are wrong.
    """
    return max(math.floor(target * (count + 1)) - 1, 0) / count


def _frame_log_odds(frames: Presentation, fusion: Fusion) -> NDArray[np.float64]:
    return np.array([fusion.log_odds(faces).max() for faces in frames])


def _crossing(log_odds: NDArray[np.float64]) -> float:
    """The lowest offset at which a presentation with these frames is live."""
    low, high = float(log_odds.min()), float(log_odds.max())
    while low < (middle := low / 2 + high / 2) < high and high - low > ROUNDING / 1000:
        if sigmoid(log_odds - middle).mean() > THRESHOLD:
            low = middle
        else:
            high = middle
    return high


def _fit_branch(live: NDArray[np.float64], attacks: NDArray[np.float64]) -> tuple[float, float]:
    """Platt scaling, with both classes weighed equally."""
    smaller = min(len(live), len(attacks))
    logits = np.concatenate([live, attacks])
    if smaller < MIN_CLASS_SIZE or np.ptp(logits) < ROUNDING:
        return 1.0, 0.0
    sizes = [len(live), len(attacks)]
    weights = np.repeat([0.5 / size for size in sizes], sizes)
    # Targets short of 0 and 1 keep the scale finite when the classes are separable.
    targets = np.repeat([1 / (smaller + 2), 1 - 1 / (smaller + 2)], sizes)
    centre = weights @ logits
    spread = np.sqrt(weights @ (logits - centre) ** 2)
    inputs = np.stack([(logits - centre) / spread, np.ones_like(logits)], axis=1)

    def loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_odds = inputs @ parameters
        value = weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
        return value, (weights * (expit(log_odds) - targets)) @ inputs

    slopes = (SCALE_RANGE[0] * spread, SCALE_RANGE[1] * spread)
    slope, intercept = minimize(loss, [np.clip(1, *slopes), 0], jac=True, bounds=[slopes, (None, None)], tol=1e-12).x
    return float(slope / spread), float(intercept - slope * centre / spread)


def _finite(values: NDArray[np.float64], source: str) -> NDArray[np.float64]:
    if broken := int((~np.isfinite(values)).sum()):
        raise ModelError(
            f"The model gave no finite score for {broken} of the {len(values)} presentations in {source}, "
            "so it cannot be calibrated. Its weights are damaged, or overflow in this dtype: try float32."
        )
    return values
