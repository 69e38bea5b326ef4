import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import huggingface_hub
import numpy as np
import pytest
import skimage.data
from PIL import Image

from spl_uad_hf import Detector, export_model, load_faces
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.media import faces
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.pictures import read_picture
from tests.conftest import SHARED, YUNET

ASTRONAUT = skimage.data.astronaut()
HEAD = Image.fromarray(ASTRONAUT[15:215, 125:325])  # The face is centred, and half as wide.
PORTRAITS = SHARED / "portraits"


needs_yunet = pytest.mark.skipif(not YUNET.exists(), reason="There is no copy of YuNet beside the repository")


@pytest.fixture
def finder(face_detector):
    return FaceFinder(face_detector)


def holds(box, x, y):
    return box.x < x < box.x + box.width and box.y < y < box.y + box.height


def test_the_box_follows_alt2(finder):
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    (expected,) = cascade.detectMultiScale(cv2.cvtColor(np.asarray(HEAD), cv2.COLOR_RGB2GRAY), minSize=(60, 60))
    (box,) = finder.find(ASTRONAUT)
    np.testing.assert_allclose(box, expected + np.array([125, 15, 0, 0]), atol=14)


@pytest.mark.parametrize("tilt", [-40, -20, 20, 40])
def test_a_tilted_face_is_found(finder, tilt):
    (box,) = finder.find(np.asarray(HEAD.rotate(tilt, Image.Resampling.BILINEAR)))
    assert holds(box, 100, 100)
    assert (80 if abs(tilt) <= 20 else 60) < box.width < 115


@pytest.mark.parametrize(("side", "tilt"), [(130, 0), (280, 20)])
def test_a_photo_held_beside_a_person_is_found(finder, side, tilt):
    frame = Image.new("RGB", (1280, 720), "grey")
    frame.paste(HEAD.resize((600, 600)), (50, 60))
    frame.paste(HEAD.resize((side, side)).rotate(tilt), (1000 - side // 2, 400 - side // 2))
    person, photo = finder.find(np.asarray(frame))
    assert holds(person, 350, 360)
    assert holds(photo, 1000, 400)


def test_a_large_picture_and_a_tight_crop(finder):
    (box,) = finder.find(cv2.resize(ASTRONAUT, (3072, 3072)))
    assert holds(box, 225 * 6, 115 * 6)
    (box,) = finder.find(ASTRONAUT[66:166, 175:275])
    assert min(box.x, box.y) >= 0
    assert 80 < max(box.x + box.width, box.y + box.height) <= 100


@pytest.mark.parametrize("name", ["brick", "cat", "coffee", "grass", "rocket", "text"])
def test_no_face_is_invented(finder, name):
    assert finder.find(read_picture(Image.fromarray(getattr(skimage.data, name)()))) == []


@pytest.mark.parametrize("shape", [(1, 1), (24, 24), (2, 9000), (25, 1500), (2000, 40)])
def test_odd_shapes(finder, shape):
    assert finder.find(np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)) == []


def test_threads_and_pickles_agree(finder):
    copy = pickle.loads(pickle.dumps(finder))
    pictures = [ASTRONAUT, np.asarray(HEAD), ASTRONAUT[:, ::-1]] * 2
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(copy.find, pictures)) == [finder.find(picture) for picture in pictures]


@pytest.mark.skipif(not PORTRAITS.is_dir(), reason="the portraits are not part of the repository")
def test_each_portrait_has_one_face(finder):
    assert {len(finder.find(read_picture(path))) for path in PORTRAITS.glob("*.jpg")} == {1}


@pytest.mark.parametrize("degrees", [35, 90, 135, 180, 250])
def test_a_turned_face_is_found_with_its_tilt(finder, degrees):
    frame = Image.new("RGB", (640, 400), "grey")
    frame.paste(HEAD.resize((300, 300)), (0, 50))
    frame.paste(HEAD.resize((260, 260)).rotate(-degrees, Image.Resampling.BILINEAR, fillcolor="grey"), (350, 70))
    _, photo = sorted(finder.detect(np.asarray(frame)))
    assert (photo.x, photo.y) == pytest.approx((480, 200), abs=25)
    assert abs((photo.tilt - degrees + 180) % 360 - 180) <= 45


