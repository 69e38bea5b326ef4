import base64
import io
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from spl_uad_hf import Detector
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.quality import Reason
from tests.inference.colour_model import FACE, GREEN_FACE, RED_FACE, TintRuntime
from tests.inference.test_explain import SPOT, SpotRuntime, spotted
from tests.serving.faces import encoded, filmed, sideways_jpeg
from tests.serving.running import TOKEN, chromium, serving

expect = pytest.importorskip("playwright.sync_api").expect

PHONE = {"width": 360, "height": 640}
LIVE, PRINT = Image.fromarray(FACE), Image.fromarray(RED_FACE)
DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def detector():
    return Detector(TintRuntime())


@pytest.fixture(scope="module")
def url(detector):
    with serving(detector, max_upload_mb=2) as client:
        yield str(client.base_url)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    film = tmp_path_factory.mktemp("camera") / "astronaut.mjpeg"
    film.write_bytes(encoded(LIVE, "JPEG", quality=95))
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with chromium(*camera, f"--use-file-for-fake-video-capture={film}") as browser:
        expect.set_options(timeout=30_000)
        yield browser


@pytest.fixture
def page(browser, url):
    """At a phone's size, where a message can fall off the screen."""
    page, errors, addresses = browser.new_page(viewport=PHONE), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: addresses.append(request.url))
    visit(page, url)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    page.close()
    assert not errors
    assert all(address.startswith("http://127.0.0.1:") for address in addresses)


def visit(page, url):
    page.goto(str(url))
    expect(page.locator("#model")).to_contain_text("Model")


