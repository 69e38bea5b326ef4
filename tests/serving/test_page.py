import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf import Detector
from tests.serving.faces import encoded, sideways_jpeg, toy_faces
from tests.serving.running import TOKEN, chromium, serving

expect = pytest.importorskip("playwright.sync_api").expect

PHONE = {"width": 360, "height": 740}
DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def detector(trained_model):
    return Detector.from_pretrained(trained_model)


@pytest.fixture(scope="module")
def url(detector):
    with serving(detector) as client:
        yield str(client.base_url)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    film = tmp_path_factory.mktemp("camera") / "astronaut.mjpeg"
    film.write_bytes(encoded(Image.fromarray(astronaut()[:288, 32:416]), "JPEG", quality=95))
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with chromium(*camera, f"--use-file-for-fake-video-capture={film}") as browser:
        expect.set_options(timeout=30_000)
        yield browser


@pytest.fixture
def page(browser, url):
    page, errors, addresses = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not errors
    assert all(address.startswith(("http://127.0.0.1:", "blob:")) for address in addresses)


def choose(page, content, name="face.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def test_by_keyboard_it_shows_each_faces_box_and_scores(page, detector, tmp_path):
    content = sideways_jpeg(picture := toy_faces("live", "physical"))
    (tmp_path / "two.jpg").write_bytes(content)
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        expect(page.locator("#choose")).to_be_focused()
        page.keyboard.press("Enter")
    chooser.value.set_files(tmp_path / "two.jpg")

    expect(page.get_by_role("status")).to_contain_text("Attack The physical branch")
    faces, shown = detector.predict(content).faces, page.locator("#picture").bounding_box()
    assert len(faces) == 2
    scale = shown["width"] / picture.width
    for face, row, box in zip(faces, page.locator("tbody tr").all(), page.locator(".box").all(), strict=True):
        scores = (face.attack_score, face.physical_score, face.digital_score)
        assert row.locator("td").all_inner_texts() == [f"{score:.3f}" for score in scores]
        x, y, width, height = (box.bounding_box()[name] for name in ("x", "y", "width", "height"))
        drawn = [side / scale for side in (x - shown["x"], y - shown["y"], width, height)]
        assert drawn == pytest.approx(face.box, abs=1)


def test_on_a_phone_a_dropped_files_name_stays_text(page):
    page.set_viewport_size(PHONE)
    name = '<img src=x id="made">' + "long" * 40 + ".png"
    page.evaluate(DROP, [list(encoded(toy_faces("live").resize((900, 900)).crop((150, 0, 650, 900)), "JPEG")), name])
    expect(page.locator("#verdict")).to_have_text("Live")
    expect(page.locator("#verdict")).to_be_in_viewport()
    assert (page.text_content("#name"), page.locator("#made").count()) == (name, 0)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert page.locator("#frame").bounding_box() == pytest.approx(page.locator("#picture").bounding_box(), abs=1)


def test_a_failure_leaves_no_earlier_verdict_behind(page):
    choose(page, encoded(toy_faces("live"), "TIFF"))
    expect(page.locator("#verdict")).to_have_text("Live")
    expect(page.locator("#hint")).to_have_text("This browser cannot show the file")
    choose(page, b"some text")
    expect(page.get_by_role("status")).to_contain_text("Not judged Cause: the file is not a JPEG")
    expect(page.locator("#faces")).to_be_hidden()
    choose(page, encoded(Image.new("RGB", (64, 64))))
    expect(page.locator("#verdict")).to_have_text("No face to judge")


def test_the_camera_takes_a_picture_by_keyboard_and_stops(page):
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#take")).to_be_focused()
    track = page.evaluate_handle("document.getElementById('video').srcObject.getTracks()[0]")
    with page.expect_response("**/v1/predict") as answer:
        page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_have_text(answer.value.json()["verdict"].capitalize())
    expect(page.locator(".box")).to_have_count(1)
    assert track.evaluate("track => track.readyState") == "ended"


def test_the_token_travels_in_a_header_and_is_not_stored(page, detector):
    with serving(detector, TOKEN) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_label("Access token")).to_be_visible()
        choose(page, encoded(toy_faces("live")))
        expect(page.get_by_label("Access token")).to_be_focused()
        page.keyboard.type(TOKEN)
        with page.expect_request("**/v1/predict") as request:
            page.keyboard.press("Enter")
        expect(page.locator("#verdict")).to_have_text("Live")
        assert request.value.headers["authorization"] == f"Bearer {TOKEN}"
        assert TOKEN not in page.url + request.value.url + str(page.context.storage_state())