@needs_yunet
@pytest.mark.parametrize("side", [100, 120, 240])
def test_yunet_finds_a_held_photo_at_every_angle_among_clutter(side):
    finder, scene = FaceFinder(YUNET), Image.fromarray(skimage.data.rocket()).resize((800, 480))
    scene.paste(HEAD.resize((220, 220)), (0, 130))
    for degrees in range(0, 360, 15):
        frame, photo = scene.copy(), HEAD.convert("RGBA").resize((side, side))
        photo = photo.rotate(-degrees, Image.Resampling.BILINEAR, expand=True)
        frame.paste(photo, (560 - photo.width // 2, 240 - photo.height // 2), photo)
        person, held = sorted(finder.detect(np.asarray(frame)))
        assert (person.tilt, held.x, held.y) == pytest.approx((0, 560, 240), abs=side / 8)
        assert abs((held.tilt - degrees + 180) % 360 - 180) <= 45


@needs_yunet
def test_yunets_box_is_that_of_its_makers_decoding():
    picture = np.asarray(HEAD.resize((128, 128)).crop((16, 16, 112, 112)))
    network = cv2.FaceDetectorYN.create(str(YUNET), "", (96, 96))
    ((x, y, width, height, *_, score),) = network.detect(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1]
    found = FaceFinder(YUNET).detector._run(picture)
    expected = x + width / 2, y + height / 2, np.sqrt(width * height), score
    assert found[found[:, 3].argmax()].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub that serves `hub.content` as YuNet's file, or refuses where that is None."""
    hub = SimpleNamespace(content=None, requests=0)

    def ask(url, timeout):
        hub.requests += 1
        if hub.content is None:
            raise ConnectionError

    def download(repository, name, force_download):
        (tmp_path / name).write_bytes(hub.content)
        return tmp_path / name

    monkeypatch.delenv("SPL_UAD_FACE_DETECTOR")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *names: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", ask)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    faces._yunet_or_haar.cache_clear()
    yield hub
    faces._yunet_or_haar.cache_clear()


@needs_yunet
def test_yunet_is_the_default(hub):
    hub.content = YUNET.read_bytes()
    assert FaceFinder().name == "yunet"


@pytest.mark.parametrize("content", [None, b"another file"])
def test_haar_serves_after_one_try(hub, caplog, content):
    hub.content = content
    assert [FaceFinder().name, FaceFinder().name, hub.requests] == ["haar", "haar", 1]
    assert "Haar" in caplog.text
    with pytest.raises(ModelError, match="SPL_UAD_FACE_DETECTOR"):
        FaceFinder("yunet")


@needs_yunet
def test_an_export_carries_yunet(hub, trained_model, tmp_path, monkeypatch):
    monkeypatch.setenv("SPL_UAD_FACE_DETECTOR", str(YUNET))
    export_model(tmp_path / "ünï 한", model=trained_model)
    monkeypatch.delenv("SPL_UAD_FACE_DETECTOR")
    assert (Detector.from_pretrained(tmp_path / "ünï 한").predict(ASTRONAUT).face_detector, hub.requests) == (
        "yunet",
        0,
    )


@needs_yunet
def test_the_cache_keeps_the_finders_boxes_apart(hub, tmp_path):
    (tmp_path / "live").mkdir()
    HEAD.save(tmp_path / "live" / "head.png")
    boxes = []
    for hub.content in (None, YUNET.read_bytes()):
        faces._yunet_or_haar.cache_clear()
        (row,) = load_faces(tmp_path / "live", cache_dir=tmp_path / "cache")["train"]
        boxes.append(row["frames"][0]["boxes"])
        assert boxes[-1] == [list(box) for box in FaceFinder().find(np.asarray(HEAD))]
    assert boxes[0] != boxes[1]


def test_an_opencv_without_cascades_is_named(monkeypatch):
    monkeypatch.delattr(cv2, "CascadeClassifier")
    with pytest.raises(ModelError, match="opencv-contrib-python-headless"):
        FaceFinder("haar")
    assert not YUNET.exists() or FaceFinder(YUNET).find(ASTRONAUT)


def test_a_wrong_detector_names_its_cause(tmp_path):
    with pytest.raises(SettingsError, match="'hair'"):
        FaceFinder("hair")
    (tmp_path / "other.onnx").write_text("not a network")
    with pytest.raises(ModelError, match="not a YuNet"):
        FaceFinder(str(tmp_path / "other.onnx"))
