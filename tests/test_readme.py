"""The README's code runs as it is written, and the manual's links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf.cli.main import COMMANDS, main
from tests.tiny import write_toy_manifest

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(language):
    found = re.findall(f"```{language}\n(.*?)```", README, re.DOTALL)
    assert found
    return found


@pytest.fixture
def newcomers_folder(starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(astronaut()).save("selfie.jpg")
    write_toy_manifest(tmp_path, {"train": 2, "validation": 2, "test": 2})
    return tmp_path


def test_the_python_code_runs(newcomers_folder, starter, capsys):
    for block in blocks("python"):
        exec(block, {})
    assert capsys.readouterr().out.startswith(starter.predict("selfie.jpg").verdict)


def test_the_commands_run(newcomers_folder):
    lines = [shlex.split(line, comments=True) for block in blocks("bash") for line in block.splitlines()]
    for words in (words[1:] for words in lines if words[:1] == ["spl-uad"]):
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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
