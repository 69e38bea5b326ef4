import io
import subprocess
import sys
from importlib.metadata import version

import pytest

from spl_uad_hf.cli.main import main
from tests.data.made_up import write_manifest


def test_any_name_can_be_printed_where_stdout_has_a_western_code_page(tmp_path, monkeypatch):
    manifest = write_manifest(tmp_path, "path,label,attack_type", "사진.png,live,", "b.png,physical,가면")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True))
    assert main(["inspect", str(manifest)]) == 0
    assert "가면" in sys.stdout.buffer.getvalue().decode()


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"spl-uad {version('spl-uad-hf')}\n"


def test_a_log_file_gets_no_bars_of_datasets(tmp_path):
    manifest = write_manifest(tmp_path, "path,label", "a.png,live")
    result = subprocess.run([sys.executable, "-m", "spl_uad_hf", "inspect", manifest], capture_output=True, check=True)
    assert b"Generating" not in result.stderr
