import json

import pytest

from spl_uad_hf.cli.main import main
from tests.data.made_up import write_files, write_manifest


@pytest.fixture
def inspect(tmp_path_factory, capsys):
    def run(*arguments):
        status = main(["inspect", *map(str, arguments), "--cache_dir", str(tmp_path_factory.mktemp("cache"))])
        return status, capsys.readouterr()

    return run


def test_json_counts_the_splits_as_listed(tmp_path, inspect):
    write_files(tmp_path, *(f"train/{label}/{n}.png" for label in ("live", "print") for n in (1, 2)), "test/a.mp4")
    status, printed = inspect(tmp_path, "--format", "json")
    summary = json.loads(printed.out)
    assert (status, summary["layout"]) == (0, "folders")
    assert summary["splits"] == {"train": {"live": 2, "physical": 2}, "test": {"unlabelled": 1}}
    assert summary["attack_types"]["train"] == {"print": 2}
    assert {problem["kind"] for problem in summary["problems"]} == {"tiny_class", "unlabelled", "no_face"}


def test_an_unreadable_file_is_counted_and_sets_the_status(tmp_path, inspect):
    manifest = write_manifest(tmp_path, "path,label", "a.png,1", "b.png,0")
    (tmp_path / "b.png").unlink()
    status, printed = inspect(manifest, "--live_label", 1, "--cropped")
    assert status == 1
    assert ["attack", "1"] in [line.split() for line in printed.out.splitlines()]
    assert "'b.png' (the file does not exist)" in printed.out


def test_names_stay_text(tmp_path, inspect):
    rows = ["a\x1b[2J.png,fake,[red]x[/red] :smile:,\x1b[2J", "b.png,fake,\x1b[31m,[/]"]
    _, printed = inspect(write_manifest(tmp_path, "path,label,attack_type,split", *rows))
    assert "[red]x[/red] :smile:" in printed.out
    assert "\x1b" not in printed.out


def test_a_mistake_gets_one_message(tmp_path, inspect):
    status, printed = inspect(write_manifest(tmp_path, "path,label", "a.png,0"))
    assert (status, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert "line 2" in printed.err
