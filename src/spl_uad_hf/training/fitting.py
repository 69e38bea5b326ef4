"""Fit the fusion after training, where the validation data may hold no attack for one of the branches."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.evaluation.calibration import Presentation, branch_log_odds, fit_fusion
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.labels import ATTACK, FAMILIES, LIVE

# Attacks of unknown family calibrate a branch only if it is the one that scores higher on this share of them.
CLAIMED_SHARE = 0.25
# A new branch with no attack to calibrate on fires this far above this quantile of the live faces' log-odds.
LIVE_QUANTILE, LIVE_MARGIN = 0.99, 1.0
# Few live faces say little, so there is a floor. At 0, it would let in the real attacks that resemble a cue in part.
LOWEST_POINT = -3.0


def fit_trained_fusion(
    presentations: Sequence[Presentation],
    labels: Sequence[str],
    start: Fusion,
    *,
    trained: Collection[str],
    new: Collection[str],
    source: str,
) -> Fusion:
    """Put the EER at 0.5, for the trained branches whose attacks are here.

    A threshold that is fitted on one family says nothing about the other, and would let it in. So any other branch
    keeps the operating point that it has in `start` or, if it is `new`, gets one just above the live faces.
    """
    names = np.asarray(labels)
    raw = np.array([branch_log_odds(frames, Fusion()) for frames in presentations])
    claimed = _claimed(start.branch_log_odds(raw[names == ATTACK]))
    covered = [family for family in FAMILIES if family in trained and (family in labels or family in claimed)]
    uncovered = [family for family in start.branches if family not in covered]
    rows = np.flatnonzero(np.isin(names, [LIVE, ATTACK, *covered])).tolist()
    data = [presentations[row] for row in rows], names[rows].tolist()

    fusion = replace(start, threshold_source=start.threshold_source or "operating point of the earlier model")
    if covered:
        fusion = fit_fusion(*data, replace(start, branches=tuple(covered)), refit=covered, source=source)
    scales, biases = list(fusion.scales), list(fusion.biases)
    for family in uncovered:
        index = FAMILIES.index(family)
        if family in new:
            point = max(LOWEST_POINT, float(np.quantile(raw[names == LIVE, index], LIVE_QUANTILE)) + LIVE_MARGIN)
            scales[index], biases[index] = 1.0, fusion.offset - point
        else:
            biases[index] += fusion.offset - start.offset
    fusion = replace(fusion, scales=tuple(scales), biases=tuple(biases), branches=start.branches)

    if not (covered and uncovered):
        return fusion
    return replace(fusion, threshold_source=f"{fusion.threshold_source}, for the {covered[0]} branch alone")


def _claimed(log_odds: NDArray[np.float64]) -> set[str]:
    wins = np.bincount(log_odds.argmax(-1), minlength=len(FAMILIES))
    return {
        family for family, count in zip(FAMILIES, wins, strict=True) if count >= max(1, CLAIMED_SHARE * wins.sum())
    }
