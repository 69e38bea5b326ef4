import numpy as np
import pytest
from skimage.data import astronaut

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_face, crop_region
from spl_uad_hf.training import camera
from spl_uad_hf.training.augmentation import View
from spl_uad_hf.training.caa.canvas import Scene, centred_region, cut_scene
from spl_uad_hf.training.caa.catalogue import CUES
from spl_uad_hf.training.settings import Augmentation

FACE = Box(176, 66, 96, 96)
every_crop = pytest.mark.parametrize("close_up_width", [None, 1.3])
every_cue = pytest.mark.parametrize("cue", CUES, ids=lambda cue: cue.name)


@every_crop
@pytest.mark.parametrize("image_size", [64, 224])
def test_a_view_with_no_augmentation_is_the_crop_that_prediction_takes(close_up_width, image_size):
    # A face that was resampled twice would be softer than in prediction, and softness is a swap's trace.
    crop = CropSettings(image_size, close_up_width=close_up_width)
    view = View(astronaut(), FACE, crop, Augmentation(), [0]).plain()
    np.testing.assert_array_equal(view, crop_face(astronaut(), FACE, crop))


@pytest.mark.parametrize("sizes", [(112, 168), (168, 112)])
def test_each_square_is_cut_at_its_own_size(sizes):
    crop = CropSettings(sizes[0], 2.5, close_up_width=1.3, close_up_size=sizes[1])
    both = crop_face(astronaut(), FACE, crop)
    assert both.shape == (168, 280, 3)
    np.testing.assert_array_equal(View(astronaut(), FACE, crop, Augmentation(), [0]).plain(), both)
    for (left, side), width in zip(crop.squares, crop.widths, strict=True):
        alone = crop_face(astronaut(), FACE, CropSettings(side, width))
        np.testing.assert_array_equal(both[:side, left : left + side], alone)


@pytest.mark.parametrize("is_widened", [False, True])
def test_a_scene_knows_where_the_face_is(is_widened):
    picture, box = np.zeros((170, 200, 3), dtype=np.uint8), Box(55, 47, 84, 84)
    picture[45:125, 60:140] = 255
    region = centred_region(box, 2.5) if is_widened else crop_region(picture, box, 2.5)
    scene = cut_scene(picture, Box(60, 45, 80, 80), region, 224)
    rows, columns = np.nonzero(scene.pixels[..., 0] > 127)
    assert scene.face == pytest.approx((columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1), abs=2)


@every_crop
@every_cue
@pytest.mark.parametrize("box", [Box(0, 0, 300, 24), Box(276, 0, 24, 24), Box(0, 0, 1, 1)])
def test_views_and_cues_take_any_box(cue, box, close_up_width):
    augmentation = Augmentation(crop_width_range=(1, 3), box_jitter=0.3, widening=0.5, degradation=0.5, flip=True)
    crop, strip = CropSettings(32, close_up_width=close_up_width), astronaut()[:24, :300]
    for seed, donor in enumerate([None, Scene(strip, box), Scene(astronaut(), FACE)] * 3):
        view = View(strip, box, crop, augmentation, [seed])
        assert view.with_cue(cue, 0, donor).shape == view.plain().shape == (*crop.input_shape[1:], 3)


def test_a_simulated_attack_is_cropped_and_degraded_as_its_source_is(monkeypatch):
    monkeypatch.setattr(camera, "VIDEO_SHARE", 0)  # WebP fits its steps to the whole picture.
    augmentation = Augmentation(crop_width_range=(2.5, 3), box_jitter=0.05, degradation=1, flip=True)
    blend = next(cue for cue in CUES if cue.name == "simulated_blend")
    for seed in range(4):
        view = View(astronaut(), FACE, CropSettings(), augmentation, [seed])
        np.testing.assert_array_equal(view.with_cue(blend, 0)[-4:], view.plain()[-4:])
        assert not np.array_equal(view.with_cue(blend, 0), view.plain())


@every_cue
def test_a_cue_is_drawn_on_the_square_that_its_branch_sees(cue):
    view = View(astronaut(), FACE, CropSettings(close_up_width=1.3), Augmentation(degradation=1, flip=True), [0])
    changed = [square.any() for square in np.hsplit(view.with_cue(cue, 0) != view.plain(), 2)]
    assert changed == [cue.family == "physical", cue.family == "digital"]


@every_cue
def test_the_cues_that_ask_for_a_donor_are_those_that_use_one(cue):
    view = View(astronaut(), FACE, CropSettings(64), Augmentation(), [0])
    donors = Scene(astronaut(), FACE), Scene(255 - astronaut(), FACE)
    differs = [not np.array_equal(*(view.with_cue(cue, draw, donor) for donor in donors)) for draw in range(8)]
    assert any(differs) == cue.takes_donor


@pytest.mark.parametrize("seed", range(4))
def test_a_trace_lies_where_the_branch_sees_the_edit(seed):
    crop, [edit] = CropSettings(56, 2.5, close_up_width=1.2, close_up_size=70), [c for c in CUES if "edit" in c.name]
    view = View(astronaut(), FACE, crop, Augmentation(flip=True), [seed], only="digital")
    attack = view.with_cue(edit, 0)
    is_changed = (attack != view.plain()).any(-1)[:, 56:]
    np.testing.assert_array_equal(view.trace(edit, attack) > 0, is_changed)
    assert 0 < is_changed.mean() < 0.7
