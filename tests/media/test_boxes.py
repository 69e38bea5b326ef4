import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.boxes import MIN_BOX_SIDE, check_box, clamp_box, whole_picture

PICTURE = np.zeros((100, 200, 3), np.uint8)


def test_a_box_over_the_edge_is_clamped():
    assert check_box(np.array([170.2, -5, 40, 60]), PICTURE) == (170, 0, 30, 55)
    assert whole_picture(PICTURE) == (0, 0, 200, 100)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((0.1, 0.1, 0.5, 0.5), "too small"),
        ((90, 90, -50, -50), "too small"),
        ((170, 0, 80, 80), "mostly outside"),
        ((0, 0, 1e300, 1e300), "mostly outside"),
        ((0, 0, float("nan"), 50), "four finite"),
        ((0, 0, 50), "four finite"),
        (("0", "0", "50", "50"), "four finite"),
        (None, "four finite"),
    ],
)
def test_an_unusable_box_names_its_cause(box, cause):
    with pytest.raises(MediaError, match=cause):
        check_box(box, PICTURE)
    assert clamp_box(box, PICTURE) is None


@settings(derandomize=True, database=None, deadline=None)
@given(st.tuples(*[st.floats(-50, 250) | st.floats()] * 4))
def test_a_clamped_box_is_inside(box):
    if clamped := clamp_box(box, PICTURE):
        assert 0 <= clamped.x <= clamped.x + MIN_BOX_SIDE <= clamped.x + clamped.width <= 200
        assert 0 <= clamped.y <= clamped.y + MIN_BOX_SIDE <= clamped.y + clamped.height <= 100
