import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from torch.nn import functional

from spl_uad_hf import SPLUADModel, TrainingSettings
from spl_uad_hf.model.architecture import Architecture, values_of
from spl_uad_hf.model.backbones import load_backbone, load_tokenizer
from spl_uad_hf.model.freezing import FrozenModel
from spl_uad_hf.model.readout import face_windows, pool_windows
from spl_uad_hf.training.settings import recipe_names
from tests.model.literal import literal_branch_logits, literal_log_probabilities
from tests.model.views import OWN_VIEWS, pixels_for
from tests.tiny import random_pixels, shake

CLASSES = {"live": ["a real face", "someone alive, at home"], "one": ["a print"], "two": ["a screen, lit", "a mask"]}
FEW = {"descriptions": {"physical": CLASSES, "digital": CLASSES | {"three": ["a swap"]}}, "num_context_tokens": 2}
ARCHITECTURES = {name: values_of(TrainingSettings.from_recipe(name), Architecture) for name in recipe_names()}
del ARCHITECTURES["small"]  # `default` on another backbone.
del ARCHITECTURES["cocoop"], ARCHITECTURES["cfpl"]  # test_baselines.py writes these out.
ARCHITECTURES |= {
    "tuned": {"first_prompted_block": 1, "readout_blocks": [1, 2], "lora_rank": 2, "tune_layer_norms": True},
    "shallow": {"context": "image", "text_prompt_depth": 1, "readout_blocks": [3], "face_windows": True},
    "close-up": {"close_up_width": 1.3, "num_blocks": 2, "first_prompted_block": 1, "readout_blocks": [1]},
    "late text": {"first_prompted_text_block": 1},
    "own views": OWN_VIEWS,
}
CASES = [(name, "sdpa") for name in ARCHITECTURES] + [("paper", "eager"), ("close-up", "eager")]


@pytest.mark.parametrize(("architecture", "attention"), CASES)
def test_the_fast_path_equals_the_literal_equations(backbone, attention, architecture):
    model = SPLUADModel.from_backbone(backbone, attn_implementation=attention, **ARCHITECTURES[architecture] | FEW)
    model, pixels = shake(model).eval(), pixels_for(model, 3)
    assert model.encoder.text_model.config._attn_implementation == attention
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

    fast = model(pixels).branch_logits
    literal = literal_branch_logits(model, load_tokenizer(backbone), pixels)

    torch.testing.assert_close(fast, literal, atol=3e-5, rtol=1e-4)
    torch.testing.assert_close(FrozenModel(model)(pixels).branch_logits, literal, atol=3e-5, rtol=1e-4)
    if not parameters:
        return
    weights = torch.randn(3, 2, generator=torch.Generator().manual_seed(0))
    gradients = (torch.autograd.grad((logits * weights).sum(), parameters) for logits in (fast, literal))
    for ours, reference in zip(*gradients, strict=True):
        # A head that only tells types apart has a gradient of zero, but for rounding.
        assert reference.abs().max() > 0 or model.config.classifier == "linear+text"
        torch.testing.assert_close(ours, reference, atol=max(3e-6, 1e-3 * reference.abs().max().item()), rtol=0)


@pytest.mark.parametrize("recipe", ["paper", "coop"])
def test_the_papers_recipes_minimise_the_cross_entropy_of_equation_1(tiny_clip, recipe):
    settings = ARCHITECTURES[recipe] | FEW | {"text_consistency_weight": 0, "image_consistency_weight": 0}
    model, pixels = shake(SPLUADModel.from_backbone(tiny_clip, **settings)).eval(), random_pixels(3)
    physical, digital = (
        literal_log_probabilities(model, load_tokenizer(str(tiny_clip)), pixels, family)
        for family in ("physical", "digital")
    )
    labels, families, types = torch.tensor([[0, 1, 1], [-1, 0, 1], [-1, 1, 2]])
    expected = -(physical[0, 0] + digital[0, 0] + physical[1, 2] + digital[2, 3]) / 3
    for loss_only in (False, True):
        torch.testing.assert_close(model(pixels, labels, families, types=types, loss_only=loss_only).loss, expected)


def test_the_starter_gives_the_logits_that_it_was_released_with(starter):
    rows, columns = np.mgrid[:140, :252]
    waves = [
        [np.sin(columns / (9 + 7 * face + 3 * colour)) * np.cos(rows / (13 + 5 * face)) for colour in range(3)]
        for face in range(2)
    ]
    pixels, model = torch.tensor(np.array(waves), dtype=torch.float32), SPLUADModel.from_pretrained("starter")
    released = torch.tensor([[5.558037, -0.815675], [4.801847, -1.764299]])
    for each in (model, FrozenModel(model)):
        torch.testing.assert_close(each(pixels).branch_logits, released, atol=2e-4, rtol=0)


def test_centres_cluster_the_frozen_class_embeddings(tiny_clip):
    model = SPLUADModel.from_backbone(tiny_clip)
    clip, tokenizer = load_backbone(str(tiny_clip)), load_tokenizer(str(tiny_clip))
    described = model.settings.descriptions["digital"]

    def embed(name):
        features = clip.get_text_features(**tokenizer(described[name], padding=True, return_tensors="pt"))
        return functional.normalize(functional.normalize(features.pooler_output, dim=-1).mean(0), dim=0)

    embeddings = torch.stack([embed(name) for name in ["live", *sorted(described.keys() - {"live"})]]).detach()
    centres = torch.tensor(KMeans(5, n_init=10, random_state=0).fit(embeddings.double()).cluster_centers_).float()
    for tower in (model.encoder.text_model, model.encoder.vision_model):
        torch.testing.assert_close(tower.branch("digital").context.centres, centres, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("close_up_width", "depths"), [(None, [6.54, 7.98, 10.06]), (1.2, [6.03, 8.83, 11.37, 8.02])])
def test_face_windows_weigh_the_eyes_above_the_mouth_and_ignore_the_corners(close_up_width, depths):
    rows = torch.arange(16.0).repeat_interleave(16)
    is_corner = (torch.arange(256) == 0).float()
    windows = face_windows(Architecture(close_up_width=close_up_width))
    pooled = pool_windows(torch.stack([rows, is_corner], dim=-1)[None], windows).view(-1, 2)
    assert pooled[:, 0].tolist() == pytest.approx(depths, abs=0.01)
    assert pooled[:3, 1].max() < 1e-6
