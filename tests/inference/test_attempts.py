"""One verdict on a burst or a clip, with either face finder."""

import io
import itertools

import cv2
import numpy as np
import pytest
from PIL import Image

from spl_uad_hf import AttemptLimits, Detector, read_frame
from spl_uad_hf.errors import LimitError, MediaError, SettingsError
from spl_uad_hf.inference.prediction import decide
from spl_uad_hf.media.attempts import check_attempt
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.verdicts import Attempt, Burst, ScoredFrame
from tests.inference.colour_model import BLANK, CALIBRATED, FACE, FACE_BOX, RED_FACE, TintRuntime
from tests.inference.test_gate import on_grey, scaled, write_clip
from tests.media import clips

SOFT, DARK = cv2.GaussianBlur(FACE, (0, 0), 1), FACE // 6
ALONE = np.hstack([FACE, BLANK])


@pytest.fixture(scope="module")
def detector(face_detector):
    return Detector(TintRuntime(), face_detector=face_detector)


@pytest.fixture
def searches(monkeypatch):
    """A list that grows with each search of a whole picture."""
    calls, detect = [], FaceFinder.detect
    monkeypatch.setattr(FaceFinder, "detect", lambda *arguments: calls.append(1) or detect(*arguments))
    return calls


def encoded(picture, kind="PNG", **options):
    Image.fromarray(picture).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("frames", "verdict", "reason"),
    [
        ([FACE] * 3, "live", None),
        ([FACE, FACE, RED_FACE, FACE], "live", None),
        ([FACE, FACE, RED_FACE] * 2, "attack", None),
        ([BLANK, DARK, FACE, FACE, FACE], "live", None),
        ([FACE] * 2, "no_face", "too_few_frames"),
        ([FACE] * 3 + [BLANK] * 4, "no_face", "too_few_frames"),
        ([], "no_face", "too_few_frames"),
        (FACE, "no_face", "too_few_frames"),
        ([DARK, DARK, BLANK], "no_face", "too_dark"),
        ([RED_FACE, BLANK, BLANK], "attack", None),
    ],
)
def test_a_burst_gets_one_verdict(detector, frames, verdict, reason):
    row = detector.predict_attempt(frames)
    assert (row.verdict, row.reason) == (verdict, reason)
    assert frames[row.best_frame] is FACE if row.is_live else row.best_frame is None


def test_the_best_frame_is_the_sharpest_that_is_live(detector):
    frames = [SOFT, RED_FACE, SOFT, SOFT, cv2.GaussianBlur(FACE, (0, 0), 0.6), SOFT]
    row = detector.predict_attempt(frames)
    assert (row.best_frame, row.frame, row.frames_judged) == (4, 4, 6)
    assert row.box == detector.predict(frames[4]).box


def test_frames_may_come_in_any_form(detector, tmp_path):
    frames = [SOFT, FACE, SOFT]
    files = [encoded(frame) for frame in frames]
    (path := tmp_path / "frame.png").write_bytes(files[1])
    row = detector.predict_attempt(frames)
    for given in (files, np.stack(frames), (Image.fromarray(SOFT), path, bytearray(files[2]))):
        assert detector.predict_attempt(given) == row
        assert np.array_equal(read_frame(given, row.best_frame), FACE)
    assert detector.predict_attempt([frame[..., ::-1] for frame in frames], channel_order="bgr") == row


@pytest.mark.parametrize("kind", ["buffer", "file"])
def test_a_camera_may_reuse_its_buffer_or_its_file(detector, tmp_path, kind):
    def camera():
        buffer = np.empty_like(FACE)
        for picture in (RED_FACE, RED_FACE, FACE):
            buffer[:] = picture
            Image.fromarray(picture).save(tmp_path / "frame.bmp")
            yield buffer if kind == "buffer" else tmp_path / "frame.bmp"

    assert detector.predict_attempt(camera()).verdict == "attack"


