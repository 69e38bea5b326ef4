import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from spl_uad_hf.data.loading import load_faces, load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import DataError, SettingsError
from tests.data.made_up import count_labels, write_files, write_manifest

BOTH = {"live": 1, "physical": 1}


def people(folder, count, split="", suffix="png"):
    rows = [f"{n}{label}.{suffix},{label},{n},{split}" for n in range(count) for label in ("live", "print")]
    return write_manifest(folder, "path,label,subject,split", *rows)


def test_two_of_each_class_are_enough_to_carve(tmp_path, options):
    write_files(tmp_path, "live/a.png", "live/b.png", "print/a.png", "print/b.png")
    assert count_labels(load_faces(tmp_path, options)) == {"train": BOTH, "validation": BOTH}


def test_validation_is_left_out_where_it_would_share_a_subject_or_a_picture(tmp_path, options):
    rows = ["a.png,live,ann", "b.png,live,ann", "c.png,print,bob", "d.png,print,cy"]
    assert list(load_faces(write_manifest(tmp_path / "subjects", "path,label,subject", *rows), options)) == ["train"]
    copies = write_files(tmp_path / "copies", "live/a.png", "print/a.png", "print/b.png")
    shutil.copy(copies / "live/a.png", copies / "live/b.png")
    assert count_labels(load_faces(copies, options)) == {"train": {"live": 2, "physical": 2}}


def test_test_data_never_serves_as_validation(tmp_path, options):
    rows = [
        "a.png,live,train",
        "b.png,print,train",
        *(f"{n}{k}.png,{k},test" for n in "cd" for k in ("live", "print")),
    ]
    assert list(load_faces(write_manifest(tmp_path, "path,label,split", *rows), options)) == ["train", "test"]


def test_a_split_is_the_same_however_it_is_asked_for(tmp_path, options):
    manifest = people(tmp_path, 10)
    splits = load_faces(manifest, options)
    assert (len(splits["train"]), len(splits["validation"])) == (16, 4)
    assert list(load_faces(manifest, options, splits=["train"])) == ["train"]
    for name, asked in (("train", "train"), ("validation", "dev")):
        assert load_split(manifest, asked, options).to_list() == splits[name].to_list()


def test_mixing_carves_each_dataset_that_needs_it_and_keeps_their_subjects_apart(tmp_path, options):
    own = ["a.png,live,0,train", "b.png,fake,0,train", "c.png,live,1,train", "d.png,fake,1,train", "e.png,fake,2,val"]
    data = [
        people(tmp_path / "clips", 2, suffix="avi"),
        people(tmp_path / "other/clips", 2),
        write_manifest(tmp_path / "own", "path,label,subject,split", *own),
    ]
    splits = load_faces(data, options)
    assert sorted(splits["validation"]["source"]) == ["clips", "clips", "clips-2", "clips-2", "own"]
    assert len({subject for rows in splits.values() for subject in rows["subject"]}) == 7


def test_load_split_chooses_test_or_the_whole_or_asks(tmp_path, options):
    rows = ["a.png,live,test", "b.png,print,train", "c.png,print,test"]
    manifest = write_manifest(tmp_path / "split", "path,label,split", *rows)
    whole = people(tmp_path / "whole", 3)
    assert load_split(manifest, None, options)["path"] == ["a.png", "c.png"]
    assert load_split(manifest, "all", options)["path"] == ["a.png", "b.png", "c.png"]
    assert len(load_split(whole, None, options)) == 6
    assert len(load_split([manifest, whole], None, options)) == 8
    with pytest.raises(DataError, match=r"no 'test' split. It offers 'train'"):
        load_split(people(tmp_path / "train", 1, "train"), None, options)
    with pytest.raises(DataError, match=r"no 'tset' split. It offers 'train', 'test'"):
        load_split(manifest, "tset", options)
    with pytest.raises(DataError, match="--split all"):
        load_split(whole, "test", options)


def test_a_named_split_must_be_in_every_dataset_of_a_mix(tmp_path, options):
    data = [people(tmp_path / "one", 1, "test"), people(tmp_path / "two", 1)]
    with pytest.raises(DataError, match=r"two.manifest\.csv has no splits"):
        load_split(data, "test", options)


@pytest.mark.parametrize("wrong", [{"num_frames": 0}, {"validation_fraction": 20}, {"preprocessing_num_workers": 0}])
def test_options_check_themselves(wrong):
    with pytest.raises(SettingsError, match=next(iter(wrong))):
        DataOptions(**wrong)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_nobody_else_can_enter_the_cache_even_one_that_was_left_open(tmp_path, options):
    manifest = people(tmp_path, 2, suffix="avi")
    for _ in range(2):
        load_faces(manifest, options)
        (cache,) = options.cache_dir.iterdir()
        assert any(cache.rglob("*.png"))
        assert cache.stat().st_mode & 0o077 == 0
        cache.chmod(0o755)


def test_readers_of_a_full_cache_take_no_turns(tmp_path, options):
    manifest = people(tmp_path, 2)
    first = load_split(manifest, None, options)
    (lock,) = options.cache_dir.glob("*/locks/*")
    with ThreadPoolExecutor(1) as pool, FileLock(lock):
        assert pool.submit(load_split, manifest, None, options).result(timeout=30).to_list() == first.to_list()
