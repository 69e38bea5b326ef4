import pytest

from tests.hub.fake_hub import running_hub


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "home") as hub:
        yield hub
