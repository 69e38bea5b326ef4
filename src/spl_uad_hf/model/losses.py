"""Which branch learns from which sample, and what each sample costs."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.labels import FAMILIES, SIMULATED, UNKNOWN_FAMILY
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.branch import Branch, BranchOutput

UNKNOWN_TYPE = -1
# The squared loss wants a type's log-odds at this for its attacks, and at minus this for live faces. At this size
# they need little scaling, which matters where there is too little data to calibrate a branch.
TARGET = 6
PLACE_WEIGHT = 2  # Few attacks have a known place, so each counts for more.


class Targets(NamedTuple):
    """For each face: whether it is an attack, its family's number, and its type's number within that family.

    `traces` is (faces, side, side): how much each place of a simulated attack's square was changed, or 0 if unknown.
    """

    is_attack: Tensor
    families: Tensor
    types: Tensor
    traces: Tensor | None = None

    @classmethod
    def from_labels(cls, labels: Tensor, families: Tensor | None, types: Tensor | None = None) -> "Targets":
        families = torch.full_like(labels, UNKNOWN_FAMILY, dtype=torch.long) if families is None else families
        types = torch.full_like(families, UNKNOWN_TYPE) if types is None else types
        if not labels.shape == families.shape == types.shape == labels.shape[:1]:
            raise DataError("labels, families and types are flat, and need one value for each picture.")
        if not ((labels == 0) | (labels == 1)).all():
            raise DataError(f"labels are 0 for live and 1 for attack, but these hold {labels.unique().tolist()}.")
        if not ((families >= UNKNOWN_FAMILY) & (families < len(FAMILIES))).all():
            raise DataError(
                f"families are 0 physical, 1 digital, -1 unknown, but these hold {families.unique().tolist()}."
            )
        return cls(labels == 1, families, types)

    def require_branches(self, families: Collection[str]) -> None:
        """Refuse attacks that none of these branches would learn from."""
        for number, family in enumerate(FAMILIES):
            if family not in families and (self.is_attack & (self.families == number)).any():
                raise DataError(
                    f"The batch holds {family} attacks, and the model's {family} branch is switched off. "
                    "Switch both on with model.fusion = spl_uad_hf.fusion.Fusion(), and calibrate after training."
                )

    def rows_for(self, family: str) -> Tensor:
        """Return the faces that a family's branch learns from."""
        return teaches(family, self.is_attack, self.families).nonzero()[:, 0]


def teaches(family: str, is_attack: Any, families: Any) -> Any:
    """A branch learns from live faces, its own attacks, and attacks of no family. Takes tensors or single values."""
    return (is_attack == 0) | (families == FAMILIES.index(family)) | (families == UNKNOWN_FAMILY)


class _CrossEntropy:
    """The paper's: -log p(y | v) of equation 1. `logits` are log-odds against live, whose own is therefore 0."""

    def evidence(self, logits: Tensor, is_own: Tensor) -> Tensor:
        """Return what speaks for an attack's own types: here, their log-odds against all other classes."""
        return _logsumexp(logits, is_own) - functional.pad(logits.masked_fill(is_own, -torch.inf), (1, 0)).logsumexp(
            -1
        )

    def of_attack(self, evidence: Tensor) -> Tensor:
        return functional.softplus(-evidence)

    def of_live(self, logits: Tensor) -> Tensor:
        return functional.softplus(logits.logsumexp(-1))


class _Logistic(_CrossEntropy):
    """Binary cross-entropy on the branch's log-odds `z`, or on the part of it that an attack's own types give."""

    def evidence(self, logits: Tensor, is_own: Tensor) -> Tensor:
        return _logsumexp(logits, is_own) - math.log(logits.shape[-1])

    def of_live(self, logits: Tensor) -> Tensor:
        return functional.softplus(logits.logsumexp(-1) - math.log(logits.shape[-1]))