def choose(page, content, name="face.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def says(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)
    expect(page.get_by_role("status")).to_be_in_viewport(ratio=0.99)


def posts(page):
    """Return a list that gains the address of each upload."""
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    return sent


def pixels_shown(page):
    content = base64.b64decode(page.get_attribute("#picture", "src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)), int)


def test_by_keyboard_it_shows_each_faces_box_and_scores(page, detector, tmp_path):
    page.set_viewport_size({"width": 1100, "height": 800})
    content = sideways_jpeg(picture := Image.fromarray(np.hstack([FACE, RED_FACE])))
    (tmp_path / "two.jpg").write_bytes(content)
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        expect(page.locator("#choose")).to_be_focused()
        page.keyboard.press("Enter")
    chooser.value.set_files(tmp_path / "two.jpg")

    says(page, "Attack This looks like a print, a screen or a mask")
    faces, shown = detector.predict(content).faces, page.locator("#picture").bounding_box()
    assert len(faces) == 2
    scale = shown["width"] / picture.width
    for face, row, box in zip(faces, page.locator("tbody tr").all(), page.locator(".box").all(), strict=True):
        scores = (face.attack_score, face.physical_score, face.digital_score)
        assert row.locator("td").all_inner_texts() == [f"{score:.3f}" for score in scores]
        x, y, width, height = (box.bounding_box()[name] for name in ("x", "y", "width", "height"))
        drawn = [side / scale for side in (x - shown["x"], y - shown["y"], width, height)]
        assert drawn == pytest.approx(face.box, abs=1)


def test_a_dropped_files_name_stays_text(page):
    name = '<img src=x id="made">' + "long" * 40 + ".png"
    page.evaluate(DROP, [list(encoded(LIVE.resize((900, 900)).crop((150, 0, 650, 900)), "JPEG")), name])
    says(page, "Live")
    assert (page.text_content("#name"), page.locator("#made").count()) == (name, 0)


def sideways_webp():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(LIVE.transpose(Image.Transpose.ROTATE_90), "WEBP", exif=exif, quality=95)


def test_it_shows_the_pixels_that_were_judged(page):
    for name, content, words, pixels in (
        ("a.tif", encoded(Image.fromarray(GREEN_FACE), "TIFF"), "a swapped or generated face", GREEN_FACE),
        ("a.webp", sideways_webp(), "Live", FACE),
        ("a.png", encoded(LIVE, save_all=True, append_images=[PRINT]), "a print", RED_FACE),
        ("a.mp4", filmed([FACE] * 10), "Live", FACE),
    ):
        choose(page, content, name)
        says(page, words)
        assert np.abs(pixels_shown(page) - pixels).mean() < 6
        expect(page.locator(".box")).to_have_count(1)


@pytest.mark.parametrize("name", ["face.png", "face.mp4"])
def test_the_evidence_map_is_switched_on_and_off(page, name):
    expect(page.locator("#switch")).to_be_hidden()  # This model has none.
    with serving(Detector(SpotRuntime())) as client:
        visit(page, client.base_url)
        picture, switch = spotted(RED_FACE), page.get_by_label("Show where the evidence lies")
        choose(page, filmed([picture] * 5) if name.endswith("mp4") else encoded(Image.fromarray(picture)), name)
        says(page, "Attack")
        plain = pixels_shown(page)
        switch.check()
        expect(page.locator("#legend")).to_contain_text("the closest kind is “print”")
        down, across = (np.abs(pixels_shown(page) - plain).max(-1) > 30).nonzero()
        assert (across.mean(), down.mean()) == pytest.approx(SPOT, abs=6)
        switch.uncheck()
        assert (pixels_shown(page) == plain).all()
        switch.check()
        choose(page, encoded(LIVE))
        expect(page.locator("#legend")).to_contain_text("No patch looks like an attack")


def test_with_one_branch_it_says_what_it_does_not_look_for(page):
    with serving(Detector(TintRuntime(Fusion(branches=("physical",), threshold_source="a test")))) as client:
        visit(page, client.base_url)
        expect(page.locator("#purpose")).to_contain_text("does not look for swapped")
        choose(page, encoded(LIVE))
        expect(page.locator("tbody td").last).to_have_text("off")


def test_a_failure_leaves_no_earlier_verdict_behind(page):
    for content, words in (
        (b"some text", "Not judged The file is not a JPEG"),
        (bytes(2_100_000), "Not judged The limit is 2 MB"),
        (encoded(Image.new("RGB", (64, 64))), "No face to judge No face was found"),
    ):
        choose(page, encoded(LIVE))
        says(page, "Live")
        choose(page, content)
        says(page, words)
        expect(page.locator("#faces")).to_be_hidden()
        expect(page.locator(".box")).to_have_count(0)


def test_every_reason_has_advice(page):
    assert set(page.evaluate("import('./words.js').then((words) => Object.keys(words.ADVICE))")) == {*get_args(Reason)}


def test_dragging_the_picture_changes_nothing(page):
    choose(page, encoded(LIVE))
    says(page, "Live")
    sent = posts(page)
    page.drag_and_drop("#picture", "#picture", source_position={"x": 9, "y": 9}, target_position={"x": 40, "y": 20})
    page.evaluate(
        "document.body.dispatchEvent(new DragEvent('drop', {dataTransfer: new DataTransfer(), bubbles: true}))"
    )
    assert (page.text_content("#verdict"), page.locator(".box").count(), sent) == ("Live", 1, [])


def test_the_camera_makes_one_attempt_however_often_enter_is_pressed(page):
    sent = posts(page)
    for key in ("Tab", "Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#take")).to_be_focused()
    track = page.evaluate_handle("document.getElementById('video').srcObject.getTracks()[0]")
    with page.expect_response("**/v1/attempt") as answer:
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
    says(page, "Live")
    assert (answer.value.json()["frames_judged"], len(sent)) == (6, 1)
    expect(page.locator(".box")).to_have_count(1)
    assert track.evaluate("track => track.readyState") == "ended"
    expect(page.get_by_role("button", name="Retake")).to_be_focused()


def test_double_clicks_make_one_attempt_and_retake_starts_anew(page):
    sent = posts(page)
    page.dblclick("#camera")
    expect(page.locator("#take")).to_be_visible()
    for part in ("#take", "#video"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert not sent
    page.dblclick("#take")
    says(page, "Live")
    page.dblclick("#retake")
    says(page, "Look at the camera")
    assert (len(sent), page.locator(".box").count()) == (1, 0)
    page.click("#camera")
    assert page.evaluate("document.getElementById('video').srcObject") is None


def test_a_camera_that_fails_gets_a_remedy(page):
    page.click("#camera")
    says(page, "Look at the camera")
    page.evaluate("document.getElementById('video').srcObject.getTracks()[0].dispatchEvent(new Event('ended'))")
    says(page, "unplugged")
    for name, remedy in (("NotAllowedError", "Allow it"), ("NotFoundError", "Plug one in"), ("AbortError", "Close")):
        page.evaluate(
            "(name) => { navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('', name)) }",
            name,
        )
        page.click("#camera")
        says(page, remedy)


def test_a_proxys_answer_gets_its_cause(page):
    for status, words in ((413, "too large"), (504, "in time"), (502, "not running"), (200, "Something other")):
        page.route("**/v1/predict", lambda route, _, status=status: route.fulfill(status=status, body="<h1>"), times=1)
        choose(page, encoded(LIVE))
        says(page, words)


def test_a_paused_service_times_out_and_can_be_tried_again(page):
    held = []
    page.clock.install()
    page.route("**/v1/predict", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/predict"):
        choose(page, encoded(LIVE))
    page.clock.fast_forward("01:00")
    says(page, "did not answer in time")
    page.get_by_role("button", name="Try again").click()
    says(page, "Live")


def test_a_stopped_service_is_named(page, detector):
    with serving(detector) as client:
        visit(page, client.base_url)
    choose(page, encoded(LIVE))
    says(page, "cannot be reached")


def test_a_wrong_token_is_named_beside_its_field_and_the_right_one_is_not_stored(page, detector):
    with serving(detector, TOKEN) as client:
        visit(page, client.base_url)
        field, note = page.get_by_label("Access token"), page.locator("#token-note")
        field.fill("wröng")
        field.press("Enter")
        expect(note).to_have_text("That token is wrong.")
        field.fill("")
        choose(page, encoded(LIVE))
        expect(note).to_contain_text("Enter the token")
        expect(note).to_be_in_viewport()
        expect(field).to_be_focused()
        page.keyboard.type(TOKEN)
        with page.expect_request("**/v1/predict") as request:
            page.keyboard.press("Enter")
        says(page, "Live")
        assert request.value.headers["authorization"] == f"Bearer {TOKEN}"
        assert TOKEN not in page.url + request.value.url + str(page.context.storage_state())
