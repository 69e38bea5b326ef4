import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import Detector, SPLUADModel
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.crops import CropSettings

CALIBRATED = Fusion(threshold_source="a test")
FACE = np.repeat(astronaut()[:256, 96:352].mean(-1, keepdims=True), 3, axis=-1).astype(np.uint8)
BLANK = np.full_like(FACE, 128)


def tinted(channel):
    picture = FACE * 0.7
    picture[..., channel] += 70
    return picture.astype(np.uint8)


RED, BLUE = tinted(0), tinted(2)


class TintRuntime:
    """Takes a red face for a physical attack, and a blue one for a digital attack."""

    crop = CropSettings(image_size=16, crop_width=1, image_mean=(0, 0, 0), image_std=(1, 1, 1))

    def __init__(self, fusion=CALIBRATED, factor=1):
        self.fusion, self.factor = fusion, factor

    def branch_logits(self, pixel_values):
        red, green, blue = pixel_values.mean((2, 3)).T
        return (np.stack([red - green, blue - green], axis=-1) * 30 - 4) * self.factor


@pytest.fixture(scope="module")
def detector():
    return Detector(TintRuntime())


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, FACE.shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path


def test_four_inputs_give_four_results_in_order(detector):
    rows = detector.predict([FACE, BLUE, b"not a picture", FACE])
    assert [(row.verdict, row.family, row.is_live) for row in rows] == [
        ("live", None, True), ("attack", "digital", False), ("error", None, False), ("live", None, True),
    ]  # fmt: skip


def test_a_prediction_cannot_pass_for_true(detector):
    for result in (detector.predict(RED), detector.predict([RED])):
        with pytest.raises(TypeError, match="is_live"):
            bool(result)


@pytest.mark.parametrize("order", [1, -1])
def test_the_worst_face_decides(detector, order):
    smaller = np.pad(RED[::2, ::2], ((64, 64), (64, 64), (0, 0)), mode="edge")
    row = detector.predict(np.hstack([FACE, smaller][::order]))
    assert (row.verdict, row.family, len(row.faces)) == ("attack", "physical", 2)
    assert (row.box, row.attack_score) == (row.faces[1].box, row.faces[1].attack_score)
    assert row.faces[0].attack_score < 0.5


def test_a_callers_box_is_the_only_face_judged(detector):
    both = np.hstack([FACE, RED])
    rows = detector.predict([both, both, both], [(80, 66, 96, 96), np.array([336.0, 66, 96, 96]), None])
    assert [(row.verdict, len(row.faces)) for row in rows] == [("live", 1), ("attack", 1), ("attack", 2)]
    assert detector.predict(both, (80, 66, 96, 96)) == detector.predict(both, [(80, 66, 96, 96)]) == rows[0]
    with pytest.raises(SettingsError, match="2 inputs and 1 boxes"):
        detector.predict([both, both], [None])


@pytest.mark.parametrize("box", [(80, 66, 4, 4), (230, 230, 96, 96), (0, 0, np.nan, 96), (1, 2, 3), (), "face"])
def test_an_unusable_box_is_an_error(detector, box):
    assert detector.predict(FACE, box).verdict == "error"


@pytest.mark.parametrize("source", [None, 3, "", "missing.jpg", b"", FACE.astype(float), FACE[:0], FACE[None]])
def test_an_unusable_input_is_an_error(detector, source):
    row = detector.predict(source)
    assert (row.verdict, row.attack_score, bool(row.error)) == ("error", None, True)


def test_no_face_is_not_live_unless_the_input_is_a_crop(detector):
    assert (detector.predict(BLANK).verdict, detector.predict(BLANK).attack_score) == ("no_face", None)
    assert detector.predict(BLANK, cropped=True).box == (0, 0, 256, 256)
    assert detector.predict(BLANK[:4, :4], cropped=True).verdict == "error"