class _Squared(_CrossEntropy):
    """Least squares on each type. Every face counts, not only the hardest, and no score grows without bound."""

    def evidence(self, logits: Tensor, is_own: Tensor) -> Tensor:
        return _logsumexp(logits, is_own)

    def of_attack(self, evidence: Tensor) -> Tensor:
        return (evidence - TARGET).square() / (4 * TARGET)

    def of_live(self, logits: Tensor) -> Tensor:
        return self.of_attack(-logits).sum(-1)


_COSTS = {"cross_entropy": _CrossEntropy(), "logistic": _Logistic(), "squared": _Squared()}


def sample_losses(
    branches: Mapping[str, Branch], outputs: Mapping[str, BranchOutput], targets: Targets, settings: Architecture
) -> Tensor:
    """Return each face's loss. `outputs` holds each branch's on its `rows_for`.

    A branch with no face to learn from stays out of the graph, so that no optimiser moves it.
    """
    if settings.loss not in _COSTS:
        raise SettingsError(f"loss is {settings.loss!r}. Give one of {', '.join(_COSTS)}.")
    cost, losses = _COSTS[settings.loss], torch.zeros(len(targets.is_attack), device=targets.is_attack.device)
    unknown = targets.is_attack & (targets.families == UNKNOWN_FAMILY)
    unknown_evidence = []
    # The head and the patches each answer for themselves. A loss on their mean would teach one to cancel the other.
    for family, (type_logits, image_drift, logits, patch_logits, match_logits) in outputs.items():
        rows, branch = targets.rows_for(family), branches[family]
        is_attack, is_own = targets.is_attack[rows], _own_types(branch.types, targets.types[rows])
        is_pooled = branch.readout.score is not None
        evidence = logits[:, 0] if is_pooled else cost.evidence(logits, is_own)
        own = torch.where(is_attack, cost.of_attack(evidence), cost.of_live(logits))
        if is_pooled:
            own = own - is_attack * _logsumexp(type_logits.log_softmax(-1), is_own)
        if patch_logits is not None:
            # Every patch answers. Left to choose its highest third, the tower takes the same one in every picture.
            by_patch = torch.where(
                is_attack[:, None], cost.of_attack(patch_logits[..., 0]), cost.of_live(patch_logits)
            )
            by_patch = by_patch.mean(1)
            if targets.traces is not None:
                by_patch = by_patch + PLACE_WEIGHT * _misplacement(patch_logits[..., 0], targets.traces[rows])
            own = own + settings.patch_loss_weight * by_patch
        if match_logits is not None:
            is_match = torch.stack([~is_attack, is_attack], dim=-1).float()
            own = own + functional.binary_cross_entropy_with_logits(match_logits, is_match, reduction="none").mean(-1)
        consistency = (
            settings.text_consistency_weight * branch.head.text_drift + settings.image_consistency_weight * image_drift
        )
        losses = losses.index_add(0, rows, own * ~unknown[rows] + consistency)
        unknown_evidence.append(evidence[unknown[rows]])
    if unknown.any():
        # Either branch may catch an attack of unknown family, so it trains the fused score.
        fused = torch.stack(unknown_evidence).logsumexp(0)
        losses = losses.index_add(0, unknown.nonzero()[:, 0], cost.of_attack(fused))
    return losses


def _misplacement(patch_logits: Tensor, traces: Tensor) -> Tensor:
    """How far the patches' softmax is from the trace's shares. It moves the map's peak, and leaves its level."""
    energy = functional.adaptive_avg_pool2d(traces, math.isqrt(patch_logits.shape[1])).flatten(1).square()
    shares = functional.normalize(energy, p=1)
    return functional.kl_div(patch_logits.log_softmax(1), shares, reduction="none").sum(1)


def _own_types(names: list[str], types: Tensor) -> Tensor:
    """Mark an attack's own type, or all real types where its type is unknown."""
    is_real = torch.tensor([not name.startswith(SIMULATED) for name in names], device=types.device)
    is_own = types[:, None] == torch.arange(len(names), device=types.device)
    return torch.where(types[:, None] == UNKNOWN_TYPE, is_real, is_own)


def _logsumexp(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).logsumexp(-1)
