import http.client
import json
import logging
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from spl_uad_hf import Detector
from tests.inference.colour_model import BLANK, BROKEN, FACE, LIVE, RED_FACE, ColourRuntime, TintRuntime, coloured
from tests.serving.faces import encoded, filmed, sideways_jpeg, toy_faces
from tests.serving.running import TOKEN, attempt, post, serving, wait_until

CROP = encoded(Image.fromarray(coloured(LIVE)))
FORM_START = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'


class HeldRuntime(ColourRuntime):
    """Scores nothing until it is released."""

    def __init__(self):
        super().__init__()
        self.released, self.calls = threading.Event(), 0

    def branch_logits(self, pixel_values):
        self.calls += 1
        self.released.wait(30)
        return super().branch_logits(pixel_values)


@pytest.fixture(scope="module")
def detector():
    return Detector(ColourRuntime())


@pytest.fixture(scope="module")
def client(detector):
    with serving(detector, max_upload_mb=2, max_megapixels=1) as client:
        yield client


def begin_upload(client, length, sent=FORM_START):
    """Send the headers and a part of the body. With no length, the body is chunked."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=30)
    connection.putrequest("POST", "/v1/predict")
    connection.putheader("Content-Type", "multipart/form-data; boundary=x")
    connection.putheader(*(("Content-Length", length) if length else ("Transfer-Encoding", "chunked")))
    connection.endheaders(sent if length else b"%x\r\n%s\r\n" % (len(sent), sent))
    return closing(connection)


def in_flight(client):
    return client.get("/healthz").json()["in_flight"]


def test_the_answer_is_predicts_row(client, detector):
    health = client.get("/healthz").json()
    assert (health["model_id"], health["face_detector"]) == (detector.model_id, detector.finder.name)
    assert (health["branches"], health["limits"]["max_upload_mb"]) == (["physical", "digital"], 2)
    assert post(client, b"some text").json()["model_id"] == detector.model_id
    for content, faces in (
        (encoded(toy_faces("live", "physical")), 2),
        (sideways_jpeg(toy_faces("live")), 1),
        (CROP, 0),
    ):
        response = post(client, content, "Zoë.png")
        assert response.json() == detector.predict(content).to_dict() | {"path": "Zoë.png"}
        assert (response.status_code, len(response.json()["faces"])) == (200, faces)


def test_concurrent_callers_each_get_their_own_score(client, detector, everything_is_a_face):
    crops = [encoded(Image.fromarray(coloured((100 + step, 20)))) for step in range(48)]
    with ThreadPoolExecutor(16) as pool:
        scores = list(pool.map(lambda crop: post(client, crop, cropped="true").json()["attack_score"], crops))
    assert scores == [detector.predict(crop, cropped=True).attack_score for crop in crops]


@pytest.fixture(scope="module")
def face_client():
    with serving(Detector(TintRuntime()), max_megapixels=1) as client:
        yield client


def test_a_callers_box_picks_the_face(face_client):
    client, both = face_client, encoded(Image.fromarray(np.hstack([FACE, RED_FACE])))
    assert post(client, both, box="80,66,96,96").json()["verdict"] == "live"
    assert post(client, both, box="[336, 66, 432, 162]", box_format="xyxy").json()["verdict"] == "attack"
    assert post(client, CROP, cropped="true").json()["reason"] == "none_found"


def test_every_picture_of_an_upload_is_judged_and_counts_toward_the_limit(face_client):
    client, live, attack = face_client, Image.fromarray(FACE), Image.fromarray(RED_FACE)
    assert post(client, encoded(live, save_all=True, append_images=[attack])).json()["verdict"] == "attack"
    assert post(client, encoded(live, "WEBP", save_all=True, append_images=[attack, live] * 10)).status_code == 413


def test_a_form_with_no_closing_boundary_is_refused(client):
    body = FORM_START + CROP + b'\r\n--x\r\nContent-Disposition: form-data; name="box"\r\n\r\n0,0,40,40'
    with begin_upload(client, len(body), body) as connection:
        assert connection.getresponse().status == 400


@pytest.mark.parametrize(
    ("request_options", "status", "cause"),
    [
        ({"files": {"file": ("a.png", b"")}}, 422, "empty"),
        ({"files": {"file": ("a.png", b"some text")}}, 422, "not a JPEG"),
        ({"files": {"file": ("a.png", encoded(toy_faces("live"))[:900])}}, 422, "truncated"),
        ({"files": {"file": ("a.png", encoded(Image.new("1", (1100, 1000))))}}, 413, "1100 x 1000"),
        ({"files": {"file": ("a.png", bytes(2_100_000))}}, 413, "2 MB"),
        ({"files": {"file": (None, __file__)}}, 422, "never opened"),
        ({"files": {"image": ("a.png", CROP)}}, 422, "field file"),
        ({"files": [("file", ("a.png", CROP))] * 2}, 400, "send frames to /v1/attempt"),
        ({"files": {"file": CROP}, "data": {"bbox": "0,0,40,40"}}, 422, "'bbox' is unknown"),
        ({"files": {"file": CROP}, "data": {"box": ["0,0,40,40"] * 2}}, 422, "repeated"),
        ({"files": {"file": CROP}, "params": {"box": "0,0,40,40"}}, 422, "takes no parameter"),
        ({"files": {"file": CROP}, "data": {"box": ""}}, 422, "four numbers"),
        ({"files": {"file": CROP}, "data": {"box": "0,0,nan,40"}}, 422, "finite"),
        ({"files": {"file": CROP}, "data": {"box": "0.1,0.1,0.5,0.5"}}, 422, "too small"),
        ({"files": {"file": CROP}, "data": {"cropped": "maybe"}}, 422, "true or false"),
        ({"files": {"file": CROP}, "data": {"box_format": "tlbr"}}, 422, "xyxy"),
        ({"files": {"file": CROP}, "data": {"show": "all"}}, 422, "picture or evidence"),
        ({"files": {"file": CROP}, "data": {"branches": "digital"}}, 422, "'branches' is unknown"),
        ({"files": {"file": filmed([FACE])}}, 422, "/v1/attempt"),
        ({"json": {"path": __file__}}, 415, "multipart/form-data"),
        ({"content": CROP, "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": CROP, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400, "cannot be read"),
        ({"files": {"file": encoded(Image.fromarray(coloured(BROKEN)))}, "data": {"cropped": "1"}}, 500, "no finite"),
    ],
)
def test_a_failure_is_an_error_row_that_names_its_cause(client, everything_is_a_face, request_options, status, cause):
    response = client.post("/v1/predict", **request_options)
    assert (response.status_code, response.json()["verdict"]) == (status, "error")
    assert cause in response.json()["error"]


@pytest.mark.parametrize(("length", "sent"), [(10**10, 0), (None, 2_000_001)])
def test_an_oversized_upload_is_refused_before_its_end(client, length, sent):
    with begin_upload(client, length, FORM_START + bytes(sent)) as connection:
        assert connection.getresponse().status == 413


def test_no_picture_is_written_or_logged(client, monkeypatch, caplog, everything_is_a_face):
    monkeypatch.delattr(tempfile, "TemporaryFile")  # What an upload over 1 MB would spill into.
    with caplog.at_level(logging.INFO):
        response = post(client, encoded(Image.new("RGB", (750, 750)), "BMP"), "alice.bmp", cropped="true")
    assert response.json()["verdict"] == "live"
    assert "alice" not in caplog.text


def test_overload_gets_a_503_while_healthz_answers_and_the_admitted_finish(everything_is_a_face):
    runtime = HeldRuntime()
    with serving(Detector(runtime), concurrency=1, queue_size=2) as client, ThreadPoolExecutor(3) as pool:
        admitted = [pool.submit(post, client, CROP, cropped="true") for _ in range(3)]
        wait_until(lambda: in_flight(client) == 3)
        refused = post(client, CROP, cropped="true")
        assert "spl_uad_in_flight 3.0" in client.get("/metrics").text
        runtime.released.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert [each.result().json()["verdict"] for each in admitted] == ["live"] * 3
        assert in_flight(client) == 0


def test_what_is_past_a_limit_waits_for_no_turn(everything_is_a_face):
    runtime = HeldRuntime()
    limits = {"concurrency": 1, "max_megapixels": 1, "max_seconds": 1}
    with serving(Detector(runtime), **limits) as client, ThreadPoolExecutor(1) as pool:
        held = pool.submit(post, client, CROP, cropped="true")
        wait_until(lambda: runtime.calls)
        assert post(client, encoded(Image.new("1", (1100, 1000)))).status_code == 413
        assert attempt(client, [filmed([FACE] * 3, rate=1)]).status_code == 413
        assert not held.done()
        runtime.released.set()


def test_a_caller_who_left_the_queue_costs_no_turn(everything_is_a_face):
    runtime, body = HeldRuntime(), FORM_START + encoded(toy_faces("live")) + b"\r\n--x--\r\n"
    with serving(Detector(runtime), concurrency=1) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(post, client, CROP, cropped="true")
        wait_until(lambda: in_flight(client) == 1)
        with begin_upload(client, len(body), body):
            wait_until(lambda: in_flight(client) == 2)
        in_flight(client)  # By now the server has seen the connection close.
        runtime.released.set()
        wait_until(lambda: in_flight(client) == 0)
    assert runtime.calls == 1


def test_slow_uploads_hold_no_place_and_time_out(detector):
    with serving(detector, concurrency=1, queue_size=1, upload_timeout=1) as client, ExitStack() as stack:
        slow = [stack.enter_context(begin_upload(client, 19_000_000)) for _ in range(5)]
        assert post(client, CROP, cropped="true").status_code == 200
        assert [each.getresponse().status for each in slow] == [408] * 5


def test_unfinished_uploads_share_a_bounded_memory(detector):
    with serving(detector, concurrency=1, queue_size=1, max_upload_mb=0.01) as client:
        with ExitStack() as stack:
            for _ in range(2):
                stack.enter_context(begin_upload(client, 10_000, FORM_START + bytes(9_900)))
            wait_until(lambda: post(client, CROP).status_code == 503)
        wait_until(lambda: post(client, CROP).status_code == 200)


def test_with_a_token_every_verdict_needs_it(detector):
    with serving(detector, TOKEN) as client:
        for wrong in (b"", b"Bearer", f"Bearer {TOKEN[:-1]}".encode(), TOKEN.encode(), "Bearer é".encode()):
            assert post(client, CROP, headers={"Authorization": wrong}).status_code == 401
        assert (
            post(client, CROP, headers={"Authorization": f"Bearer {TOKEN}", "Host": "faces.test"}).status_code == 200
        )
        assert client.get("/healthz").json()["needs_token"]
        guarded = (("POST", "/v1/attempt", 415), ("GET", "/metrics", 200), ("GET", "/v1/token", 204))
        for method, route, status in guarded:
            assert client.request(method, route).status_code == 401
            assert client.request(method, route, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.test:8000", "Origin": "http://rebound.test:8000"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_without_a_token_only_this_machines_own_callers_are_served(client, headers, status):
    assert post(client, CROP, headers=headers).status_code == status
    assert client.get("/metrics", headers=headers).status_code == status


def test_metrics_count_verdicts_reasons_and_statuses():
    detector = Detector(TintRuntime())
    with serving(detector) as client:
        for picture in (FACE, FACE, RED_FACE, BLANK):
            post(client, encoded(Image.fromarray(picture)), "alice.png")
        post(client, b"some text")
        attempt(client, [encoded(Image.fromarray(FACE))])
        text = client.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def counted(name):
        return {tuple(each.labels.values()): each.value for each in samples if each.name == name and each.value}

    assert counted("spl_uad_verdicts_total") == {
        ("/v1/predict", "live"): 2,
        ("/v1/predict", "attack"): 1,
        ("/v1/predict", "no_face"): 1,
        ("/v1/predict", "error"): 1,
        ("/v1/attempt", "no_face"): 1,
    }
    assert counted("spl_uad_reasons_total") == {("none_found", "/v1/predict"): 1, ("too_few_frames", "/v1/attempt"): 1}
    assert counted("spl_uad_responses_total") == {
        ("/v1/predict", "200"): 4,
        ("/v1/predict", "422"): 1,
        ("/v1/attempt", "200"): 1,
    }
    assert counted("spl_uad_request_seconds_count") == {("/v1/predict",): 4, ("/v1/attempt",): 1}
    assert detector.model_id in text
    assert "alice" not in text


def test_openapi_describes_the_form_and_the_row(client):
    description = client.get("/openapi.json").json()
    operation = description["paths"]["/v1/predict"]["post"]
    assert operation["requestBody"]["content"]["multipart/form-data"]["schema"]["required"] == ["file"]
    assert "Prediction" in json.dumps(operation["responses"]["200"])
    assert set(description["components"]["schemas"]["Prediction"]["properties"]) == set(post(client, CROP).json())
    assert client.get("/docs").status_code == 404