@pytest.mark.parametrize("factor", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_an_error(factor):
    assert Detector(TintRuntime(factor=factor)).predict(FACE).verdict == "error"


def test_a_score_equal_to_the_threshold_is_live():
    row = Detector(TintRuntime(Fusion(branches=("digital",), threshold_source="a test"), factor=0)).predict(RED)
    assert (row.attack_score, row.threshold, row.verdict) == (0.5, 0.5, "live")


def test_a_video_has_one_score(detector, tmp_path):
    video = write_video(tmp_path / "clip.avi", [FACE, FACE, RED, BLANK])
    mean, worst = detector.predict(video), Detector(TintRuntime(), video_score="max").predict(video)
    assert (mean.verdict, mean.frames_judged, worst.verdict) == ("live", 3, "attack")
    scores = [row.attack_score for row in detector.predict([FACE, FACE, RED])]
    assert (mean.attack_score, worst.attack_score) == pytest.approx((np.mean(scores), max(scores)), abs=0.01)


@pytest.mark.parametrize(("blanks", "verdict"), [(2, "live"), (3, "no_face")])
def test_a_video_needs_a_face_in_half_of_its_frames(detector, tmp_path, blanks, verdict):
    assert detector.predict(write_video(tmp_path / "clip.avi", [FACE, FACE] + [BLANK] * blanks)).verdict == verdict


def test_a_truncated_video_is_an_error(detector, tmp_path):
    video = write_video(tmp_path / "clip.avi", [FACE] * 12)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])
    assert detector.predict(video).verdict == "error"


def test_a_sideways_phone_photo_scores_like_its_upright_twin(trained_model, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(astronaut())).save(path := tmp_path / "phone.jpg", exif=exif)
    twin = np.rot90(np.asarray(Image.open(path)), -1)
    upright, *others = Detector.from_pretrained(trained_model).predict(
        [twin, path, path.read_bytes(), Image.open(path)]
    )
    for row in others:
        assert (row.attack_score, row.box) == (pytest.approx(upright.attack_score, abs=1e-5), upright.box)


def test_scores_depend_on_neither_the_batch_nor_other_threads(trained_model):
    detector, pictures = Detector.from_pretrained(trained_model), [FACE, RED, BLUE, FACE[:, ::-1]] * 2
    together = [row.attack_score for row in detector.predict(pictures)]
    with ThreadPoolExecutor(4) as pool:
        alone = [row.attack_score for row in pool.map(detector.predict, pictures)]
    assert alone == pytest.approx(together, abs=1e-5)


def test_an_untrained_model_gives_no_verdict(tiny_clip, tmp_path):
    SPLUADModel.from_backbone(tiny_clip).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="never calibrated"):
        Detector.from_pretrained(tmp_path)


class TestCommand:
    @pytest.fixture
    def predict(self, tmp_path, monkeypatch, capsys):
        monkeypatch.setattr("spl_uad_hf.inference.detector.open_runtime", lambda *_, **__: TintRuntime())
        monkeypatch.chdir(tmp_path)
        (tmp_path / "in").mkdir()
        for name, picture in (("in/a é.PNG", FACE), ("in/b.png", RED), ("in/c.png", BLANK), ("=1+1\x1b[2J.png", BLUE)):
            Image.fromarray(picture).save(name)
        (tmp_path / "in" / "._a.png").write_bytes(b"litter")
        return lambda *arguments: (main(["predict", *arguments]), capsys.readouterr())

    def test_an_attack_is_a_result(self, predict):
        status, output = predict("in", "--format", "jsonl")
        rows = [json.loads(line) for line in output.out.splitlines()]
        assert (status, [row["verdict"] for row in rows]) == (0, ["live", "attack", "no_face"])
        assert " ".join(rows[0]) == "path verdict family attack_score threshold box faces frames_judged error"
        assert rows[1]["faces"][0]["box"] == rows[1]["box"]

    def test_an_unreadable_input_does_not_stop_the_others(self, predict):
        status, output = predict("missing.jpg", "in/b.png")
        assert (status, [line.split()[0] for line in output.out.splitlines()]) == (1, ["verdict", "error", "attack"])

    def test_file_names_stay_text(self, predict):
        assert "\x1b" not in predict("=1+1\x1b[2J.png")[1].out
        (row,) = csv.DictReader(io.StringIO(predict("=1+1\x1b[2J.png", "--format", "csv")[1].out))
        assert (row["path"], row["family"]) == (r"'=1+1\x1b[2J.png", "digital")

    def test_an_empty_folder_is_a_mistake(self, predict, tmp_path):
        (tmp_path / "empty").mkdir()
        status, output = predict("empty")
        assert (status, output.out, output.err) == (2, "", "spl-uad predict: There is no picture or video in empty.\n")
