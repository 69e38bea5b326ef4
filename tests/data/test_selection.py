import json
from collections import Counter

import pytest

from spl_uad_hf.cli.main import main
from spl_uad_hf.data import face_cache
from spl_uad_hf.data.loading import load_faces, load_split, load_training_splits
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import SettingsError
from tests.data.made_up import count_labels, labels_of, write_files, write_manifest, write_text

STRATA = [("live", "door", 40), ("print", "door", 20), ("live", "web", 18), ("swap", "web", 2)]
ROWS = [f"{source}/{label}{n}.png,{label},{source}" for label, source, count in STRATA for n in range(count)]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_manifest(tmp_path_factory.mktemp("sources"), "path,label,source", *ROWS)


def test_a_sample_is_in_proportion_and_lacks_no_kind(manifest, load):
    rows = load(manifest, max_samples=21)["train"]
    assert Counter(zip(labels_of(rows), rows["source"], strict=True)) == {
        ("live", "door"): 10,
        ("physical", "door"): 5,
        ("live", "web"): 5,
        ("digital", "web"): 1,
    }
    assert count_labels(load(manifest, max_samples=2)) == {"train": {"live": 1, "physical": 1}}
    assert len(load(manifest, max_samples=500)["train"]) == len(ROWS)


def test_a_sample_grows_by_adding_and_ignores_the_order_of_the_list(manifest, load):
    backwards = write_text(manifest.parent / "backwards.csv", "path,label,source", *reversed(ROWS))
    small, large = (load(manifest, max_samples=size)["train"]["path"][:] for size in (9, 20))
    assert set(small) < set(large)
    assert load(backwards, max_samples=20)["train"]["path"][:] == large[::-1]


def test_a_sample_of_a_carved_split_lies_within_it_and_only_its_faces_are_found(manifest, options, monkeypatch):
    examined, examine = [], face_cache.examine_file
    monkeypatch.setattr(face_cache, "examine_file", lambda file, *rest: examined.append(file) or examine(file, *rest))
    sampled = load_faces(manifest, options, max_samples=6)
    assert len(examined) == 12
    for name, rows in load_faces(manifest, options).items():
        assert len(sampled[name]) == 6
        assert set(sampled[name]["path"]) < set(rows["path"])


def test_rows_that_are_loaded_already_can_be_sampled_for_training(manifest, options):
    splits = load_training_splits(load_faces(manifest, options), DataOptions(max_samples=5, exclude="web"))
    assert [rows["source"][:] for rows in splits.values()] == [["door"] * 5] * 2


@pytest.mark.parametrize(("exclude", "left"), [("WEB", 60), (["web", "door/print*"], 40), ("*/swap1.png", 79)])
def test_sources_and_paths_are_excluded(manifest, load, exclude, left):
    assert len(load(manifest, exclude=exclude)["train"]) == left


@pytest.mark.parametrize(("exclude", "message"), [("doo", "no source.*'door', 'web'"), ("*", "leaves no data")])
def test_a_wrong_exclusion_is_refused(manifest, load, exclude, message):
    with pytest.raises(SettingsError, match=message):
        load(manifest, exclude=exclude)


def test_a_dataset_of_a_mix_is_excluded_by_its_name(tmp_path, manifest, options):
    other = write_files(tmp_path / "other", "live/a.png")
    assert len(load_split([manifest, other], None, DataOptions(cache_dir=options.cache_dir, exclude="other"))) == 80


def test_an_excluded_folder_does_not_change_what_the_others_mean(tmp_path, load):
    write_files(tmp_path, "data/0/a.png", "data/1/b.png", "docs/test/plot.png")
    assert count_labels(load(tmp_path, exclude="docs/", live_label=1)) == {"train": {"attack": 1, "live": 1}}


def test_the_command_line_takes_both(manifest, capsys):
    arguments = ["--exclude", "web", "--exclude", "*9.png", "--max_samples", "6", "--format", "json"]
    assert main(["inspect", str(manifest), *arguments]) == 0
    assert json.loads(capsys.readouterr().out)["sources"] == {"train": {"door": {"live": 4, "physical": 2}}}
