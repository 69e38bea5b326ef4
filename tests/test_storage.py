import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.storage import WriteError, atomic_file, atomic_folder, output_path, private_folder, read_yaml

KILLED = """
import os, sys
from pathlib import Path
from spl_uad_hf import storage
with getattr(storage, sys.argv[1])(Path(sys.argv[2])) as partial:
    (partial / "half" if partial.is_dir() else partial).write_text("half")
    os._exit(0)
"""
FULL = """
import resource, sys
import numpy as np
from safetensors.numpy import save_file
from spl_uad_hf.storage import atomic_folder
with atomic_folder(sys.argv[1]) as folder:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    save_file({"weights": np.zeros(1000)}, folder / "model.safetensors")
"""


def everything(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def write_model(target):
    with atomic_folder(target) as folder:
        (folder / "config.json").write_text("{}")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write_model("~/x")
    assert everything(tmp_path) == ["home", "home/x", "home/x/config.json"]


def test_an_empty_folder_is_filled_and_not_replaced_since_it_may_be_a_mount_point(tmp_path):
    (target := tmp_path / "mounted").mkdir()
    before = target.stat().st_ino
    with atomic_folder(target) as folder:
        assert folder.parent == target
        (folder / "config.json").write_text("{}")
    assert (target.stat().st_ino, everything(target)) == (before, ["config.json"])


@pytest.mark.parametrize("is_there", [False, True])
def test_the_next_run_clears_what_a_killed_one_left(tmp_path, is_there):
    if is_there:
        (tmp_path / "out").mkdir()
    (tmp_path / ".partial-notes").write_text("the user's")
    subprocess.run([sys.executable, "-c", KILLED, "atomic_folder", tmp_path / "out"], check=True)
    assert any(tmp_path.rglob("half"))
    write_model(tmp_path / "out")
    assert everything(tmp_path) == [".partial-notes", "out", "out/config.json"]


def test_half_a_file_is_cleared_too(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, "atomic_file", tmp_path / "scores.csv"], check=True)
    with atomic_file(tmp_path / "scores.csv") as partial:
        partial.write_text("whole")
    assert everything(tmp_path) == ["scores.csv"]


def test_a_run_that_still_writes_is_left_alone_and_the_slower_overwrites_nothing(tmp_path):
    with pytest.raises(SettingsError, match="not an empty folder"), atomic_folder(tmp_path / "out") as slower:
        write_model(tmp_path / "out")
        (slower / "config.json").write_text("slower")
    assert everything(tmp_path) == ["out", "out/config.json"]
    assert (tmp_path / "out/config.json").read_text() == "{}"


def test_a_full_disk_names_the_output_and_keeps_the_old_file(tmp_path):
    (target := tmp_path / "scores.csv").write_text("old")
    with pytest.raises(WriteError, match=r"scores\.csv cannot be written: No space"), atomic_file(target):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (everything(tmp_path), target.read_text()) == (["scores.csv"], "old")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_so_does_one_that_safetensors_meets(tmp_path):
    result = subprocess.run([sys.executable, "-c", FULL, tmp_path / "out"], capture_output=True, text=True)
    assert f"WriteError: {tmp_path / 'out'} cannot be written" in result.stderr
    assert everything(tmp_path) == []


def test_a_place_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WriteError, match="file is a file"):
        output_path(tmp_path / "file/model")
    assert output_path("new/model") == Path("new/model")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_a_private_folder_is_closed_whether_it_is_new_or_not(tmp_path):
    (tmp_path / "old").mkdir(mode=0o755)
    assert [private_folder(tmp_path / name).stat().st_mode & 0o777 for name in ("old", "new/deep")] == [0o700] * 2


def test_a_repeated_yaml_key_is_refused_at_any_depth(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("a: &base {x: 1}\nb: {<<: *base, x: 2}\n")
    assert read_yaml(path) == {"a": {"x": 1}, "b": {"x": 2}}
    path.write_text("a:\n  x: 1\n  y: 2\n  'x': 3\n")
    with pytest.raises(SettingsError, match=r"line 4: .* x is given again, after line 2"):
        read_yaml(path)
