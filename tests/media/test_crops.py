import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import astronaut

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_face

FACE = Box(200, 200, 100, 100)


def test_a_close_up_stands_to_the_right_of_the_wide_crop():
    wide, close_up = (crop_face(astronaut(), FACE, CropSettings(crop_width=width)) for width in (2.5, 1.3))
    both = crop_face(astronaut(), FACE, CropSettings(close_up_width=1.3))
    np.testing.assert_array_equal(both, np.hstack([wide, close_up]))


def test_a_square_is_centred_on_the_box():
    crop = crop_face(astronaut(), FACE, CropSettings(image_size=130, close_up_width=1.3))
    np.testing.assert_array_equal(crop[:, 130:], astronaut()[185:315, 185:315])


@given(st.data(), st.integers(1, 60), st.integers(1, 60), st.floats(1, 3))
def test_any_box_gives_a_whole_crop_with_no_padding(data, width, height, close_up_width):
    x, y = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    box = Box(x, y, data.draw(st.integers(1, width - x)), data.draw(st.integers(1, height - y)))
    settings = CropSettings(image_size=30, close_up_width=close_up_width)
    crop = crop_face(np.full((height, width, 3), 200, dtype=np.uint8), box, settings)
    np.testing.assert_array_equal(crop, np.full((30, 60, 3), 200))
