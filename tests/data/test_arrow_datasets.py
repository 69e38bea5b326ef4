import io

import datasets
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Image, Value, Video
from PIL import Image as Pillow

from spl_uad_hf.data.rows import frame_count, read_frame
from spl_uad_hf.errors import DataError, SettingsError
from tests.data.made_up import count_labels, labels_of, noise, write_files, write_manifest, write_video


def embedded(seed):
    content = io.BytesIO()
    Pillow.fromarray(noise(seed)).save(content, "PNG")
    return {"bytes": content.getvalue(), "path": "same name.png"}


def pictures(labels, names=("spoof", "live")):
    features = Features(image=Image(), label=ClassLabel(names=list(names)))
    return Dataset.from_dict({"image": [embedded(n) for n in range(len(labels))], "label": labels}, features)


def test_a_class_label_is_read_by_its_names(load):
    rows = load(pictures([0, 1, 0]).select([2, 1]), live_label=0)["train"]
    assert labels_of(rows) == ["attack", "live"]
    assert (read_frame(rows[0], 0).picture == noise(2)).all()
    assert len(set(rows["path"])) == 2


def test_class_names_that_are_numbers_need_live_label(load):
    numbered = pictures([0, 1], names=("1", "0"))
    with pytest.raises(DataError, match=r"row 0.*--live_label"):
        load(numbered)
    assert labels_of(load(numbered, live_label=0)["train"]) == ["attack", "live"]


def test_hidden_test_labels_are_no_labels(load):
    data = DatasetDict(train=pictures([0, 1]), dev=pictures([1]), test=pictures([-1]))
    assert list(load(data)) == ["train", "validation"]
    assert labels_of(load(data, allow_unlabelled=True)["test"]) == [None]


def test_named_columns_of_paths(tmp_path, load):
    write_files(tmp_path, "a.png", "b.png")
    table = pd.DataFrame({"file": ["a.png", "b.png"], "kind": ["real", "replay"], "person": [7, None]})
    table.assign(split=["train", "test"]).to_parquet(tmp_path / "faces [1].parquet")
    with pytest.raises(DataError, match="--image_column"):
        load(tmp_path / "faces [1].parquet")
    splits = load(tmp_path / "faces [1].parquet", image_column="file", label_column="kind", subject_column="person")
    assert count_labels(splits) == {"train": {"live": 1}, "test": {"physical": 1}}
    assert [(row["error"], row["subject"] is None) for rows in splits.values() for row in rows] == [
        (None, False),
        (None, True),
    ]


def test_a_column_of_arrays_gets_a_message(load):
    with pytest.raises(DataError, match="'image' holds lists or arrays"):
        load(Dataset.from_dict({"image": [noise(1).tolist()], "label": ["live"]}))


def test_embedded_videos(tmp_path, load):
    clip = {"bytes": write_video(tmp_path / "a.mp4").read_bytes(), "path": "a.mp4"}
    data = Dataset.from_dict({"video": [clip], "label": ["live"]}, Features(video=Video(), label=Value("string")))
    row = load(data)["train"][0]
    assert (frame_count(row), row["video"]) == (2, "a.mp4")


def test_a_folder_of_parquet_shards_and_a_changed_shard(tmp_path, load):
    for name, labels in {"train-00000-of-00002": [0], "train-00001-of-00002": [1], "test-00000-of-00001": [1]}.items():
        pictures(labels).to_parquet(tmp_path / f"data/{name}.parquet")
    assert count_labels(load(tmp_path)) == {"train": {"attack": 1, "live": 1}, "test": {"live": 1}}
    pictures([0]).to_parquet(tmp_path / "data/test-00000-of-00001.parquet")
    assert count_labels(load(tmp_path))["test"] == {"attack": 1}


def test_shards_that_number_their_classes_differently(tmp_path, load):
    pictures([0], names=("spoof", "live")).to_parquet(tmp_path / "train-00000-of-00002.parquet")
    pictures([0], names=("live", "spoof")).to_parquet(tmp_path / "train-00001-of-00002.parquet")
    assert labels_of(load(tmp_path)["train"]) == ["attack", "live"]


def test_a_broken_parquet_file_gets_a_message(tmp_path, load):
    (tmp_path / "a.parquet").write_text("not Parquet")
    with pytest.raises(DataError, match="cannot be read as Parquet"):
        load(tmp_path / "a.parquet")


def test_a_saved_dataset(tmp_path, load):
    DatasetDict(test=pictures([1])).save_to_disk(tmp_path)
    assert count_labels(load(tmp_path)) == {"test": {"live": 1}}


def test_a_hub_id_is_handed_to_datasets_and_a_mistyped_path_is_not(monkeypatch, tmp_path, load):
    asked = []
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *given: asked.append(given) or DatasetDict(test=pictures([1]))
    )
    monkeypatch.chdir(write_files(tmp_path, "data/live/a.png"))
    assert count_labels(load("org/faces", protocol="small")) == {"test": {"live": 1}}
    for mistyped in ("data/lvie", "dtaa/manifest.csv", "dtaa"):
        with pytest.raises(DataError, match="does not exist"):
            load(mistyped)
    assert asked == [("org/faces", "small")]
    with pytest.raises(SettingsError, match="no protocols"):
        load("data", protocol=1)


def test_loaded_rows_can_be_filtered_and_loaded_again(tmp_path, load):
    manifest = write_manifest(tmp_path, "path,label,x,y,width,height", "a.png,live,,,,", "b.png,print,1,2,25,26")
    kept = load(manifest).filter(lambda row: row["path"] == "b.png")
    assert load(kept, cropped=False)["train"].to_list() == [kept["train"][0] | {"listed_split": "train"}]
