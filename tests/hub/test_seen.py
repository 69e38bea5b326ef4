from pathlib import Path

import pytest

from spl_uad_hf.errors import ModelError
from spl_uad_hf.hub.folder import SEEN_FILE, extend_seen, read_seen, write_seen


def test_a_record_is_carried_over_and_extended(tmp_path):
    write_seen(tmp_path, {"training": ["a", "a", None], "calibration": ["b"]})
    assert extend_seen(tmp_path, {"calibration": ["c"]}) == {"training": {"a"}, "calibration": {"b", "c"}}


def test_the_record_of_a_released_model_is_read():
    assert read_seen(Path(__file__).parents[1] / "released" / "format_1" / "model")["training"]


def test_a_model_with_no_record_stays_unknown(tmp_path):
    assert read_seen(tmp_path) is None
    assert extend_seen(tmp_path, {"calibration": ["c"]}) == {"calibration": {"c"}}


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 2}', "Upgrade")]
)
def test_a_record_that_cannot_be_read_is_not_taken_for_empty(tmp_path, text, cause):
    (tmp_path / SEEN_FILE).write_text(text)
    with pytest.raises(ModelError, match=cause):
        read_seen(tmp_path)
