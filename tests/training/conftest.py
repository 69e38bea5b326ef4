import pytest

from spl_uad_hf import train


@pytest.fixture
def quick_train(toy_manifest, toy_settings, tmp_path):
    """Train for a few steps into a folder of this test's own."""

    def run(name="model", data=toy_manifest, recipe="default", **overrides):
        return train(data, tmp_path / name, toy_settings(recipe, **{"max_steps": 3} | overrides))

    return run