def test_a_moving_face_is_followed(detector, searches):
    row = detector.predict_attempt([np.roll(ALONE, 2 * step, 1) for step in range(8)])
    assert (row.verdict, row.frames_judged) == ("live", 8)
    assert len(searches) <= 4


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize("start", [1, 2, 3, 4])
def test_a_face_that_appears_later_counts(detector, start, degrees):
    both = np.hstack([FACE, np.rot90(RED_FACE, degrees // 90)])
    row = detector.predict_attempt([ALONE] * start + [both] * 2 + [ALONE] * (4 - start))
    assert (row.verdict, row.reason) == (("no_face", "turned") if degrees else ("attack", None))


def test_a_search_that_lost_a_face_is_not_followed(detector, searches):
    detector.predict_attempt([np.hstack([FACE, RED_FACE]), *[ALONE] * 4])
    assert len(searches) == 5


def test_a_later_face_that_is_too_small_to_judge_counts(detector):
    both = np.hstack([FACE, on_grey(scaled(FACE, 0.4))])
    assert detector.predict_attempt([ALONE, ALONE, both, both, ALONE]).reason == "too_small"


def test_a_matcher_never_gets_a_frame_that_was_not_searched():
    searched = ScoredFrame([Box(0, 0, 99, 99)], np.array([[-5.0, -5]]), sharpness=3)
    followed = [searched._replace(number=number, sharpness=9, is_followed=True) for number in (1, 2, 3)]
    assert decide(Burst([searched, *followed]), CALIBRATED, "mean").best_frame == 0
    odd = searched._replace(logits=np.array([[5.0, -5]]))
    assert decide(Burst([odd, *followed]), CALIBRATED, "mean").reason == "too_few_frames"


def test_large_jpegs_are_followed_at_any_reduction(detector, searches):
    frame = cv2.resize(np.pad(FACE, ((130, 130), (200, 200), (0, 0)), constant_values=128), None, None, 3, 3)
    row = detector.predict_attempt([encoded(frame, "JPEG")] * 4)
    assert (row.verdict, row.frames_judged, row.best_frame) == ("live", 4, 0)
    assert len(searches) < 4
    assert row.box == detector.predict(encoded(frame, "JPEG")).box


def test_a_box_picks_the_face_in_every_frame(detector):
    frames = [np.hstack([FACE, RED_FACE])] * 3
    assert [detector.predict_attempt(frames, box).verdict for box in (FACE_BOX, None)] == ["live", "attack"]


def test_a_clip_is_judged_alike_from_a_path_and_from_memory(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no such folder"))  # No temporary file can be written.
    path = write_clip(tmp_path / "clip.mp4", (SOFT, 12), (FACE, 8), (SOFT, 10))
    row = detector.predict_attempt(content := path.read_bytes())
    assert (row.verdict, row.path) == ("live", None)
    assert 12 <= row.best_frame < 20
    assert detector.predict_attempt([content]) == row
    assert detector.predict_attempt(path).to_dict() == row.to_dict() | {"path": str(path)}
    assert detector.predict(read_frame(content, row.best_frame)).faces == row.faces


def test_a_second_of_a_held_photo_decides_a_clip(detector, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", (FACE, 14), (RED_FACE, 10), (FACE, 6), rate=10)
    assert detector.predict_attempt(clip).verdict == "attack"


def test_a_further_face_that_is_too_small_hides_no_attack_in_a_clip():
    live = ScoredFrame([Box(0, 0, 99, 99)], np.array([[-5.0, -5]]))
    beside = live._replace(reason="too_small")
    attack = beside._replace(logits=np.array([[5.0, -5]]))
    assert decide(Attempt([live, attack] * 4, 3), CALIBRATED, "mean").verdict == "attack"
    assert decide(Attempt([live, beside] * 4, 3), CALIBRATED, "mean").verdict == "live"


def test_a_clip_of_another_format_is_told_which_ones_are_read(detector):
    assert "not an MP4" in detector.predict_attempt(b"OggS" + bytes(99)).error


def test_a_clip_of_two_frames_is_too_short(detector, tmp_path):
    assert detector.predict_attempt(write_clip(tmp_path / "clip.mp4", (FACE, 2))).reason == "too_few_frames"


@pytest.mark.parametrize("kind", ["h264.mp4", "h264.avi", "vp9_browser.webm"])
def test_a_clips_frame_is_read_by_its_number(tmp_path, kind):
    clip = clips.write_clip(tmp_path, kind)
    assert [clips.number_of(read_frame(clip, number)) for number in (0, 17, 39)] == [0, 17, 39]
    with pytest.raises(MediaError, match="no frame 40"):
        read_frame(clip, 40)
    with pytest.raises(SettingsError, match="Only a live"):
        read_frame(clip, None)


def test_a_frame_that_cannot_be_read_is_named(detector, tmp_path):
    pages = encoded(FACE, "TIFF", save_all=True, append_images=[Image.fromarray(RED_FACE)])
    clip = write_clip(tmp_path / "clip.mp4", (FACE, 3)).read_bytes()
    for frame in (b"", b"junk", None, FACE[0], encoded(FACE)[:999], pages, clip):
        row = detector.predict_attempt([FACE, FACE, FACE, frame])
        assert (row.verdict, row.error[:9]) == ("error", "frame 3: ")


@pytest.mark.parametrize(
    ("is_clip", "limit", "message"),
    [
        (False, {"max_frames": 3}, "more than 3 frames"),
        (False, {"max_megapixels": 0.06}, "limit is 0.06"),
        (True, {"max_seconds": 1.5}, "limit of 1.5 seconds"),
        (True, {"max_clip_frames": 19}, "more than 19 frames"),
        (True, {"max_megapixels": 0.006}, "limit is 0.006"),
    ],
)
def test_an_attempt_past_a_limit_is_refused_before_any_search(tmp_path, searches, is_clip, limit, message):
    clip = clips.write_clip(tmp_path, frames=20, rate=10).read_bytes()
    frames, limits = [clip] if is_clip else [encoded(FACE[:99])] * 3 + [encoded(FACE)], AttemptLimits(**limit)
    check_attempt(frames)
    with pytest.raises(LimitError, match=message):
        check_attempt(frames, limits)
    assert message in Detector(TintRuntime()).predict_attempt(frames, limits=limits).error
    assert not searches


def test_a_camera_that_never_ends_is_refused(detector):
    assert "more than 4" in detector.predict_attempt(itertools.repeat(FACE), limits=AttemptLimits(4)).error


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_limit_is_a_positive_number(value):
    with pytest.raises(SettingsError, match="max_seconds"):
        AttemptLimits(max_seconds=value)
