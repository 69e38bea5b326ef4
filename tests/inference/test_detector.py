import base64
import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import datasets
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import Detector, SPLUADModel, evaluate_model
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.fusion import Fusion
from tests.inference.colour_model import BLANK, CALIBRATED, FACE, TintRuntime
from tests.inference.colour_model import GREEN_FACE as GREEN
from tests.inference.colour_model import RED_FACE as RED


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
    rows = detector.predict([FACE, GREEN, b"not a picture", FACE])
    assert [(row.verdict, row.family, row.is_live) for row in rows] == [
        ("live", None, True), ("attack", "digital", False), ("error", None, False), ("live", None, True),
    ]  # fmt: skip


def test_a_prediction_cannot_pass_for_true(detector):
    for result in (detector.predict(RED), detector.predict([RED])):
        with pytest.raises(TypeError, match="is_live"):
            bool(result)


@pytest.mark.parametrize("order", [1, -1])
def test_the_worst_face_decides(detector, order):
    smaller = np.pad(cv2.resize(RED, (224, 224)), ((16, 16), (16, 16), (0, 0)), mode="edge")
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


def test_base64_text_gets_a_short_message(detector):
    text = base64.b64encode(np.random.default_rng(0).bytes(3000)).decode()
    for row in detector.predict([text, f"data:image/png;base64,{text}"]):
        assert (row.verdict, row.path, "decode" in row.error, len(row.error) < 200) == ("error", None, True, True)


def test_a_stream_of_one_path_is_one_row(detector, tmp_path):
    (row,) = detector.stream(str(write_video(tmp_path / "clip.avi", [FACE] * 2)))
    assert row.is_live


def test_a_stream_answers_each_frame_before_it_asks_for_the_next(detector):
    events = []

    def camera():
        for picture in (FACE, RED, BLANK):
            events.append("frame")
            yield picture

    events.extend(row.verdict for row in detector.stream(camera()))
    assert events == ["frame", "live", "frame", "attack", "frame", "no_face"]


def test_every_row_names_the_model(detector):
    rows = [*detector.predict([FACE, RED, BLANK, b"junk"]), detector.predict_attempt([FACE] * 3)]
    assert {row.to_dict()["model_id"] for row in rows} == {Detector(TintRuntime()).model_id}
    assert [row.face_detector for row in rows] == [detector.finder.name] * 3 + [None, detector.finder.name]


@pytest.mark.parametrize("change", [{"offset": 0.01}, {"weights_digest": "other"}, {"branches": ("digital",)}])
def test_other_weights_or_another_threshold_give_another_id(detector, change):
    assert Detector(TintRuntime(replace(CALIBRATED, **change))).model_id != detector.model_id


def test_what_came_before_a_callers_error_is_judged(detector):
    def frames():
        yield from [FACE] * 7
        raise ConnectionError

    rows = []
    with pytest.raises(ConnectionError):
        rows.extend(detector.stream(frames()))
    assert [row.verdict for row in rows] == ["live"] * 7


@pytest.mark.parametrize("kind", ["buffer", "file"])
def test_a_generator_may_reuse_its_buffer_or_its_file(detector, tmp_path, kind):
    def frames():
        buffer = np.empty_like(FACE)
        for picture in (RED, FACE) * 3:
            buffer[:] = picture
            Image.fromarray(picture).save(tmp_path / "frame.bmp")
            yield buffer if kind == "buffer" else tmp_path / "frame.bmp"

    assert [row.verdict for row in detector.stream(frames())] == ["attack", "live"] * 3


@pytest.mark.parametrize("decode", [True, False])
def test_a_datasets_column_gives_a_row_each(detector, decode):
    pictures = datasets.Dataset.from_dict({"image": [Image.fromarray(FACE), Image.fromarray(RED)]})
    column = pictures.cast_column("image", datasets.Image(decode=decode))["image"]
    assert [row.verdict for row in detector.predict(column)] == ["live", "attack"]


