import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from spl_uad_hf.data import face_cache
from spl_uad_hf.data.rows import read_frame
from spl_uad_hf.media.videos import MAX_VIDEO_BYTES
from tests.data.made_up import noise, write_files, write_manifest, write_picture
from tests.tiny import TOY_FACE


@pytest.fixture
def examined(monkeypatch):
    """The names of the files that are opened to look for faces."""
    names, examine = [], face_cache.examine_file
    monkeypatch.setattr(
        face_cache, "examine_file", lambda file, *rest: names.append(file.name) or examine(file, *rest)
    )
    return names


def test_only_new_and_changed_files_are_examined(tmp_path, load, examined):
    changed = write_files(tmp_path, "live/a.bmp", "live/b.bmp", "live/c.bmp") / "live/a.bmp"
    before = load(tmp_path)["train"]
    examined.clear()
    status = changed.stat()
    write_picture(changed, noise("other", width=32, height=48))
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert changed.stat().st_size == status.st_size
    (tmp_path / "live/b.bmp").unlink()
    write_files(tmp_path, "print/d.bmp")
    after = load(tmp_path)["train"]
    assert sorted(examined) == ["a.bmp", "d.bmp"]
    assert after["path"] == ["live/a.bmp", "live/c.bmp", "print/d.bmp"]
    assert (after[0]["width"], after[1]) == (32, before[2])


def test_other_splits_are_not_examined(tmp_path, load, examined):
    manifest = write_manifest(tmp_path, "path,label,split", "a.png,live,train", "b.png,live,test")
    load(manifest, splits=["train", "validation"])
    assert examined == ["a.png"]
    load(manifest)
    assert examined == ["a.png", "b.png"]


def test_other_settings_are_not_answered_from_the_cache(tmp_path, load):
    write_files(tmp_path, "live/a.avi")
    assert [len(load(tmp_path, num_frames=count)["train"][0]["frames"]) for count in (1, 2)] == [1, 2]
    write_picture(tmp_path / "live/b.png", TOY_FACE)
    widths = [read_frame(load(tmp_path, cropped=cropped)["train"][1], 0).boxes[0].width for cropped in (True, False)]
    assert widths[0] == len(TOY_FACE) > widths[1]


def test_an_interrupted_run_goes_on(tmp_path, load, examined, monkeypatch):
    write_files(tmp_path, *(f"live/{number}.png" for number in range(6)))
    examine = face_cache.examine_file

    def interrupt(file, *rest):
        if file.name == "4.png":
            raise KeyboardInterrupt
        return examine(file, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(face_cache, "examine_file", interrupt)
        load(tmp_path)
    examined.clear()
    assert len(load(tmp_path)["train"]) == 6
    assert {"4.png"} <= set(examined) <= {"4.png", "5.png"}


def test_deleted_frames_are_made_again(tmp_path, load, options):
    first = read_frame(load(write_files(tmp_path, "live/a.avi"))["train"][0], 0)
    shutil.rmtree(next(options.cache_dir.glob("*/frames")))
    assert (read_frame(load(tmp_path)["train"][0], 0).picture == first.picture).all()


def test_an_oversized_file_is_refused_without_being_read(tmp_path, load, monkeypatch):
    for file in (write_files(tmp_path, "live/a.png", "live/b.mp4") / "live").iterdir():
        os.truncate(file, MAX_VIDEO_BYTES + 1)
    monkeypatch.delattr(hashlib, "file_digest")
    assert all(load(tmp_path)["train"]["error"])


def test_several_processes_share_the_work_once(tmp_path, options):
    write_files(tmp_path, *(f"live/{number}.png" for number in range(20)))
    script = """
import sys, time
from spl_uad_hf import load_faces
from spl_uad_hf.data import face_cache
calls, examine = [], face_cache.examine_file
face_cache.examine_file = lambda *given: calls.append(time.sleep(0.1)) or examine(*given)
rows = load_faces(sys.argv[1], cache_dir=sys.argv[2], cropped=True, preprocessing_num_workers=2)["train"]
print(len(rows), len(calls), "torch" in sys.modules)
"""
    command = [sys.executable, "-c", script, tmp_path, options.cache_dir]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in processes) == ["20 0 False\n", "20 20 False\n"]
