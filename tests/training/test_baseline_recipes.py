import numpy as np
import pytest

from spl_uad_hf import export_model
from spl_uad_hf.inference.runtimes import open_runtime
from tests.tiny import random_pixels


@pytest.mark.parametrize(("recipe", "precision"), [("cocoop", "fp32"), ("cfpl", "int8")])
def test_a_conditional_baseline_learns_and_exports(quick_train, tmp_path, recipe, precision):
    model = quick_train(recipe=recipe, max_steps=20)
    assert model.record["history"][-1]["auc"] >= 0.9
    export_model(tmp_path / "export", model=tmp_path / "model", precision=precision)
    pixels = random_pixels(3).numpy()
    expected = open_runtime(tmp_path / "model").branch_logits(pixels)
    [found] = open_runtime(tmp_path / "export").session.run(["branch_logits"], {"pixel_values": pixels})
    np.testing.assert_allclose(found, expected, atol=1e-3 if precision == "fp32" else 0.5)
