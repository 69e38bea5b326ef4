"""The one policy by which `train` and `calibrate` set a threshold. It goes branch by branch.

A threshold that is fitted on one family says nothing about the other, and would let it in. So a branch moves only on
evidence about itself: attacks of its family, or, for a BPCER target, its own scores of live faces.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from spl_uad_hf.errors import DataError, ModelError, SettingsError
from spl_uad_hf.evaluation.curve import ErrorCurve
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import ATTACK, FAMILIES, LIVE
from spl_uad_hf.verdicts import Presentation

MIN_CLASS_SIZE = 5  # With fewer live or attack presentations than this, a branch keeps its scale.
SCALE_RANGE = (0.01, 20.0)
# Raw logits move by about this much with the batch and the machine. The threshold keeps that far from every sample.
ROUNDING = 1e-5
# Attacks of unknown family are evidence for the branch that scores them higher, if that is this share of them.
CLAIMED_SHARE = 0.25
BLIND_AUC = 0.6  # Below this, a branch does not tell its attacks from the live faces.
# A new branch with no attack to calibrate on fires this far above this quantile of the live faces' log-odds.
LIVE_QUANTILE, LIVE_MARGIN = 0.99, 1.0
# Few live faces say little, so there is a floor. At 0, it would let in the real attacks that resemble a cue in part.
LOWEST_POINT = -3.0


@dataclass(frozen=True)
class Target:
    """The largest share of attacks that may pass, or of live faces that may be rejected. With neither, the EER."""

    apcer: float | None = None
    bpcer: float | None = None

    def __post_init__(self) -> None:
        if self.apcer is not None and self.bpcer is not None:
            raise SettingsError(
                "One threshold cannot meet two targets. Give --target_apcer or --target_bpcer, not both."
            )
        for option, rate in (("--target_apcer", self.apcer), ("--target_bpcer", self.bpcer)):
            if rate is not None and not 0 < rate < 1:
                raise SettingsError(f"{option} is {rate:g}. Give a fraction above 0 and below 1: 0.01 means 1%.")

    def __str__(self) -> str:
        return f"APCER {self.apcer:g}" if self.apcer else f"BPCER {self.bpcer:g}" if self.bpcer else "EER"

    def require_enough(self, labels: Sequence[str], source: str) -> None:
        """Refuse data that cannot show where the target lies. `labels` are of what the gate would judge."""
        num_live = list(labels).count(LIVE)
        for option, rate, name, count in (
            ("apcer", self.apcer, ATTACK, len(labels) - num_live),
            ("bpcer", self.bpcer, LIVE, num_live),
        ):
            if rate is not None and count < (needed := math.ceil(1 / rate)):
                lower = f", or raise the target to {math.ceil(1e4 / count) / 1e4:g}" if count > 1 else ""
                raise DataError(
                    f"--target_{option} {rate:g} needs at least {needed} {name} samples, and the data has {count} "
                    f"that can be judged. Add more{lower}."
                )
        if self.bpcer is None and num_live == len(labels):
            raise DataError(
                f"There is no attack in {source} that can be judged. "
                "With live captures alone, set --target_bpcer, such as 0.05."
            )
        if self.apcer is None and not num_live:
            raise DataError(f"There is nothing live in {source} that can be judged. Add some, or set --target_apcer.")


class _Sample:
    """Presentations that are scored again and again. Those of one face, which most are, go as one array."""

    def __init__(self, presentations: Sequence[Presentation]) -> None:
        self.is_plain = np.array([len(each.frames) == len(each.frames[0].boxes) == 1 for each in presentations], bool)
        self.others = [each for each, is_plain in zip(presentations, self.is_plain, strict=True) if not is_plain]
        self.logits = np.array(
            [each.frames[0].logits[0] for each, is_plain in zip(presentations, self.is_plain, strict=True) if is_plain]
        )

    def log_odds(self, fusion: Fusion, families: Collection[str] | None = None) -> NDArray[np.float64]:
        fusion = fusion if families is None else fusion.with_branches(families)
        values = np.empty(len(self.is_plain))
        values[self.is_plain] = fusion.log_odds(self.logits.reshape(-1, len(FAMILIES)))
        values[~self.is_plain] = [each.log_odds(fusion) for each in self.others]
        return values

    def by_branch(self, fusion: Fusion) -> dict[str, NDArray[np.float64]]:
        return {family: self.log_odds(fusion, [family]) for family in fusion.branches}


def calibrate(
    presentations: Sequence[Presentation],
    labels: Sequence[str],
    start: Fusion,
    target: Target,
    *,
    source: str,
    free: Collection[str] = FAMILIES,
    new: Collection[str] = (),
    is_stale: bool = False,
    weights: NDArray[np.int64] | None = None,
) -> Fusion:
    """Return the fusion whose operating point meets the target on the presentations that the gate admits.

    Args:
        presentations: Their raw logits.
        labels: One of `LABELS` for each.
        start: The fusion that a branch keeps where there is no evidence about it.
        target: Where to put the operating point.
        source: The data's name, for `threshold_source`.
        free: The families whose branch may move.
        new: Those of them whose branch has no operating point yet.
        is_stale: The weights have changed since `start` was fitted, so a point that it keeps may be too loose.
        weights: How much each presentation counts toward the EER. A target of one rate counts them alike.
    """
    admitted = [number for number, each in enumerate(presentations) if not each.reason]
    names = np.asarray(labels, dtype=str)[admitted]
    target.require_enough(names.tolist(), source)
    sample = _Sample([presentations[number] for number in admitted])
    if broken := int((~np.isfinite(sample.log_odds(start))).sum()):
        raise ModelError(
            f"The model gave no finite score for {broken} of the {len(names)} presentations in {source}, "
            "so it cannot be calibrated. Its weights are damaged, or overflow in this dtype: try float32."
        )
    is_live, free = names == LIVE, [family for family in start.branches if family in free]
    attacks = {
        family: own
        for family, own in _attacks_by_branch(names, sample.by_branch(start), target).items()
        if family in free
    }
    if not target.apcer and any(own.sum() >= MIN_CLASS_SIZE for own in attacks.values()):
        attacks = {family: own for family, own in attacks.items() if own.sum() >= MIN_CLASS_SIZE or family in new}

    for family in [family for family in attacks if family not in new and not target.bpcer]:
        # Where the other branch catches them and this one cannot, moving this one would only reject live faces.
        is_caught = sample.log_odds(start, set(start.branches) - {family})[attacks[family]] > 0
        if (
            is_live.any()
            and is_caught.mean() > 0.5
            and _curve(sample.log_odds(start, [family]), attacks[family], is_live, start).auc() < BLIND_AUC
        ):
            del attacks[family]

    fusion = start
    for family in free:
        if (family in new or is_stale) and (family not in attacks or target.bpcer) and is_live.any():
            raw = sample.log_odds(Fusion(), [family])[is_live]
            point = max(LOWEST_POINT, float(np.quantile(raw, LIVE_QUANTILE)) + LIVE_MARGIN)
            if family in new or point < start.operating_point(family):
                fusion = _with_line(fusion, family, 1.0, -point)
    if target.bpcer:
        live = _Sample([presentations[admitted[number]] for number in np.flatnonzero(is_live)])
        fusion, fitted = _meet_bpcer(live, fusion, free, target.bpcer), free
    elif target.apcer:
        fusion, fitted = _meet_apcer(sample, fusion, attacks, is_live, target.apcer), list(attacks)
    else:
        counts = np.ones(len(names), np.int64) if weights is None else weights[admitted]
        fusion, fitted = _meet_eer(sample, fusion, attacks, is_live, counts), list(attacks)
        for family in (family for family, own in attacks.items() if family not in new and own.sum() < MIN_CLASS_SIZE):
            # A few attacks do not show how near the next may come, so the branch yields only what the live faces need.
            raw, point = sample.log_odds(Fusion(), [family])[is_live], fusion.operating_point(family)
            needed = max(start.operating_point(family), raw[raw <= point].max(initial=-np.inf) + LIVE_MARGIN)
            fusion = fusion.moved({family: min(0, needed - point) * fusion.scales[FAMILIES.index(family)]})

    if not fitted:
        origin = start.threshold_source or f"operating point that the live faces in {source} allow"
    else:
        origin = f"{target} on {source}" + f", for the {fitted[0]} branch alone" * (len(fitted) < len(start.branches))
    return replace(fusion, threshold_source=origin)


def describe_moves(before: Fusion, after: Fusion) -> list[str]:
    """Return a sentence for each branch, on where it fires in raw log-odds."""
    sentences = []
    for family in after.branches:
        old, new = before.operating_point(family), after.operating_point(family)
        effect = "looser: it rejects fewer live faces, and lets more attacks in" if new > old else "stricter"
        move = (
            f"stays at {old:.2f}"
            if math.isclose(old, new, abs_tol=1e-9)
            else f"moves from {old:.2f} to {new:.2f} ({effect})"
        )
        sentences.append(f"The {family} branch's threshold {move}.")
    return sentences


def _attacks_by_branch(
    names: NDArray[np.str_], log_odds: dict[str, NDArray[np.float64]], target: Target
) -> dict[str, NDArray[np.bool_]]:
    """Mark each branch's attacks, for the branches that have any. An APCER target must hold for every attack."""
    highest = np.array(list(log_odds))[np.argmax(list(log_odds.values()), axis=0)]
    is_unknown = ~np.isin(names, [LIVE, *log_odds]) if target.apcer else names == ATTACK
    attacks = {}
    for family in log_odds:
        claimed = is_unknown & (highest == family)
        counts = target.apcer or claimed.sum() >= CLAIMED_SHARE * is_unknown.sum()
        attacks[family] = (names == family) | (claimed & bool(counts))
    return {family: own for family, own in attacks.items() if own.any()}


