import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spl_uad_hf import Detector
from spl_uad_hf.cli.main import main
from tests.serving.faces import encoded, toy_faces
from tests.serving.running import TOKEN, post, serving_process, wait_until

# A model that scores only once the server has stopped listening.
SLOW_SERVICE = """
import sys, time
from spl_uad_hf import Detector
from spl_uad_hf.cli import serve
from spl_uad_hf.cli.main import main
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits

listener = serve.listen("127.0.0.1", 0, None)

class Runtime:
    crop, quality, fusion = CropSettings(), QualityLimits(), Fusion(threshold_source="a test")

    def branch_logits(self, pixel_values):
        while listener.fileno() >= 0:
            time.sleep(0.01)
        time.sleep(0.3)
        return [[-5.0, -5.0]]

serve.listen = lambda *_: listener
Detector.from_pretrained = lambda *_, **__: Detector(Runtime())
sys.exit(main(["serve", "--concurrency=1"]))
"""


@pytest.mark.parametrize(
    ("options", "token", "cause"),
    [
        (["--host=0.0.0.0"], "", "needs a token"),
        (["--host=::"], " ", "needs a token"),
        ([], "short", "16 or more"),
        (["--port=70000"], "", "from 0 to 65535"),
        (["--queue_size=0"], "", "above 0"),
        (["--port=0", "--model=./no-such-model"], "", "does not exist"),
    ],
)
def test_it_refuses_to_start(monkeypatch, capsys, options, token, cause):
    monkeypatch.setenv("SPL_UAD_TOKEN", token)
    assert main(["serve", *options]) == 2
    assert cause in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", f"--port={taken.getsockname()[1]}"]) == 2
    assert "already in use" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert main(["serve"]) == 2
    assert ".[serve]" in capsys.readouterr().err


def test_one_branch_is_served_alone():
    export, picture = Path(__file__).parents[1] / "released/format_2/export", encoded(toy_faces("digital"))
    expected = Detector.from_pretrained(export, branches="physical").predict(picture).to_dict()
    command = ["-m", "spl_uad_hf", "serve", f"--model={export}", "--port=0", "--branches=physical"]
    with serving_process(command, {}) as (_, client):
        health, row = client.get("/healthz").json(), post(client, picture).json()
    assert (health["branches"], health["model_id"]) == (["physical"], expected["model_id"])
    assert (row["attack_score"], row["faces"][0]["digital_score"]) == (pytest.approx(expected["attack_score"]), None)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_requests_in_flight_finish_on_shutdown(stop):
    crop, headers = encoded(toy_faces("live")), {"Authorization": f"Bearer {TOKEN}"}
    with ThreadPoolExecutor(2) as pool, serving_process(["-c", SLOW_SERVICE], {"SPL_UAD_TOKEN": TOKEN}) as service:
        process, client = service
        assert post(client, crop).status_code == 401
        answers = [pool.submit(post, client, crop, headers=headers, cropped="true") for _ in range(2)]
        wait_until(lambda: client.get("/healthz").json()["in_flight"] == 2)
        process.send_signal(stop)
        assert [answer.result().json()["verdict"] for answer in answers] == ["live", "live"]
        assert process.communicate(timeout=30) == ("", "")
