"""Which branch learns from which sample, and what each sample costs."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf.errors import DataError
from spl_uad_hf.labels import FAMILIES, SIMULATED, UNKNOWN_FAMILY
from spl_uad_hf.model.branch import Branch, BranchOutput
from spl_uad_hf.model.features import Features, plain_only, take_rows

UNKNOWN_TYPE = -1
# The squared loss wants a type's log-odds at this for its attacks, and at minus this for live faces. At this size
# they need little scaling, which matters where there is too little data to calibrate a branch.
TARGET = 6


class Targets(NamedTuple):
    """For each face: whether it is an attack, its family's number, and its type's number within that family."""

    is_attack: Tensor
    families: Tensor
    types: Tensor

    @classmethod
    def from_labels(cls, labels: Tensor, families: Tensor | None) -> "Targets":
        families = torch.full_like(labels, UNKNOWN_FAMILY, dtype=torch.long) if families is None else families
        if not ((labels == 0) | (labels == 1)).all():
            raise DataError(f"labels are 0 for live and 1 for attack, but these hold {labels.unique().tolist()}.")
        if not ((families >= UNKNOWN_FAMILY) & (families < len(FAMILIES))).all():
            raise DataError(
                f"families are 0 physical, 1 digital, -1 unknown, but these hold {families.unique().tolist()}."
            )
        return cls(labels == 1, families, torch.full_like(families, UNKNOWN_TYPE))

    def require_branches(self, families: Collection[str]) -> None:
        """Refuse attacks that none of these branches would learn from."""
        for number, family in enumerate(FAMILIES):
            if family not in families and (self.is_attack & (self.families == number)).any():
                raise DataError(
                    f"The batch holds {family} attacks, and the model's {family} branch is switched off. "
                    "Switch both on with model.fusion = spl_uad_hf.fusion.Fusion(), and calibrate after training."
                )

    def teaches(self, family: str) -> Tensor:
        """Mark the faces that a family's branch learns from: live ones, its own attacks, and attacks of no family."""
        return ~self.is_attack | (self.families == FAMILIES.index(family)) | (self.families == UNKNOWN_FAMILY)


class _Logistic:
    """Cross-entropy on the branch's log-odds `z`, or on the part of it that an attack's own types give."""

    def evidence(self, logits: Tensor) -> Tensor:
        return logits.logsumexp(-1) - math.log(logits.shape[-1])

    def of_attack(self, evidence: Tensor) -> Tensor:
        return functional.softplus(-evidence)

    def of_live(self, logits: Tensor) -> Tensor:
        return functional.softplus(self.evidence(logits))


class _Squared:
    """Least squares on each type. Every face counts, not only the hardest, and no score grows without bound."""

    def evidence(self, logits: Tensor) -> Tensor:
        return logits.logsumexp(-1)

    def of_attack(self, evidence: Tensor) -> Tensor:
        return (evidence - TARGET).square() / (4 * TARGET)

    def of_live(self, logits: Tensor) -> Tensor:
        return self.of_attack(-logits).sum(-1)


_COSTS: dict[str, _Logistic | _Squared] = {"logistic": _Logistic(), "squared": _Squared()}


def sample_losses(
    branches: Mapping[str, Branch], run: Callable[[str, Tensor], BranchOutput], shared: Features, targets: Targets
) -> Tensor:
    """Return each face's loss. `run(family, rows)` gives that branch's output on those faces.

    A branch with no face to learn from stays out of the graph, so that no optimiser moves it.
    """
    losses = torch.zeros(len(targets.is_attack), device=targets.is_attack.device)
    unknown = targets.is_attack & (targets.families == UNKNOWN_FAMILY)
    unknown_evidence = []
    for family, branch in branches.items():
        rows = targets.teaches(family).nonzero()[:, 0]
        if not len(rows):
            continue
        output = run(family, rows)
        cost = _COSTS[branch.architecture.loss]
        evidence = cost.evidence(_own_logits(output, branch.types, targets.types[rows]))
        own = torch.where(targets.is_attack[rows], cost.of_attack(evidence), cost.of_live(output.type_logits))
        frozen = take_rows(plain_only(shared), rows)
        losses = losses.index_add(0, rows, own * ~unknown[rows] + branch.consistency(output, frozen))
        unknown_evidence.append(evidence[unknown[rows]])
    if unknown.any():
        # Either branch may catch an attack of unknown family, so it trains the fused score.
        fused = torch.stack(unknown_evidence).logsumexp(0)
        losses = losses.index_add(0, unknown.nonzero()[:, 0], cost.of_attack(fused))
    return losses


def _own_logits(output: BranchOutput, names: list[str], types: Tensor) -> Tensor:
    """Keep the logit of an attack's own type, or those of all real types where its type is unknown."""
    is_real = torch.tensor([not name.startswith(SIMULATED) for name in names], device=types.device)
    is_own = types[:, None] == torch.arange(len(names), device=types.device)
    allowed = torch.where(types[:, None] == UNKNOWN_TYPE, is_real, is_own)
    return output.type_logits.masked_fill(~allowed, -torch.inf)
