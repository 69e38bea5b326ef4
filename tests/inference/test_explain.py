import numpy as np
import pytest
from PIL import Image

from spl_uad_hf import Detector
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import MediaError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.inference import evidence
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.crops import CropSettings
from tests.data.made_up import write_video
from tests.inference.colour_model import BLANK, FACE, GREEN_FACE, RED_FACE, TintRuntime
from tests.serving.faces import encoded, sideways_jpeg

SPOT = (103, 140)  # On a cheek.


class SpotRuntime(TintRuntime):
    """Each of its patches is a pixel, which speaks for an attack where it is pure blue."""

    crop = CropSettings(32, 2, (0, 0, 0), (1, 1, 1), close_up_width=1.1, close_up_size=24)
    evidence_names = tuple(f"{family}_{kind}_logits" for family in FAMILIES for kind in ("patch", "type"))

    def __init__(self, *args):
        super().__init__(*args)
        self.type_names = {"physical_type_logits": ["mask", "print"], "digital_type_logits": ["edit", "swap"]}

    def branch_logits(self, pixel_values):
        return super().branch_logits(pixel_values[..., 8:24, 8:24])

    def evidence(self, pixel_values):
        blue = 20 * (pixel_values[:, 2] - pixel_values[:, :2].max(1)) - 8
        outputs = blue[:, :, :32], np.array([[0.0, 1.0]]), blue[:, :24, 32:], np.array([[1.0, 0.0]])
        return dict(zip(self.evidence_names, outputs, strict=True))


def spotted(face=FACE):
    down, across = np.indices(face.shape[:2])
    return np.where(np.hypot(across - SPOT[0], down - SPOT[1])[..., None] < 6, np.uint8([0, 0, 255]), face)


@pytest.mark.parametrize(
    ("picture", "options", "scale", "shift"),
    [
        (spotted(), {}, 1, 0),
        (spotted()[..., ::-1], {"channel_order": "bgr"}, 1, 0),
        (np.pad(spotted(), ((0, 0), (90, 90), (0, 0))), {}, 1, 90),
        (np.hstack([FACE, spotted()]), {"box": (336, 66, 432, 162), "box_format": "xyxy"}, 1, 256),
        (sideways_jpeg(Image.fromarray(spotted()).resize((2560, 2560))), {}, 10, 0),
    ],
    ids=["plain", "bgr", "bars", "box", "large and sideways"],
)
def test_each_map_and_its_tint_lie_where_the_model_saw_the_spot(picture, options, scale, shift):
    explanation = Detector(SpotRuntime()).explain(picture, **options)
    x, y = SPOT[0] + shift, SPOT[1]
    assert [each.family for each in explanation.maps] == list(FAMILIES)
    for each in explanation.maps:
        assert np.divide(each.peak, scale) == pytest.approx((x, y), abs=6)
    opacity = np.asarray(explanation.layer)[..., 3]
    down, across = np.multiply(opacity.nonzero(), 256 / len(opacity))
    assert 0 < np.hypot(across - x, down - y).max() < 20
    changed = (np.asarray(explanation.overlay) != explanation.still.picture).any(-1)
    assert changed.any()
    assert not changed[opacity == 0].any()


def test_the_verdict_is_predicts_and_the_hint_is_of_the_worst_faces_family():
    detector = Detector(SpotRuntime())
    for faces, hint in [([FACE], None), ([FACE, RED_FACE], "print"), ([GREEN_FACE], "edit")]:
        explanation = detector.explain(picture := np.hstack(faces))
        assert (explanation.prediction, explanation.attack_type) == (detector.predict(picture), hint)
        assert len(explanation.maps) == 2 * len(faces)
    with pytest.raises(TypeError, match="is_live"):
        bool(explanation)


@pytest.mark.parametrize(
    ("picture", "note"),
    [(FACE, evidence.NO_PATCH_STANDS_OUT), (RED_FACE, evidence.FROM_THE_WHOLE), (BLANK, evidence.NO_FACE)],
)
def test_without_evidence_nothing_is_tinted_and_a_note_says_why(picture, note):
    explanation = Detector(SpotRuntime()).explain(picture)
    assert explanation.note == note
    np.testing.assert_array_equal(explanation.overlay, picture)


def test_a_map_is_calibrated_as_its_branch_is():
    fusion = Fusion((1, 0.5), (0, -3), 1, ("digital",), "a test")
    raw, calibrated = (Detector(each).explain(spotted()).maps[-1] for each in (SpotRuntime(), SpotRuntime(fusion)))
    np.testing.assert_allclose(calibrated.log_odds, 0.5 * raw.log_odds - 4)


def test_of_a_files_pictures_the_one_that_decides_is_shown():
    content = encoded(Image.fromarray(FACE), "TIFF", save_all=True, append_images=[Image.fromarray(RED_FACE)])
    np.testing.assert_array_equal(Detector(SpotRuntime()).explain(content).overlay, RED_FACE)


def test_a_video_and_a_damaged_file_are_refused(tmp_path):
    write_video(clip := tmp_path / "clip.avi", [FACE] * 3)
    for source in (clip, clip.read_bytes(), b"no picture", tmp_path / "gone.png"):
        with pytest.raises(MediaError):
            Detector(SpotRuntime()).explain(source)


def test_the_command_writes_a_png_for_each_picture_and_overwrites_none_of_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("spl_uad_hf.inference.detector.open_runtime", lambda *_, **__: SpotRuntime())
    for name, picture in {"a.png": spotted(RED_FACE), "A.jpg": FACE, "wall.png": BLANK[:30]}.items():
        Image.fromarray(picture).save(tmp_path / name)
    (tmp_path / "broken.png").write_text("no picture")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for _ in range(2):
        assert main(["explain", str(tmp_path), f"--output_dir={tmp_path}"]) == 1
        rows = [row.split() for row in capsys.readouterr().out.splitlines()[1:]]
        assert sorted(row[0] for row in rows) == ["attack", "error", "live", "no_face"]
    assert [row[3] for row in rows if row[0] == "attack"] == ["print"]
    written = {path.name.lower() for path in tmp_path.iterdir() if path not in before}
    assert written == {"a.evidence.png", "a-2.evidence.png", "wall.evidence.png"}
    assert before == {path: path.read_bytes() for path in before}
