"""The loss of one part of a step, with the hardest simulated attacks mined."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.branch import Branch
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.batches import Part, Sample
from spl_uad_hf.training.frozen import CachedFaces, FeatureCache


class Objective(nn.Module):
    """What Accelerate wraps, so that mining and the loss count as one pass.

    Args:
        model: The model in training.
        families: Those whose branch learns.
        cache: Of frozen features.
    """

    def __init__(self, model: SPLUADModel, families: Sequence[str], cache: FeatureCache | None) -> None:
        super().__init__()
        self.model, self.families, self.cache = model, families, cache

    def forward(self, part: Part) -> Tensor:
        """Return this part's share of the step's mean loss."""
        model, branches = self.model, self.model.branches(self.families)
        faces = CachedFaces([], model.device, self.cache)
        samples = part.real + self._hardest(part.candidates, branches, faces)
        labels, families, types = torch.tensor([sample[1:] for sample in samples], device=model.device).T
        faces = faces.others([sample.face for sample in samples])
        loss = model(faces, labels, families, types=types, branches=branches, loss_only=True).loss
        return loss * len(samples) / part.step_size

    @torch.no_grad()
    def _hardest(
        self, candidates: list[list[Sample]], branches: Mapping[str, Branch], faces: CachedFaces
    ) -> list[Sample]:
        """Return, of each face's candidates, the one that its family's branch finds most live."""
        hardest = []
        for family, branch in branches.items():
            column = FAMILIES.index(family)
            groups = [group for group in candidates if group[0].family == column]
            choices = [0] * len(groups)
            if groups and len(groups[0]) > 1:
                own = faces.others([sample.face for group in groups for sample in group])
                log_odds = self.model(own, branches={family: branch}).branch_logits[:, column]
                choices = log_odds.view(len(groups), -1).argmin(-1).tolist()
            hardest += [group[choice] for group, choice in zip(groups, choices, strict=True)]
        return hardest
