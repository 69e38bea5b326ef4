from datasets import ClassLabel, Dataset

from spl_uad_hf.data.columns import other_columns
from tests.data.made_up import write_files, write_manifest


def test_other_columns_follow_their_rows(tmp_path, load):
    rows = ["a.png,live,test,NA,7", "b.png,print,test,Süd\u2028,", "c.png,live,test,NA,7"]
    loaded = load(write_manifest(tmp_path / "one", "path,label,split,Home Region,width", *rows))["test"]
    expected = {"home_region": ["NA", "Süd", "NA"], "width": ["7", "", "7"], "split": ["test"] * 3}
    assert other_columns(loaded).to_dict("list") == expected
    assert other_columns(loaded.select([1, 0]))["home_region"].tolist() == ["Süd", "NA"]
    again = load([loaded.add_column("age", [1, 2, 3]), write_files(tmp_path / "two", "live/d.png")])["train"]
    assert other_columns(again)[["home_region", "age"]].to_dict("list") == {
        "home_region": ["NA", "Süd", "NA", ""],
        "age": ["1", "2", "3", ""],
    }


def test_a_dataset_keeps_its_plain_columns_by_their_names(tmp_path, load):
    path = str(write_files(tmp_path, "a.png") / "a.png")
    data = Dataset.from_dict({"path": [path], "label": ["live"], "Light": [1], "points": [[1, 2]]})
    loaded = load(data.cast_column("Light", ClassLabel(names=["day", "night"])))["train"]
    assert other_columns(loaded).to_dict("list") == {"light": ["night"]}


def test_data_with_no_other_columns(tmp_path, load):
    assert other_columns(load(write_files(tmp_path, "live/a.png", "print/b.png"))["train"]).shape == (2, 0)
