"""The code of the README and of "Guard a login" runs as it is written, and the manual's links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf.cli.main import COMMANDS, main
from tests.serving.running import serving_command
from tests.tiny import write_toy_manifest

ROOT = Path(__file__).parents[1]
README, LOGIN = ROOT / "README.md", ROOT / "docs" / "login.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def blocks(page, language):
    found = [code for name, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")) if name == language]
    assert found
    return found


def commands(page, program):
    """Return the arguments of each of the page's commands that runs `program`."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "bash") for line in block.splitlines()]
    return [words[1:] for words in lines if words[:1] == [program]]


@pytest.fixture
def newcomers_folder(starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(astronaut()).save("selfie.jpg")
    write_toy_manifest(tmp_path, {"train": 2, "validation": 2, "test": 2})
    return tmp_path


def test_the_python_code_runs(newcomers_folder, starter, capsys):
    for block in blocks(README, "python"):
        exec(block, {})
    assert capsys.readouterr().out.startswith(starter.predict("selfie.jpg").verdict)


def test_the_commands_run(newcomers_folder):
    for words in commands(README, "spl-uad"):
        assert main([*words, "--max_steps", "1"] if words[0] == "train" else words) == 0, words
    assert (newcomers_folder / "runs" / "report" / "report.html").exists()


def test_help_imports_no_torch():
    program = f"""
import contextlib, sys
from spl_uad_hf.cli.main import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
sys.exit("torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert output.count("usage: spl-uad") == len(COMMANDS)


def test_the_logins_install_names_what_the_project_has():
    """Running it would download torch. `make install` and the container's test do install the package."""
    [[_, _, constraints, package]] = commands(LOGIN, "pip")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert (ROOT / constraints).is_file()
    assert re.fullmatch(r"\.\[(\w+)]", package)[1] in project["optional-dependencies"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_login_is_guarded_from_captures_to_a_verdict(starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [
        "1.jpg",
        "2.jpg",
        "3.jpg",
        "captures/a.jpg",
        "check/live/a.jpg",
        "check/print/a.jpg",
        "check/replay/a.jpg",
    ]
    for shift, file in enumerate(map(Path, files)):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(astronaut()[shift:256, 100 + shift : 356]).save(file, quality=95)

    *steps, serve = commands(LOGIN, "spl-uad")
    for words in steps:
        assert main(words) == 0, words
    assert (tmp_path / "runs" / "after" / "report.html").exists()

    command = [sys.executable, "-m", "spl_uad_hf", *serve, "--port=0"]
    with serving_command(command, {}) as (_, client):
        [words] = commands(LOGIN, "curl")
        # Only the port differs, since 8000 may be someone else's.
        url = client.base_url.join(words[-1].removeprefix("http://127.0.0.1:8000"))
        assert url.port == client.base_url.port
        curl = ["curl", "--noproxy", "*", "--fail", *words[:-1], str(url)]
        row = json.loads(subprocess.run(curl, check=True, capture_output=True).stdout)

    [block], names = blocks(LOGIN, "python"), {}
    exec(block, names)
    attempt = names["attempt"]
    assert row["verdict"] == attempt.verdict
    assert row["attack_score"] == pytest.approx(attempt.attack_score, abs=1e-4)
    assert row["frames_judged"] == 3
    assert row["model_id"] == attempt.model_id != starter.model_id


def test_the_readmes_picture_can_be_drawn_again(trained_model, tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "draw_evidence.py")["main"](tmp_path / "evidence.jpg", str(trained_model))
    photograph, attack = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert photograph != attack
    with Image.open(tmp_path / "evidence.jpg") as sheet:
        assert sheet.width > sheet.height


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
