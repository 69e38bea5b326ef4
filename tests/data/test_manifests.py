import pytest

from spl_uad_hf.data.rows import read_frame
from spl_uad_hf.errors import DataError, SettingsError
from tests.data.made_up import count_labels, describe, labels_of, write_files, write_manifest, write_text


def test_words_splits_and_backslashes(tmp_path, load):
    write_files(tmp_path, "in/a.png", "b.png", "c.png", "d.png", "e.png")
    manifest = write_text(
        tmp_path / "list.csv",
        "Path;Label;Attack Type;Subject;Split;Notes",
        r"in\a.png;Bona Fide;none;007;Train;x",
        "b.png;PRINT;;007;train;",
        "c.png;deepfake;StyleGAN;;Dev;",
        "d.png;spoof;;;Held-out;",
        f"{tmp_path / 'e.png'};Face Swap;;;testing;",
    )
    splits = load(manifest)
    assert list(splits) == ["train", "validation", "test", "held-out"]
    assert describe(splits) == {
        r"in\a.png": ("train", "live", None, "007"),
        "b.png": ("train", "physical", "print", "007"),
        "c.png": ("validation", "digital", "stylegan", None),
        "d.png": ("held-out", "attack", None, None),
        str(tmp_path / "e.png"): ("test", "digital", "face_swap", None),
    }
    assert not any(error for rows in splits.values() for error in rows["error"])


def test_spellings_of_one_name_and_of_no_name(tmp_path, load):
    rows = ["a.png,live,Ann,NA,Door,NA", "b.png,live,ann,n/a,door,NA", "c.png,live,-,null,DOOR,NA"]
    train = load(write_manifest(tmp_path, "path,label,subject,video,source,split", *rows))["train"]
    assert [(row["subject"], row["video"], row["source"]) for row in train] == [
        ("Ann", None, "Door"),
        ("Ann", None, "Door"),
        (None, None, "Door"),
    ]


def test_a_folder_is_read_through_its_manifest(tmp_path, load):
    write_manifest(tmp_path, "path,label", "real/a.png,print")
    assert count_labels(load(tmp_path)) == {"train": {"physical": 1}}


def test_columns_can_be_named(tmp_path, load):
    manifest = write_manifest(tmp_path, "file_name,label,Is Real,who", "a.png,cat,yes,ann", "b.png,dog,no,bob")
    splits = load(manifest, image_column="file_name", label_column="Is Real", subject_column="who", live_label="yes")
    assert describe(splits) == {"a.png": ("train", "live", None, "ann"), "b.png": ("train", "attack", None, "bob")}


@pytest.mark.parametrize(("one", "zero"), [("1", "0"), ("1.0", "0.0"), ("+1", "-0"), ("TRUE", "false")])
def test_numbers_need_live_label(tmp_path, load, one, zero):
    manifest = write_manifest(tmp_path, "path,label", f"a.png,{one}", f"b.png,{zero}")
    with pytest.raises(DataError, match=r"line 2: .*ambiguous.*--live_label"):
        load(manifest)
    assert labels_of(load(manifest, live_label=1)["train"]) == ["live", "attack"]
    assert labels_of(load(manifest, live_label=0)["train"]) == ["attack", "live"]
    with pytest.raises(DataError, match="has no label '2'"):
        load(manifest, live_label=2)


def test_minus_one_is_an_attack_unless_it_may_hide_a_label(tmp_path, load):
    rows = ["a.png,1", "b.png,-1", "c.png,0"]
    signed = write_manifest(tmp_path, "path,label", *rows[:2])
    assert labels_of(load(signed, live_label=1)["train"]) == ["live", "attack"]
    with pytest.raises(DataError, match="line 3: beside 0 and 1"):
        load(write_manifest(tmp_path, "path,label", *rows), live_label=1)


def test_lists_that_disagree_on_the_live_number_have_one_meaning_after_loading(tmp_path, load):
    first = write_manifest(tmp_path / "first", "path,label", "live.png,1", "spoof.png,0")
    second = write_manifest(tmp_path / "second", "path,label", "live.png,0", "spoof.png,1")
    with pytest.raises(SettingsError, match="one value for each dataset"):
        load([first, second], live_label=1)
    assert labels_of(load([first, second], live_label="1,0")["train"]) == ["live", "attack", "live", "attack"]


def test_attack_types_reveal_a_live_label_that_is_the_wrong_way_round(tmp_path, load):
    manifest = write_manifest(tmp_path, "path,label,attack_type", "a.png,0,", "b.png,1,print")
    with pytest.raises(DataError, match=r"line 3.*wrong way round"):
        load(manifest, live_label=1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b.png,lvie,test,,,,", "'lvie' is not a label"),
        ("b.png,1_0_2,test,,,,", "'1_0_2' is not a label"),
        ("b.png,,test,,,,", "it has no label"),
        (",live,test,,,,", "the path is empty"),
        ("b.png,live,test,1,2,wide,4", "not four numbers"),
        ("b.png,live,test,0.1,0.1,0.5,0.5", "fractions"),
        ('b.png,live,test,"1,200",0,30,30', "thousands or decimals"),
        ("b.png,live,test,1.200,0,30,30", "thousands or decimals"),
    ],
)
def test_a_faulty_line_is_named_and_stops_only_its_own_split(tmp_path, load, row, message):
    write_files(tmp_path, "a.png")
    header = "path,label,split,x,y,width,height"
    manifest = write_text(tmp_path / "m.csv", header, "a.png,live,train", "a.png,live,test", row)
    with pytest.raises(DataError, match=f"m.csv, line 4: .*{message}"):
        load(manifest)
    assert list(load(manifest, splits=["train", "validation"])) == ["train"]


def test_a_row_without_a_split_is_not_trained_on(tmp_path, load):
    with pytest.raises(DataError, match="line 3: the split is empty"):
        load(write_manifest(tmp_path, "path,label,split", "a.png,live,test", "b.png,live,"))


def test_dirty_boxes_are_clamped_or_discarded(tmp_path, load):
    rows = ['a.png,live,"2,000",3,"26,0",27', "b.png,live,4,-5,30,32", "c.png,live,500,0,30,30", "d.png,live,1,,,"]
    train = load(write_manifest(tmp_path, "path,label,x,y,width,height", *rows, "e.png,live,NA,NA,n/a,NaN"))["train"]
    assert [read_frame(row, 0).boxes for row in train] == [[(2, 3, 26, 27)], [(4, 0, 30, 27)]] + [[(0, 0, 48, 32)]] * 3
    assert train["box_repair"] == [None, "clamped", "discarded", "discarded", None]


def test_assume_live_takes_a_bare_list_and_refuses_attacks(tmp_path, load):
    assert labels_of(load(write_manifest(tmp_path, "path", "a.png"), assume_live=True)["train"]) == ["live"]
    with pytest.raises(DataError, match="line 3: it is labelled as an attack"):
        load(write_manifest(tmp_path, "path,label", "a.png,", "b.png,print"), assume_live=True)
