import math

import pytest
import torch

from spl_uad_hf import SPLUADModel
from spl_uad_hf.model.branch import BranchOutput
from spl_uad_hf.model.losses import Targets, sample_losses


def log_p(weight):
    """Equation 1, where live has the logit 0 and each of six types the logit 1."""
    return math.log(weight / (1 + 6 * math.e))


@pytest.mark.parametrize(
    ("loss", "of_live", "of_print", "of_untyped", "of_no_family"),
    [
        ("cross_entropy", -log_p(1), -log_p(math.e), *[-log_p(6 * math.e)] * 2),
        ("logistic", math.log(1 + math.e), math.log(1 + 6 / math.e), *[math.log(1 + 1 / math.e)] * 2),
        ("squared", 6 * 7**2 / 24, 5**2 / 24, *[(math.log(6) - 5) ** 2 / 24] * 2),
    ],
)
def test_each_kind_of_face_costs_what_the_manual_says(tiny_clip, loss, of_live, of_print, of_untyped, of_no_family):
    weights = {"text_consistency_weight": 0, "image_consistency_weight": 0}
    model = SPLUADModel.from_backbone(tiny_clip, loss=loss, **weights)
    branch, output = model.branches()["physical"], BranchOutput(torch.ones(4, 6), torch.zeros(4), torch.ones(4, 6))
    targets = Targets(
        torch.tensor([False, True, True, True]),
        torch.tensor([-1, 0, 0, -1]),
        torch.tensor([-1, branch.types.index("print"), -1, -1]),
    )
    losses = sample_losses({"physical": branch}, {"physical": output}, targets, model.settings)
    assert losses.tolist() == pytest.approx([of_live, of_print, of_untyped, of_no_family], abs=1e-5)


def test_every_patch_answers_for_its_picture(tiny_clip):
    weights = {"text_consistency_weight": 0, "image_consistency_weight": 0, "patch_loss_weight": 2}
    model = SPLUADModel.from_backbone(tiny_clip, loss="squared", **weights)
    exact, patches = torch.tensor([[-6.0], [6]]).expand(2, 6), torch.tensor([-6.0, 0, -6, 6, -6, -6]).expand(2, 6)
    targets = Targets(torch.tensor([False, True]), torch.tensor([-1, 0]), torch.tensor([-1, 0]))
    outputs = {"physical": BranchOutput(exact, torch.zeros(2), exact, patches[..., None])}
    losses = sample_losses(model.branches(), outputs, targets, model.settings)
    assert losses.tolist() == pytest.approx([2 * (6**2 + 12**2) / 24 / 6, 2 * (4 * 12**2 + 6**2) / 24 / 6])


def test_a_pooled_score_tells_live_from_attack_and_the_types_teach_only_the_head(tiny_clip):
    weights = {"text_consistency_weight": 0, "image_consistency_weight": 0}
    model = SPLUADModel.from_backbone(tiny_clip, loss="squared", classifier="linear+text", **weights)
    targets = Targets(torch.tensor([False, True, True]), torch.tensor([-1, 0, 0]), torch.tensor([-1, 0, -1]))
    outputs = {"physical": BranchOutput(torch.ones(3, 6), torch.zeros(3), torch.ones(3, 1))}
    losses = sample_losses(model.branches(), outputs, targets, model.settings)
    assert losses.tolist() == pytest.approx([7**2 / 24, 5**2 / 24 + math.log(6), 5**2 / 24], abs=1e-5)


def test_a_known_trace_draws_the_maps_peak_and_leaves_its_level(tiny_clip):
    weights = {"text_consistency_weight": 0, "image_consistency_weight": 0, "patch_loss_weight": 1}
    model = SPLUADModel.from_backbone(tiny_clip, loss="squared", **weights)
    patches, traces = torch.full((2, 4, 1), 6.0, requires_grad=True), torch.zeros(2, 8, 8)
    traces[0, :4, 4:] = 9
    targets = Targets(torch.tensor([True, True]), torch.tensor([0, 0]), torch.tensor([0, 0]), traces)
    outputs = {"physical": BranchOutput(torch.ones(2, 6), torch.zeros(2), torch.ones(2, 6), patches)}
    sample_losses(model.branches(), outputs, targets, model.settings).sum().backward()
    assert patches.grad[..., 0].tolist() == [pytest.approx([0.5, -1.5, 0.5, 0.5]), [0, 0, 0, 0]]
