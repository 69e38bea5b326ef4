import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import SPLUADModel
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.model.descriptions import attack_types
from spl_uad_hf.model.losses import Targets, sample_losses
from spl_uad_hf.training.batches import Part, Sample
from spl_uad_hf.training.caa.catalogue import CUES
from spl_uad_hf.training.feature_cache import Face
from spl_uad_hf.training.loop import Objective
from tests.tiny import random_pairs

CROP, FACE = astronaut()[10:234, 112:336], Box(64, 56, 96, 96)


def change(cue, intensity, seed):
    return np.abs(cue.apply(CROP, FACE, intensity, np.random.default_rng(seed)).astype(int) - CROP)


@pytest.mark.parametrize("cue", CUES, ids=lambda cue: cue.name)
def test_a_cue_is_seeded_always_shows_and_grows_with_intensity(cue):
    np.testing.assert_array_equal(change(cue, 0.5, 0), change(cue, 0.5, 0))
    faint, strong = ([change(cue, intensity, seed) for seed in range(8)] for intensity in (0, 1))
    assert min((each > 8).sum() for each in faint) > 50
    assert np.mean(strong) > np.mean(faint)


def test_a_swap_shows_on_a_face_that_has_no_detail_to_lose():
    blend, flat = next(cue for cue in CUES if cue.name == "simulated_blend"), np.full_like(CROP, 200)
    changed = [(blend.apply(flat, FACE, 0.7, np.random.default_rng(seed)) != flat).any() for seed in range(30)]
    assert np.mean(changed) > 0.9


def test_the_candidate_that_looks_most_live_is_trained_on(trained_model):
    model, pixels = SPLUADModel.from_pretrained(trained_model), random_pairs(5)
    live, *candidates = (Sample(Face(str(row), face.numpy()), row > 0, 1, 0) for row, face in enumerate(pixels))
    objective = Objective(model, ["digital"], None)
    hardest = candidates[model(pixels[1:]).branch_logits[:, 1].argmin()]
    torch.testing.assert_close(objective(Part([live], [candidates], 2)), objective(Part([live, hardest], [], 2)))


def test_simulated_and_real_types_never_learn_from_each_others_attacks(quick_train):
    model = quick_train(classifier="text", max_steps=1)
    names, branch = attack_types(model.settings.descriptions, "digital"), model.branches()["digital"]
    output = branch(branch.trunk(random_pairs(2)))
    output.picture_logits.zero_().requires_grad_()
    targets = Targets(
        torch.tensor([True, True]), torch.tensor([1, 1]), torch.tensor([names.index("simulated_blend"), -1])
    )
    sample_losses({"digital": branch}, {"digital": output}, targets, model.settings).sum().backward()
    taught = [
        {name for name, gradient in zip(names, row, strict=True) if gradient} for row in output.picture_logits.grad
    ]
    assert taught == [{"simulated_blend"}, {name for name in names if not name.startswith("simulated_")}]


def test_the_contact_sheet_has_a_row_a_cue(tmp_path):
    Image.fromarray(astronaut()).save(tmp_path / "face.png")
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "draw_cues.py")
    example["main"](tmp_path / "face.png", tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").size == (5 * 224, len(CUES) * 244)
