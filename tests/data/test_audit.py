import re
import shutil

import pytest

from spl_uad_hf.data.audit import check_for_training, summarise
from spl_uad_hf.errors import DataError
from tests.data.made_up import noise, write_files, write_manifest, write_picture, write_text


def problems(splits, kind):
    return [problem for problem in summarise(splits)["problems"] if problem["kind"] == kind]


def test_missing_and_unreadable_files_are_reported_together(tmp_path, load):
    manifest = write_manifest(tmp_path, "path,label", "a.png,live", "b.png,print", "c.png,live", "d.png,print")
    (tmp_path / "a.png").unlink()
    (tmp_path / "d.png").write_text("no picture")
    with pytest.raises(DataError, match=r"(?s)2 file\(s\) cannot be read.*'a.png' \(the file does not exist.*'d.png'"):
        check_for_training(load(manifest))


@pytest.mark.parametrize(
    ("path", "message"),
    [("live/a.png", "no attack samples"), ("print/a.png", "no live samples"), ("test/live/a.png", "no train split")],
)
def test_training_needs_both_classes(tmp_path, load, path, message):
    with pytest.raises(DataError, match=message):
        check_for_training(load(write_files(tmp_path, path)))


def test_leaks_are_named_and_only_logged_for_training(tmp_path, load, caplog):
    rows = ["a.png,live,ann,v1,train", "b.png,print,bob,v2,train", "c.png,live,ann,,val", "d.png,print,,v2,val"]
    manifest = write_manifest(tmp_path, "path,label,subject,video,split", *rows)
    shutil.copy(tmp_path / "a.png", tmp_path / "d.png")
    splits = load(manifest)
    expected = {"shared_subject": "ann", "shared_video": "v2", "shared_picture": "d.png", "contradiction": "a.png"}
    for kind, item in expected.items():
        assert [problem["items"] for problem in problems(splits, kind)] == [(item,)]
    check_for_training(splits)
    assert "subject(s) in both 'train' and 'validation'" in caplog.text


def test_sound_data_has_no_problems(tmp_path, load, everything_is_a_face):
    write_files(tmp_path, *(f"{label}/{number}.png" for label in ("live", "print") for number in range(30)))
    assert summarise(load(tmp_path))["problems"] == []


@pytest.mark.parametrize(
    ("suffix", "heights", "message"),
    [
        ("jpg", range(30, 42), "file format"),
        ("png", [36] * 12, "are 48x36"),
        ("png", range(60, 72), "at most 41 pixels"),
    ],
)
def test_a_size_or_format_that_gives_the_class_away(tmp_path, load, suffix, heights, message):
    for number, height in enumerate(heights):
        write_picture(tmp_path / f"live/{number}.png", noise(number, height=30 + number))
        write_picture(tmp_path / f"print/{number}.{suffix}", noise(-number - 1, height=height))
    (problem,) = problems(load(tmp_path), "shortcut")
    assert message in problem["message"]


def test_a_size_that_only_tells_sources_apart_is_no_shortcut(tmp_path, load):
    groups = [("live", "a", 32), ("print", "a", 32), ("live", "b", 64), ("live", "c", 64), ("swap", "b", 64)]
    rows = []
    for label, source, height in groups:
        for name in (f"{label}{source}{number}.png" for number in range(10)):
            write_picture(tmp_path / name, noise(name, height=height))
            rows.append(f"{name},{label},{source}")
    assert problems(load(write_text(tmp_path / "m.csv", "path,label,source", *rows)), "shortcut") == []


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"door": (20, 0), "web": (0, 20)}, "100% balanced accuracy"),
        ({"door": (18, 2), "web": (2, 18)}, "90% balanced accuracy"),
        ({"door": (10, 10), "web": (0, 10)}, "75% balanced accuracy.*'web' 0 / 10"),
        ({"door": (12, 8), "web": (8, 12)}, None),
        ({"door": (20, 20)}, None),
        ({"real": (20, 0), "fake": (0, 20)}, None),
        ({f"camera{number}": (number % 2, 1 - number % 2) for number in range(30)}, None),
    ],
)
def test_a_source_that_gives_the_class_away(tmp_path, load, counts, expected):
    write_files(tmp_path, "live.png", "print.png")
    rows = [
        f"{label}.png,{label},{source}"
        for source, both in counts.items()
        for label, count in zip(("live", "print"), both, strict=True)
        for _ in range(count)
    ]
    found = problems(load(write_text(tmp_path / "m.csv", "path,label,source", *rows)), "source_shortcut")
    assert [bool(re.search(expected, each["message"])) for each in found] == ([True] if expected else [])