def _meet_eer(
    sample: _Sample,
    fusion: Fusion,
    attacks: dict[str, NDArray[np.bool_]],
    is_live: NDArray[np.bool_],
    weights: NDArray[np.int64],
) -> Fusion:
    """Balance each branch between the live faces and its own attacks, and then allow for their odds adding up."""

    def at_equal_error(fusion: Fusion, families: list[str]) -> Fusion:
        is_attack = np.any([attacks[each] for each in families], axis=0)
        curve = _curve(sample.log_odds(fusion, families), is_attack, is_live, fusion, weights)
        return fusion.moved(dict.fromkeys(families, curve.thresholds[curve.equal_error_index()]))

    for family, own in attacks.items():
        raw = sample.log_odds(Fusion(), [family])
        if min(own.sum(), is_live.sum()) >= MIN_CLASS_SIZE and np.ptp(raw[own | is_live]) >= ROUNDING:
            fusion = _with_line(fusion, family, *_platt_scaling(raw, is_live, own, weights))
        else:
            fusion = at_equal_error(fusion, [family])
    return at_equal_error(fusion, list(attacks)) if attacks else fusion


def _meet_apcer(
    sample: _Sample, fusion: Fusion, attacks: dict[str, NDArray[np.bool_]], is_live: NDArray[np.bool_], rate: float
) -> Fusion:
    """Each branch meets the target on its own attacks. With too few to show where it lies, it only gets stricter."""
    shifts = {}
    for family, own in attacks.items():
        curve = _curve(sample.log_odds(fusion, [family]), own, is_live, fusion)
        shift = curve.thresholds[curve.apcer_index(_allowance(rate, curve.num_attack) / curve.num_attack)]
        shifts[family] = shift if curve.num_attack >= 1 / rate else min(shift, 0)
    return fusion.moved(shifts)


