import base64
import io
import tempfile

import numpy as np
import pytest
from PIL import Image

from spl_uad_hf import Detector
from tests.inference.colour_model import BLANK, FACE, RED_FACE, TintRuntime
from tests.serving.faces import encoded, filmed
from tests.serving.running import attempt, post, serving

LIVE, PRINT, NOTHING = (encoded(Image.fromarray(picture)) for picture in (FACE, RED_FACE, BLANK))
CLIP = filmed([FACE] * 10)


@pytest.fixture(scope="module")
def detector():
    return Detector(TintRuntime())


@pytest.fixture(scope="module")
def client(detector):
    limits = {"max_frames": 6, "max_seconds": 3, "max_clip_frames": 40, "max_frame_megapixels": 0.7}
    with serving(detector, max_upload_mb=3, **limits) as client:
        yield client


@pytest.mark.parametrize(
    ("files", "verdict", "reason"),
    [
        ([NOTHING, LIVE, LIVE, LIVE], "live", None),
        ([LIVE, LIVE, PRINT, PRINT, LIVE, LIVE], "attack", None),
        ([LIVE], "no_face", "too_few_frames"),
        ([NOTHING] * 3, "no_face", "none_found"),
        ([CLIP], "live", None),
        ([filmed([FACE] * 10 + [RED_FACE] * 12)], "attack", None),
    ],
    ids=lambda value: f"{len(value)} files" if isinstance(value, list) else value,
)
def test_the_answer_is_predict_attempts_row(client, detector, files, verdict, reason):
    row = attempt(client, files).json()
    assert (row["verdict"], row["reason"], row["best_frame"] is not None) == (verdict, reason, verdict == "live")
    assert row == detector.predict_attempt(files).to_dict() | {"path": "upload0" if len(files) == 1 else None}


def test_a_box_holds_for_every_frame(client):
    frames = [encoded(Image.fromarray(np.hstack([FACE, RED_FACE])))] * 3
    assert attempt(client, frames).json()["verdict"] == "attack"
    assert attempt(client, frames, box="80,66,176,162", box_format="xyxy").json()["verdict"] == "live"


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        ([LIVE] * 7, 413, "more than 6 frames"),
        ([filmed([FACE] * 5, rate=1)], 413, "3 seconds"),
        ([filmed([FACE] * 41, rate=30)], 413, "more than 40 frames"),
        ([filmed([np.zeros((800, 1000, 3), np.uint8)])], 413, "0.7 megapixels"),
        ([LIVE, encoded(Image.new("1", (1000, 800)))], 413, "frame 1: it has 0.8 megapixels"),
        ([bytes(1_100_000)] * 3, 413, "3 MB"),
        ([CLIP[: len(CLIP) // 2]], 422, "truncated"),
        ([CLIP, CLIP], 422, "frame 0: the file is a video"),
        ([LIVE, LIVE, LIVE, LIVE[:900]], 422, "frame 3: "),
        ([LIVE, LIVE, LIVE, b""], 422, "frame 3: the file is empty"),
    ],
    ids=lambda value: "" if isinstance(value, list) else value,
)
def test_a_refusal_names_its_cause(client, files, status, cause):
    response = attempt(client, files)
    assert (response.status_code, response.json()["verdict"]) == (status, "error")
    assert cause in response.json()["error"]


def test_a_frame_that_is_sent_as_text_is_not_passed_over(client):
    response = client.post("/v1/attempt", files=[("file", LIVE)] * 3 + [("file", (None, "print.png"))])
    assert response.status_code == 422


def test_a_large_clip_stays_in_memory(client, monkeypatch):
    for name in ("TemporaryFile", "NamedTemporaryFile", "mkstemp", "mkdtemp"):
        monkeypatch.delattr(tempfile, name)
    padding = (2_000_000).to_bytes(4) + b"free" + bytes(2_000_000 - 8)
    assert attempt(client, [CLIP + padding]).json()["verdict"] == "live"


def distance(data_url, pixels):
    shown = Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
    return np.abs(np.asarray(shown, int) - np.asarray(Image.fromarray(pixels).resize(shown.size))).mean()


def test_show_gives_the_frame_that_decided(client):
    animation = encoded(Image.fromarray(FACE), save_all=True, append_images=[Image.fromarray(RED_FACE)])
    for response, pixels in (
        (attempt(client, [LIVE, LIVE, PRINT], show="picture"), RED_FACE),
        (attempt(client, [filmed([FACE] * 10 + [RED_FACE] * 12)], show="picture"), RED_FACE),
        (attempt(client, [NOTHING, LIVE, NOTHING], show="picture"), FACE),
        (post(client, animation, show="picture"), RED_FACE),
    ):
        assert distance(response.json()["shown"]["picture"], pixels) < 6


def test_a_large_picture_is_shown_small_with_its_full_size(client):
    large = Image.fromarray(FACE).resize((2000, 1800))
    shown = post(client, encoded(large, "JPEG"), show="picture").json()["shown"]
    assert (shown["width"], shown["height"]) == large.size
    assert distance(shown["picture"], np.asarray(large)) < 6
    assert len(shown["picture"]) < 200_000
