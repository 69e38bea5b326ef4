import functools

import pytest

from spl_uad_hf.data.loading import load_faces
from spl_uad_hf.data.options import DataOptions


@pytest.fixture
def options(tmp_path_factory):
    """Options that skip the search for faces, with a cache of their own."""
    return DataOptions(cropped=True, cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture
def load(options):
    """`load_faces` with nothing carved."""
    return functools.partial(load_faces, options=options, validation_fraction=0)