def _meet_bpcer(live: _Sample, fusion: Fusion, free: Collection[str], rate: float) -> Fusion:
    """Put the branches at one quantile of their own live scores, the lowest that meets the target.

    Where too many are rejected, only a branch below that quantile moves, so one that rejects nobody stays as strict as
    it was. Where few are, none gets looser.
    """
    own, allowed = live.by_branch(fusion), _allowance(rate, len(live.is_plain))

    def is_met(candidate: Fusion) -> bool:
        return bool((live.log_odds(candidate) > -_rounding_margin(fusion)).sum() <= allowed)

    direction = min if is_met(fusion) else max

    def at(level: float) -> Fusion:
        # Past the highest score there is room for the two branches' odds to add up.
        points = {family: np.quantile(own[family], min(level, 1)) + max(level - 1, 0) for family in free}
        return fusion.moved({family: direction(0.0, float(point)) for family, point in points.items()})

    low, high = 0.0, 2.0
    while not is_met(at(high)) and high < 1e6:
        high *= 2
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (low, middle) if is_met(at(middle)) else (middle, high)
    return at(high)


def _curve(
    log_odds: NDArray[np.float64],
    is_attack: NDArray[np.bool_],
    is_live: NDArray[np.bool_],
    fusion: Fusion,
    weights: NDArray[np.int64] | int = 1,
) -> ErrorCurve:
    rows = is_attack | is_live
    counts = np.broadcast_to(weights, rows.shape)[rows]
    return ErrorCurve.from_scores(is_attack[rows], log_odds[rows], counts, margin=_rounding_margin(fusion))


def _rounding_margin(fusion: Fusion) -> float:
    return ROUNDING * max(1.0, *fusion.scales)


def _allowance(rate: float, count: int) -> int:
    """The errors to allow on `count` samples, so that new ones meet `rate` on average.

    A new sample is as likely to fall in any of the count + 1 gaps, and with k errors allowed, k + 1 of them are wrong.
    """
    return max(math.floor(rate * (count + 1)) - 1, 0)


def _with_line(fusion: Fusion, family: str, scale: float, bias: float) -> Fusion:
    """Give a branch the calibrated log-odds `scale * z + bias`."""
    scales, biases, column = list(fusion.scales), list(fusion.biases), FAMILIES.index(family)
    scales[column], biases[column] = scale, bias + fusion.offset
    return replace(fusion, scales=tuple(scales), biases=tuple(biases))


def _platt_scaling(
    raw: NDArray[np.float64], is_live: NDArray[np.bool_], is_attack: NDArray[np.bool_], counts: NDArray[np.int64]
) -> tuple[float, float]:
    """Return the scale and the bias of a logistic fit, with both classes weighed equally."""
    logits, sizes = np.concatenate([raw[is_live], raw[is_attack]]), [is_live.sum(), is_attack.sum()]
    smaller = min(sizes)
    weights = np.concatenate([0.5 * counts[own] / counts[own].sum() for own in (is_live, is_attack)])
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