def test_a_model_in_memory_judges_like_its_folder(trained_model, toy_manifest, tmp_path):
    model = SPLUADModel.from_pretrained(trained_model)
    assert Detector(model).predict(FACE) == Detector.from_pretrained(trained_model).predict(FACE)
    in_memory, stored = (evaluate_model(toy_manifest, tmp_path, model=each) for each in (model, trained_model))
    assert in_memory["auc"] == stored["auc"]


@pytest.mark.parametrize("factor", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_an_error(factor):
    assert Detector(TintRuntime(factor=factor)).predict(FACE).verdict == "error"


def test_a_score_equal_to_the_threshold_is_live():
    row = Detector(TintRuntime(Fusion(branches=("digital",), threshold_source="a test"), factor=0)).predict(RED)
    assert (row.attack_score, row.threshold, row.verdict) == (0.5, 0.5, "live")


def test_one_odd_frame_decides_only_with_max(detector, tmp_path):
    video = write_video(tmp_path / "clip.avi", [FACE] * 3 + [RED] + [FACE] * 4)
    assert (detector.predict(video).verdict, detector.predict(video).frames_judged) == ("live", 8)
    assert detector.predict(video).best_frame in (0, 1, 2, 4, 5, 6, 7)
    assert Detector(TintRuntime(), video_score="max").predict(video).verdict == "attack"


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
    detector, pictures = Detector.from_pretrained(trained_model), [FACE, RED, GREEN, FACE[:, ::-1]] * 2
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
        for name, picture in (
            ("in/a é.PNG", FACE),
            ("in/b.png", RED),
            ("in/c.png", BLANK),
            ("=1+1\x1b[2J.png", GREEN),
        ):
            Image.fromarray(picture).save(name)
        (tmp_path / "in" / "._a.png").write_bytes(b"litter")
        return lambda *arguments: (main(["predict", *arguments]), capsys.readouterr())

    def test_an_attack_is_a_result(self, predict):
        status, output = predict("in", "--format", "jsonl")
        rows = [json.loads(line) for line in output.out.splitlines()]
        assert (status, [row["verdict"] for row in rows]) == (0, ["live", "attack", "no_face"])
        assert " ".join(rows[0]).startswith("path verdict family attack_score threshold box faces frames_judged error")
        assert [row["reason"] for row in rows] == [None, None, "none_found"]
        assert rows[1]["faces"][0]["box"] == rows[1]["box"]

    def test_an_unreadable_input_does_not_stop_the_others(self, predict):
        status, output = predict("missing.jpg", "in/b.png")
        assert (status, [line.split()[0] for line in output.out.splitlines()]) == (1, ["verdict", "error", "attack"])

    def test_the_table_gives_the_reason_and_skipped_files_are_counted(self, predict, tmp_path):
        (tmp_path / "in" / "d.gif").write_bytes(b"GIF89a")
        output = predict("in")[1]
        assert "c.png (none_found)" in output.out
        assert "Skipped 1 file" in output.err

    def test_a_box_picks_the_face(self, predict):
        assert "attack" in predict("in/b.png", "--box", "80,66,176,162", "--box_format", "xyxy")[1].out.split()
        assert "no_face" in predict("in/b.png", "--box", "0,190,60,60")[1].out.split()

    def test_file_names_stay_text(self, predict):
        assert "\x1b" not in predict("=1+1\x1b[2J.png")[1].out
        (row,) = csv.DictReader(io.StringIO(predict("=1+1\x1b[2J.png", "--format", "csv")[1].out))
        assert (row["path"], row["family"]) == (r"'=1+1\x1b[2J.png", "digital")

    def test_an_empty_folder_is_a_mistake(self, predict, tmp_path):
        (tmp_path / "empty").mkdir()
        status, output = predict("empty")
        assert (status, output.out, output.err) == (2, "", "spl-uad predict: There is no picture or video in empty.\n")
