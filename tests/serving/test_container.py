"""The Containerfile's own commands, in a fresh environment. No image is built."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from spl_uad_hf import Detector
from tests.inference.colour_model import FACE
from tests.serving.faces import encoded
from tests.serving.running import TOKEN, attempt, serving_command

ROOT = Path(__file__).parents[2]
EXPORT = ROOT / "tests/released/format_2/export"
LINES = (ROOT / "Containerfile").read_text().replace("\\\n", "").splitlines()
INSTRUCTIONS = [line.split(maxsplit=1) for line in LINES if line and not line.startswith("#")]


def test_the_last_stage_is_not_root():
    last_stage = INSTRUCTIONS[max(number for number, (name, _) in enumerate(INSTRUCTIONS) if name == "FROM") :]
    assert int(dict(last_stage)["USER"].split(":")[0]) > 0


def build(app):
    """Follow the instructions with `app` for /app, and return the variables that they set."""
    # Byte code would take most of the time.
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": "", "PIP_COMPILE": "0"}
    for name, text in INSTRUCTIONS:
        if name == "ENV":
            variable, value = text.replace("/app", str(app)).replace("$PATH", environment["PATH"]).split("=")
            environment[variable] = value
        elif name == "RUN":
            done = subprocess.run(text, shell=True, cwd=app, env=os.environ | environment, capture_output=True)
            if done.returncode and b"NewConnectionError" in done.stderr and not os.environ.get("CI"):
                pytest.skip("No package index can be reached.")
            assert not done.returncode, done.stderr.decode()
        elif name == "COPY" and text.startswith("--from"):
            # Only this reaches the last stage.
            kept = Path(text.split()[1].replace("/app", str(app)))
            for path in set(app.iterdir()) - {kept}:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        elif name == "COPY":
            *sources, target = text.split()
            for source in sources:
                assert f"!{source}" in (ROOT / ".dockerignore").read_text().splitlines()
                (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, app / target)
    return environment


def test_its_commands_serve_an_export_without_torch_and_write_nothing(tmp_path):
    app, home = tmp_path / "app", tmp_path / "home"
    app.mkdir()
    home.mkdir()
    environment = build(app) | {"SPL_UAD_TOKEN": TOKEN}
    environment |= dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME", "HF_ASSETS_CACHE"), str(home))
    (packages,) = app.glob("venv/lib/*/site-packages")
    assert not {"torch", "transformers", "datasets"} & {path.name for path in packages.iterdir()}
    assert not list(packages.glob("spl_uad_hf/**/*.safetensors"))

    program, *options = json.loads(dict(INSTRUCTIONS)["ENTRYPOINT"])
    # Options that follow the image's name are appended in the same way.
    command = [app / "venv/bin" / program, *options, f"--model={EXPORT}", "--host=127.0.0.1", "--port=0"]
    frames = [encoded(Image.fromarray(FACE[step:, step:])) for step in range(4)]
    expected = Detector.from_pretrained(EXPORT).predict_attempt(frames)
    with serving_command(command, environment) as (_, client):
        assert client.get("/healthz").json()["model_id"] == expected.model_id
        assert attempt(client, frames).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        row = attempt(client, frames, show="evidence").json()
        assert (row["verdict"], row["frames_judged"]) == (expected.verdict, 4)
        assert row["attack_score"] == pytest.approx(expected.attack_score, abs=1e-4)
        assert {client.get(route).status_code for route in ("/", "/page.js", "/metrics")} == {200}
    assert not list(home.iterdir())
