"""The loss of one part of a step, with the hardest simulated attacks mined."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.model.branch import Branch, BranchOutput
from spl_uad_hf.model.features import take_rows
from spl_uad_hf.model.losses import Targets, sample_losses
from spl_uad_hf.model.modeling import SPLUADModel
from spl_uad_hf.training.batches import Part, Sample
from spl_uad_hf.training.frozen import FeatureCache, Shot, frozen_features


class Objective(nn.Module):
    """What Accelerate wraps. Unlike the model's own forward pass, it runs a branch only on faces that teach it.

    Args:
        model: The model in training.
        families: Those whose branch learns.
        cache: Of frozen features.
    """

    def __init__(self, model: SPLUADModel, families: Sequence[str], cache: FeatureCache | None) -> None:
        super().__init__()
        self.model, self.families, self.cache = model, families, cache

    def forward(self, load_part: Callable[[], Part]) -> Tensor:
        """Return this part's share of the step's mean loss. The part comes wrapped, as DDP would copy its tensors."""
        part = load_part()
        branches = {family: self.model.branch(family) for family in self.families}
        samples = part.real + self._hardest(part.candidates, branches)
        shared = frozen_features(self.model, [sample.shot for sample in samples], self.cache)
        columns = zip(*(sample[1:] for sample in samples), strict=True)
        targets = Targets(*(torch.tensor(column, device=self.model.device) for column in columns))

        def run(family: str, rows: Tensor) -> BranchOutput:
            return branches[family](take_rows(shared, rows))

        return sample_losses(branches, run, shared, targets).sum() / part.step_size

    @torch.no_grad()
    def _hardest(self, candidates: list[list[Sample]], branches: Mapping[str, Branch]) -> list[Sample]:
        """Return, of each face's candidates, the one that its family's branch finds most live."""
        hardest = []
        for family, branch in branches.items():
            groups = [group for group in candidates if group[0].family == FAMILIES.index(family)]
            if not groups or len(groups[0]) == 1:
                hardest += [only for [only] in groups]
                continue
            shared = frozen_features(self.model, [sample.shot for group in groups for sample in group], self.cache)
            choices = branch(shared).log_odds.view(len(groups), -1).argmin(-1).tolist()
            for number, (group, choice) in enumerate(zip(groups, choices, strict=True)):
                features = {name: tensor[number * len(group) + choice] for name, tensor in shared.items()}
                hardest.append(group[choice]._replace(shot=Shot(group[choice].shot.key, features=features)))
        return hardest
