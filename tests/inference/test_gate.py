"""Nothing is live by accident, with either face finder. The stand-in model would call all of these live."""

import io

import av
import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from spl_uad_hf import DataOptions, Detector, evaluate_model
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.inference.prediction import decide
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.gate import without_bars
from spl_uad_hf.verdicts import Presentation, ScoredFrame
from tests.inference.colour_model import BLANK, CALIBRATED, FACE, FACE_BOX, RED_FACE, TintRuntime

FACELESS = "brick cat clock coffee coins colorwheel grass gravel immunohistochemistry moon page retina rocket"
WARM = np.array([1, 0.85, 0.7])


@pytest.fixture(scope="module")
def detector(face_detector):
    return Detector(TintRuntime(), face_detector=face_detector)


def scaled(picture, factor):
    return cv2.resize(picture, None, None, factor, factor, cv2.INTER_AREA)


def on_grey(picture):
    margin = len(FACE) - len(picture)
    return np.pad(picture, ((margin // 2, margin - margin // 2),) * 2 + ((0, 0),), constant_values=128)


def through_jpeg(picture, quality=75):
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def write_clip(path, *parts, rate=30):
    """Each part is a picture and its number of frames."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate, width=FACE.shape[1], height=FACE.shape[0], bit_rate=2_000_000)
        for picture in (picture for picture, count in parts for _ in range(count)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def faceless_picture(rng):
    """Part of a photograph of something else, tinted warm; or blotches, noise or one colour."""
    if rng.random() < 0.6:
        photo = np.atleast_3d(getattr(skimage.data, rng.choice(FACELESS.split()))())
        height, width = (int(side * rng.uniform(0.5, 1)) for side in photo.shape[:2])
        top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)) + 1)
        return np.rot90(photo[top : top + height, left : left + width] * WARM, rng.integers(4)).astype(np.uint8)
    coarse = rng.uniform(0, rng.choice([12, 255]), (*rng.choice([1, 4, 12, 40, 300], 2), 3)) * WARM
    return cv2.resize(coarse.astype(np.uint8), rng.integers(60, 500, 2).tolist(), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("seed", range(12))
def test_no_picture_without_a_face_is_live(detector, seed):
    rng = np.random.default_rng(seed)
    picture = faceless_picture(rng)
    side = int(rng.integers(40, min(picture.shape[:2])))
    box = (*rng.integers(np.subtract(picture.shape[1::-1], side)), side, side)
    rows = [detector.predict(picture, box), detector.predict(picture, cropped=seed % 2 == 0)]
    assert [(row.verdict, row.attack_score, bool(row.reason)) for row in rows] == [("no_face", None, True)] * 2


@pytest.mark.parametrize("name", ["clock", "cat", "coffee", "rocket"])
def test_a_thing_is_no_face_even_as_a_crop(detector, name):
    picture = Image.fromarray(getattr(skimage.data, name)())
    assert {row.verdict for row in detector.predict([picture, picture.rotate(90, expand=True)], cropped=True)} == {
        "no_face"
    }


POOR = {
    "too_small": scaled(FACE, 0.375),
    "too_small, enlarged": scaled(FACE, 0.35).repeat(3, 0).repeat(3, 1),
    "too_dark": FACE // 6,
    "blurred": cv2.GaussianBlur(FACE, (0, 0), 3),
    "no_colour, grey": np.asarray(Image.fromarray(FACE).convert("L").convert("RGB")),
    "no_colour, sepia": np.asarray(ImageOps.colorize(Image.fromarray(FACE).convert("L"), "black", "#ffe0b0")),
    "no_colour, but for a dot": cv2.circle(
        cv2.cvtColor(FACE[..., 1], cv2.COLOR_GRAY2RGB), (128, 120), 4, (255, 0, 0), -1
    ),
    "no_colour, swapped": FACE[..., ::-1],
    "turned": np.rot90(FACE, 2),
}


@pytest.mark.parametrize("fault", POOR)
def test_a_poor_face_is_refused_with_its_reason_however_it_is_given(detector, fault):
    picture = POOR[fault]
    boxes = detector.finder.find(picture)
    for row in (
        detector.predict(picture),
        detector.predict(picture, boxes[0]),
        detector.predict(picture, cropped=True),
    ):
        assert (row.verdict, row.reason, row.face_detector) == ("no_face", fault.split(",")[0], detector.finder.name)


def test_a_crop_is_judged_whole_and_a_scene_that_is_called_one_is_not(detector):
    assert detector.predict(FACE[45:185, 58:198], cropped=True).box == (0, 0, 140, 140)
    for scene in (np.hstack([FACE, BLANK]), FACE[60:170, 70:]):
        assert detector.predict(scene, cropped=True) == detector.predict(scene)


def test_opencvs_channel_order(detector):
    assert detector.predict(FACE[..., ::-1], channel_order="bgr") == detector.predict(FACE)
    assert detector.predict(Image.fromarray(FACE), channel_order="bgr") == detector.predict(FACE)
    with pytest.raises(SettingsError, match="channel_order"):
        detector.predict(FACE, channel_order="BGRA")


@pytest.mark.parametrize("box", [FACE_BOX, (90, 55, 76, 115), (60, 35, 140, 150), (95, 78, 96, 96), (95, 85, 66, 66)])
def test_any_reasonable_box_gives_the_same_score(detector, box):
    x, y, width, height = box
    assert detector.predict(FACE, box) == detector.predict(FACE)
    assert detector.predict(FACE, (x, y, x + width, y + height), box_format="xyxy") == detector.predict(FACE)


def test_a_box_that_fits_no_face_is_not_live(detector):
    frame = np.pad(FACE, ((150, 200), (200, 300), (0, 0)), constant_values=128)
    corners = (280, 216, 376, 312)
    assert detector.predict(frame, corners, box_format="xyxy").is_live
    assert detector.predict(frame, corners).reason == "none_found"
    assert detector.predict(RED_FACE, (0, 180, 70, 70)).reason == "none_found"


def test_a_box_finds_a_face_that_is_small_in_its_picture(detector):
    frame = np.pad(RED_FACE, ((1200, 1200), (1200, 1200), (0, 0)), constant_values=128)
    assert detector.predict(frame, (1280, 1266, 96, 96)).verdict == "attack"


@pytest.mark.parametrize("degrees", [0, 35, 90, 180, 270])
def test_a_photo_that_is_held_up_counts_at_any_rotation(detector, degrees):
    photo = np.asarray(Image.fromarray(RED_FACE).rotate(degrees, Image.Resampling.BILINEAR, fillcolor="grey"))
    assert detector.predict(np.hstack([FACE, photo])).verdict in ("attack", "no_face")


def test_a_small_photo_counts_between_two_quarter_turns(detector):
    frame = np.full((600, 900, 3), 128, np.uint8)
    frame[50:562, :512] = cv2.resize(FACE, (512, 512))
    frame[200:456, 600:856] = Image.fromarray(RED_FACE).rotate(45, Image.Resampling.BILINEAR, fillcolor="grey")
    assert detector.predict(frame).verdict in ("attack", "no_face")


def test_the_chosen_finder_also_looks_under_transparency(detector, monkeypatch):
    monkeypatch.setenv("SPL_UAD_FACE_DETECTOR", "no such finder")
    hidden = Image.fromarray(np.dstack([FACE, np.zeros(FACE.shape[:2], np.uint8)]))
    assert "under transparency" in detector.predict(hidden).error


def test_a_second_face_that_is_too_small_to_judge_is_not_passed_over(detector):
    assert detector.predict(np.hstack([FACE, on_grey(scaled(FACE, 0.45))])).reason == "too_small"
    assert detector.predict(np.hstack([RED_FACE, on_grey(scaled(FACE, 0.45))])).verdict == "attack"


def test_a_crowd_is_refused_unless_a_box_picks_a_face(detector):
    row = detector.predict(np.tile(FACE[50:180, 63:193], (6, 12, 1)))
    assert row.verdict == "error" and "more than 16 faces" in row.error
    assert detector.predict(np.tile(FACE[50:180, 63:193], (6, 12, 1)), (17, 16, 96, 96)).is_live


@pytest.mark.parametrize("bars", [((0, 0), (150, 151)), ((40, 40), (0, 0)), ((30, 30), (90, 90))])
def test_black_bars_are_not_part_of_the_scene(detector, bars):
    plain, framed = detector.predict(FACE), np.pad(FACE, (*bars, (0, 0)))
    row = detector.predict(framed)
    assert (row.attack_score, row.box) == (plain.attack_score, plain.box.shifted(bars[1][0], bars[0][0]))
    assert detector.predict(framed, row.box) == row
    for picture in (through_jpeg(framed), np.maximum(framed, 16)):
        assert without_bars(picture) == pytest.approx((bars[1][0], bars[0][0], 256, 256), abs=2)


def test_a_bezel_and_a_dark_room_are_part_of_it():
    bezel = np.pad(FACE, ((0, 0), (60, 60), (0, 0)))
    noisy = np.maximum(bezel, np.random.default_rng(0).integers(4, 16, bezel.shape, np.uint8))
    tilted = np.asarray(Image.fromarray(np.pad(FACE, ((60, 60), (60, 60), (0, 0)))).rotate(3))
    in_a_room, aside = np.pad(bezel, ((0, 0), (40, 40), (0, 0)), constant_values=90), bezel[:, 40:]
    for picture in (noisy, tilted, in_a_room, aside, np.zeros_like(FACE), np.zeros((1, 1, 3), np.uint8)):
        assert without_bars(picture) == (0, 0, *picture.shape[1::-1])


@pytest.mark.parametrize("name", ["animated.webp", "animated.png", "pages.tiff", "views.mpo"])
def test_every_picture_of_a_file_is_judged(detector, tmp_path, name):
    verdicts = []
    for second in (FACE[:, ::-1], RED_FACE[:, ::-1], POOR["no_colour, grey"][:, ::-1]):
        Image.fromarray(FACE).save(tmp_path / name, save_all=True, append_images=[Image.fromarray(second)])
        verdicts.append(detector.predict(tmp_path / name).verdict)
    assert verdicts == ["live", "attack", "no_face"]


def test_a_phones_maps_do_not_matter(detector, tmp_path):
    maps = [Image.fromarray(FACE).convert("L").resize((128, 128)), Image.radial_gradient("L")]
    Image.fromarray(FACE).save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=maps)
    assert detector.predict(tmp_path / "phone.jpg").is_live


@pytest.mark.parametrize("seed", range(4))
def test_no_clip_with_a_second_of_attack_is_live(detector, tmp_path, seed):
    rng = np.random.default_rng(seed)
    rate, attack = int(rng.choice([5, 24, 30, 60])), [RED_FACE, on_grey(scaled(RED_FACE, 0.375))][seed % 2]
    before, after = rng.integers(0, 1.5 * rate, 2) * [seed != 0, seed != 1]
    clip = write_clip(tmp_path / "clip.mp4", (FACE, before), (attack, rate), (FACE, after), rate=rate)
    row = detector.predict(clip)
    assert (row.verdict, row.best_frame) == (["attack", "no_face"][seed % 2], None)


@pytest.mark.parametrize("period", [2, 10])
def test_live_frames_at_even_times_hide_no_attack(tmp_path, period):
    parts = [(RED_FACE, period // 2), (FACE, 1), (RED_FACE, period // 2 - 1)] * (90 // period)
    assert Detector(TintRuntime()).predict(write_clip(tmp_path / "clip.mp4", *parts)).verdict == "attack"


def test_a_live_clip_shows_the_face_of_a_frame_that_was_judged_live():
    frames = [ScoredFrame([Box(number, 0, 99, 99)], np.array([[-5.0, -5]]), number=number) for number in range(9)]
    frames[2], frames[3] = (
        frames[2]._replace(logits=np.array([[9.0, 0]]), sharpness=9),
        ScoredFrame([], np.empty((0, 2)), "none_found"),
    )
    frames[6] = frames[6]._replace(sharpness=5)
    row = decide(Presentation(frames, 3), CALIBRATED, "mean")
    assert (row.verdict, row.best_frame, row.box.x) == ("live", 6, 6)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(1, 8), st.data())
def test_no_second_of_frames_that_are_not_live_makes_a_live_clip(per_second, data):
    def frame(logit, reason=None):
        logits = np.array([[logit, -20.0]] if logit else []).reshape(-1, 2)
        return ScoredFrame([Box(0, 0, 99, 99)] * len(logits), logits, reason)

    not_live = st.sampled_from([frame(0.01), frame(None, "none_found"), frame(-9, "too_small"), frame(0.01, "turned")])
    any_frames = st.lists(st.just(frame(-9)) | not_live, max_size=12)
    second = data.draw(st.lists(not_live, min_size=per_second, max_size=per_second))
    clip = Presentation(data.draw(any_frames) + second + data.draw(any_frames), per_second)
    assert clip.refusal(CALIBRATED) or clip.log_odds(CALIBRATED) > 0


def test_evaluate_gives_what_predict_does(trained_model, face_detector, tmp_path):
    folder = tmp_path / "data" / "live"
    folder.mkdir(parents=True)
    for name, picture in {
        "bars": np.pad(FACE, ((0, 0), (99, 99), (0, 0))),
        "small": POOR["too_small"],
        "blank": BLANK,
    }.items():
        Image.fromarray(picture).save(folder / f"{name}.png")
    Image.fromarray(FACE).save(folder / "pages.tiff", save_all=True, append_images=[Image.fromarray(RED_FACE)])
    write_clip(folder / "clip.mp4", (FACE, 8), (RED_FACE, 5), rate=5)
    options = DataOptions(face_detector=face_detector)
    metrics = evaluate_model(folder.parent, tmp_path / "out", model=trained_model, options=options, embed_faces=True)

    rows = Detector.from_pretrained(trained_model, face_detector=face_detector).predict(sorted(folder.iterdir()))
    scores = np.genfromtxt(tmp_path / "out" / "scores.csv", delimiter=",", names=True)["attack_score"]
    assert scores.tolist() == pytest.approx([row.attack_score or 1 for row in rows], abs=1e-5)
    assert metrics["num_rejected"] == sum(not row.is_live for row in rows)
    assert metrics["refusals"]["by_reason"].keys() == {"none_found", "too_small"}
