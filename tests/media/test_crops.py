import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import astronaut

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_face

FOCUSED = CropSettings(focus_width=1.2)
FACE = Box(200, 200, 100, 100)
MIDDLE = np.s_[28:-28, 28:-28]


def test_the_middle_of_a_focused_crop_is_that_of_a_tight_one_however_wide_the_picture_is():
    tight = crop_face(astronaut(), FACE, CropSettings(crop_width=1.2))[MIDDLE].astype(int)
    assert np.abs(crop_face(astronaut(), FACE, FOCUSED)[MIDDLE] - tight).max() <= 1
    narrow = crop_face(astronaut()[180:330, 170:320], Box(30, 20, 100, 100), FOCUSED)
    assert np.abs(narrow[MIDDLE] - tight).max() <= 1


@pytest.mark.parametrize("turns", range(4))
def test_the_border_shows_what_lies_within_the_crop_width_and_nothing_beyond(turns):
    def brightest(distance):
        picture = np.zeros((500, 500, 3), dtype=np.uint8)
        picture[:, 250 + distance : 260 + distance] = 255
        crop = np.rot90(crop_face(np.ascontiguousarray(np.rot90(picture, turns)), FACE, FOCUSED), -turns)
        assert not crop[:, :-28].any()
        return crop.max()

    assert (brightest(110), brightest(125)) == (255, 0)


def test_a_face_crop_is_not_distorted():
    picture, whole = astronaut()[:300, :300], Box(0, 0, 300, 300)
    np.testing.assert_array_equal(crop_face(picture, whole, FOCUSED), crop_face(picture, whole, CropSettings()))


@given(st.data(), st.integers(1, 60), st.integers(1, 60), st.floats(1, 3))
def test_any_box_gives_a_whole_crop_with_no_padding(data, width, height, focus_width):
    x, y = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    box = Box(x, y, data.draw(st.integers(1, width - x)), data.draw(st.integers(1, height - y)))
    settings = CropSettings(image_size=30, focus_width=focus_width)
    crop = crop_face(np.full((height, width, 3), 200, dtype=np.uint8), box, settings)
    np.testing.assert_array_equal(crop, np.full((30, 30, 3), 200))
