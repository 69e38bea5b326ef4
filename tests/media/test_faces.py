import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import pytest
import skimage.data
from PIL import Image

from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.pictures import read_picture

ASTRONAUT = skimage.data.astronaut()
HEAD = Image.fromarray(ASTRONAUT[15:215, 125:325])  # The face is centred, and half as wide.
PORTRAITS = Path(__file__).parents[2].parent / "shared" / "portraits"


def holds(box, x, y):
    return box.x < x < box.x + box.width and box.y < y < box.y + box.height


def test_the_box_follows_alt2():
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    (expected,) = cascade.detectMultiScale(cv2.cvtColor(np.asarray(HEAD), cv2.COLOR_RGB2GRAY), minSize=(60, 60))
    (box,) = FaceFinder().find(ASTRONAUT)
    np.testing.assert_allclose(box, expected + np.array([125, 15, 0, 0]), atol=10)


@pytest.mark.parametrize("tilt", [-40, -20, 20, 40])
def test_a_tilted_face_is_found(tilt):
    (box,) = FaceFinder().find(np.asarray(HEAD.rotate(tilt, Image.Resampling.BILINEAR)))
    assert holds(box, 100, 100)
    assert (80 if abs(tilt) <= 20 else 60) < box.width < 115


@pytest.mark.parametrize(("side", "tilt"), [(130, 0), (280, 20)])
def test_a_photo_held_beside_a_person_is_found(side, tilt):
    frame = Image.new("RGB", (1280, 720), "grey")
    frame.paste(HEAD.resize((600, 600)), (50, 60))
    frame.paste(HEAD.resize((side, side)).rotate(tilt), (1000 - side // 2, 400 - side // 2))
    person, photo = FaceFinder().find(np.asarray(frame))
    assert holds(person, 350, 360)
    assert holds(photo, 1000, 400)


def test_a_large_picture_and_a_tight_crop():
    (box,) = FaceFinder().find(cv2.resize(ASTRONAUT, (3072, 3072)))
    assert holds(box, 225 * 6, 115 * 6)
    (box,) = FaceFinder().find(ASTRONAUT[66:166, 175:275])
    assert min(box.x, box.y) >= 0
    assert 80 < max(box.x + box.width, box.y + box.height) <= 100


@pytest.mark.parametrize("name", ["brick", "cat", "coffee", "grass", "rocket", "text"])
def test_no_face_is_invented(name):
    assert FaceFinder().find(read_picture(Image.fromarray(getattr(skimage.data, name)()))) == []


@pytest.mark.parametrize("shape", [(1, 1), (24, 24), (2, 9000), (25, 1500), (2000, 40)])
def test_odd_shapes(shape):
    assert FaceFinder().find(np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)) == []


def test_threads_and_pickles_agree():
    finder = pickle.loads(pickle.dumps(FaceFinder()))
    pictures = [ASTRONAUT, np.asarray(HEAD), ASTRONAUT[:, ::-1]] * 2
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(finder.find, pictures)) == [FaceFinder().find(picture) for picture in pictures]


@pytest.mark.skipif(not PORTRAITS.is_dir(), reason="the portraits are not part of the repository")
def test_each_portrait_has_one_face():
    assert {len(FaceFinder().find(read_picture(path))) for path in PORTRAITS.glob("*.jpg")} == {1}


class BlueSpotter:
    """Stands in for cv2.FaceDetectorYN: the face is whatever is bright in the first channel."""

    @classmethod
    def create(cls, *settings):
        return cls()

    def setInputSize(self, size):
        self.size = size

    def detect(self, bgr):
        assert bgr.shape[1::-1] == self.size
        box = cv2.boundingRect(bgr[..., 0].copy())
        return 1, np.array([[*box, *[0] * 10, 0.9]], np.float32) if box[2] else None


def test_yunet_boxes_are_squared(tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "FaceDetectorYN", BlueSpotter)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, name: tmp_path / name)
    finder = pickle.loads(pickle.dumps(FaceFinder("yunet")))
    picture = np.zeros((640, 960, 3), np.uint8)
    assert finder.find(picture) == []
    picture[100:260, 300:390, 2] = 255
    assert finder.find(picture) == [(285, 120, 120, 120)]


def test_a_wrong_detector_names_its_cause(tmp_path, monkeypatch):
    def offline(*names):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match="cannot download"):
        FaceFinder("yunet")
    with pytest.raises(SettingsError, match="'hair'"):
        FaceFinder("hair")
    (tmp_path / "other.onnx").write_text("not a network")
    with pytest.raises(ModelError, match="not a YuNet"):
        FaceFinder(str(tmp_path / "other.onnx"))
