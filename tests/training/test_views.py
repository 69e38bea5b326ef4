import numpy as np
import pytest
from skimage.data import astronaut

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_face
from spl_uad_hf.training.cues.catalogue import CUES
from spl_uad_hf.training.scenes import cut_scene, widened_scene
from spl_uad_hf.training.settings import Augmentation
from spl_uad_hf.training.views import View

FACE = Box(176, 66, 96, 96)
every_focus = pytest.mark.parametrize("focus_width", [None, 1.2])


@every_focus
def test_a_view_with_no_augmentation_is_the_crop_that_prediction_takes(focus_width):
    crop = CropSettings(focus_width=focus_width)
    view = View(astronaut(), FACE, crop, Augmentation(), [0]).plain()
    difference = np.abs(view.astype(int) - crop_face(astronaut(), FACE, crop))
    # A face that was resampled twice would be softer than in prediction, and softness is a swap's trace.
    assert difference[28:-28, 28:-28].max() <= 2
    assert difference.mean() < 1


@every_focus
@pytest.mark.parametrize("make_scene", [cut_scene, widened_scene])
def test_a_scene_knows_where_the_face_is(make_scene, focus_width):
    picture = np.zeros((170, 200, 3), dtype=np.uint8)
    picture[45:125, 60:140] = 255
    scene = make_scene(picture, Box(55, 47, 84, 84), CropSettings(focus_width=focus_width))
    rows, columns = np.nonzero(scene.pixels[..., 0] > 127)
    found = (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)
    assert scene.locate(Box(60, 45, 80, 80)) == pytest.approx(found, abs=2)


@every_focus
@pytest.mark.parametrize("cue", CUES, ids=lambda cue: cue.name)
@pytest.mark.parametrize("box", [Box(0, 0, 300, 24), Box(276, 0, 24, 24), Box(0, 0, 1, 1)])
def test_views_and_cues_take_any_box(cue, box, focus_width):
    augmentation = Augmentation(crop_width_range=(1, 3), box_jitter=0.1, widening=0.5, degradation=0.5, flip=True)
    for seed in range(4):
        view = View(astronaut()[:24, :300], box, CropSettings(32, focus_width=focus_width), augmentation, [seed])
        assert view.with_cue(cue, 0).shape == view.plain().shape == (32, 32, 3)


@every_focus
def test_a_simulated_attack_is_cropped_and_degraded_as_its_source_is(focus_width):
    augmentation = Augmentation(crop_width_range=(2.5, 3), box_jitter=0.05, degradation=1, flip=True)
    blend = next(cue for cue in CUES if cue.name == "simulated_blend")
    for seed in range(4):
        view = View(astronaut(), FACE, CropSettings(focus_width=focus_width), augmentation, [seed])
        np.testing.assert_array_equal(view.with_cue(blend, 0)[-4:], view.plain()[-4:])
        assert not np.array_equal(view.with_cue(blend, 0), view.plain())
