"""Made-up trees in the layouts of the public datasets."""

import dataclasses
import json

import pytest

from spl_uad_hf.data.layouts import Layout
from spl_uad_hf.data.loading import load_as_listed, load_faces, load_split
from spl_uad_hf.data.rows import read_frame
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.labels import FAMILY_OF_TYPE
from tests.data.made_up import describe, labels_of, noise, write_files, write_picture, write_text


def uniattackdata_plus(root):
    codes = ["1_0_0", "1_0_1", "1_0_2", "1_1_0", "1_1_1", "1_1_2"] + [f"2_{n}" for n in ("0_0", "0_1", "0_2")]
    codes += ["2_1_0", "2_1_1", "2_2_0", "2_2_1", "2_2_2", "0_0_0"]
    write_text(root / "Protocol-train.txt", *(f"Data-train/{n:05}.png {code}" for n, code in enumerate(codes)))
    write_text(root / "Protocol-val.txt", "Data-val/00001.png", "Data-val/00000.png")
    write_text(root / "Protocol-val-labels.txt", "Data-val/00000.png 0_0_0", "Data-val/00001.png 1_0_2")
    (root / "Protocol-val-test.txt").write_text("Data-val/00001.png\nData-val/00000.png\nData-test/00000.png")
    write_files(root, "Data-test/00000.png")
    return {
        **{f"Data-train/{n:05}.png": ("train", f, kind, None) for n, (kind, f) in enumerate(FAMILY_OF_TYPE.items())},
        "Data-train/00014.png": ("train", "live", None, None),
        "Data-val/00000.png": ("validation", "live", None, None),
        "Data-val/00001.png": ("validation", "physical", "cutout", None),
    }


def uniattackdata_2024(root):
    write_text(root / "phase1/p1/train_label.txt", "p1/train/000001.jpg 0", "p1/train/000002.jpg 1")
    write_text(root / "phase1/p1/dev.txt", "p1/dev/000001.jpg")
    write_text(root / "phase2/p1/dev_label.txt", "p1/dev/000001.jpg 1")
    write_text(root / "phase2/p1/test.txt", "p1/test/000001.jpg")
    write_files(root / "phase1", "p1/train/000001.jpg", "p1/train/000002.jpg", "p1/dev/000001.jpg")
    write_files(root / "phase2", "p1/test/000001.jpg")
    return {
        "p1/train/000001.jpg": ("train", "live", None, None),
        "p1/train/000002.jpg": ("train", "attack", None, None),
        "p1/dev/000001.jpg": ("validation", "attack", None, None),
    }


def celeba_spoof(root):
    def values(spoof_type, label):
        return [1] * 40 + [spoof_type, 1, 2, label]

    train = {"Data/train/7/live/000001.jpg": values(0, 0), "Data/train/7/spoof/000002.png": values(3, 1)}
    train |= {"Data/train/8/live/000003.jpg": values(9, 1), "Data/train/8/spoof/000004.jpg": values(4, 1)}
    write_text(root / "metas/intra_test/train_label.json", json.dumps(train))
    write_text(root / "metas/intra_test/test_label.txt", "Data/test/9/live/000005.jpg 0")
    return {
        "Data/train/7/live/000001.jpg": ("train", "live", None, "7"),
        "Data/train/7/spoof/000002.png": ("train", "physical", "print", "7"),
        "Data/train/8/live/000003.jpg": ("train", "physical", "replay", "8"),
        "Data/train/8/spoof/000004.jpg": ("train", "physical", "cutout", "8"),
        "Data/test/9/live/000005.jpg": ("test", "live", None, "9"),
    }


def oulu_npu(root):
    write_text(root / "Protocols/Protocol_1/Train.txt", "+1,1_1_01_1", "-1,1_1_01_3")
    write_text(root / "Protocols/Protocol_1/Dev.txt", "-1,2_1_21_4")
    write_text(root / "Protocols/Protocol_1/Test.txt", "-2,6_3_36_5")
    write_text(root / "Train_files/1_1_01_1.txt", "0,10,10,20,10")
    write_files(root, "Train_files/1_3_01_1.avi")
    return {
        "Train_files/1_1_01_1.avi": ("train", "live", None, "01"),
        "Train_files/1_1_01_3.avi": ("train", "physical", "print", "01"),
        "Dev_files/2_1_21_4.avi": ("validation", "physical", "replay", "21"),
        "Test_files/6_3_36_5.avi": ("test", "physical", "replay", "36"),
    }


def replay_attack(root):
    write_files(root, "enroll/train/client001_session01_webcam_enroll_adverse_1.mov")
    live, attack = "session01_webcam_authenticate_adverse_1.mov", "session01_highdef_photo_adverse.mov"
    return {
        f"train/real/client001_{live}": ("train", "live", None, "client001"),
        f"train/attack/fixed/attack_print_client001_{attack}": ("train", "physical", "print", "client001"),
        f"train/attack/hand/attack_print_client001_{attack}": ("train", "physical", "print", "client001"),
        f"devel/attack/hand/attack_highdef_client003_{attack}": ("validation", "physical", "replay", "client003"),
        f"replayattack-test/real/client009_{live}": ("test", "live", None, "client009"),
    }


def casia_fasd(root):
    return {
        "train_release/1/2.avi": ("train", "live", None, "train-1"),
        "train_release/1/HR_1.avi": ("train", "live", None, "train-1"),
        "train_release/1/HR_2.avi": ("train", "physical", "print", "train-1"),
        "test_release/1/5.avi": ("test", "physical", "cutout", "test-1"),
        "test_release/1/8.avi": ("test", "physical", "replay", "test-1"),
    }


def msu_mfsd(root):
    write_text(root / "train_sub_list.txt", "2")
    write_text(root / "test_sub_list.txt", "01")
    attack = "scene01/attack/attack_client001_laptop_SD"
    return {
        "scene01/real/real_client002_android_SD_scene01.mp4": ("train", "live", None, "client002"),
        f"{attack}_printed_photo_scene01.mov": ("test", "physical", "print", "client001"),
        f"{attack}_ipad_video_scene01.mov": ("test", "physical", "replay", "client001"),
    }


def faceforensics(root):
    for part, pair in {"train": ["000", "003"], "val": ["004", "005"], "test": ["006", "007"]}.items():
        write_text(root / f"splits/{part}.json", json.dumps([pair]))
    write_files(root, "manipulated_sequences/Deepfakes/masks/videos/000_003.mp4")
    real, fake = "original_sequences/{}/c23/videos/{}.mp4".format, "manipulated_sequences/{}/c23/videos/{}.mp4".format
    return {
        real("youtube", "003"): ("train", "live", None, "000_003"),
        fake("Deepfakes", "000_003"): ("train", "digital", "face_swap", "000_003"),
        fake("FaceSwap", "000_003"): ("train", "digital", "face_swap", "000_003"),
        fake("Face2Face", "005_004"): ("validation", "digital", "video_driven", "004_005"),
        real("youtube", "007"): ("test", "live", None, "007"),
        real("actors", "01__hugging"): ("deepfakedetection", "live", None, "actor01"),
        fake("DeepFakeDetection", "01_02__hugging__AB"): ("deepfakedetection", "digital", "face_swap", "actor01"),
    }


def celeb_df(root):
    write_text(root / "List_of_testing_videos.txt", "1 YouTube-real/00170.mp4", "0 Celeb-synthesis/id1_id0_0007.mp4")
    return {
        "Celeb-real/id0_0000.mp4": ("train", "live", None, "id0"),
        "Celeb-synthesis/id0_id16_0000.mp4": ("train", "digital", "face_swap", "id0"),
        "YouTube-real/00170.mp4": ("test", "live", None, "00170"),
        "Celeb-synthesis/id1_id0_0007.mp4": ("test", "digital", "face_swap", "id1"),
    }


def nuaa(root):
    write_text(root / "raw/client_train_raw.txt", r"0001\0001_00_00_01_2.jpg", "0018/ann (2).jpeg")
    write_text(root / "raw/imposter_train_raw.txt", "/kaggle/input/a b/raw/ImposterRaw/0001/0001_00_00_01_2.jpg")
    write_text(root / "raw/client_test_raw.txt", r"0004\0004_01_06_03_10.jpg 10.5 20 30 20")
    write_text(root / "raw/imposter_test_raw.txt", r"0004\0004_01_06_03_10.jpg")
    return {
        "raw/ClientRaw/0001/0001_00_00_01_2.jpg": ("train", "live", None, "0001"),
        "raw/ClientRaw/0018/ann (2).jpeg": ("train", "live", None, "0018"),
        "raw/ImposterRaw/0001/0001_00_00_01_2.jpg": ("train", "physical", "print", "0001"),
        "raw/ClientRaw/0004/0004_01_06_03_10.jpg": ("test", "live", None, "0004"),
        "raw/ImposterRaw/0004/0004_01_06_03_10.jpg": ("test", "physical", "print", "0004"),
    }


def lcc_fasd(root):
    return {
        "LCC_FASD_training/real/YOUTUBE_id1_s0_15.png": ("train", "live", None, "id1"),
        "LCC_FASD_development/spoof/real_phone_id2_s1_30.png": ("validation", "physical", None, "id2"),
        "LCC_FASD_evaluation/real_1.png": ("test", "live", None, None),
        "LCC_FASD_evaluation/spoof_1.png": ("test", "physical", None, None),
    }


TREES = {
    "UniAttackData+": uniattackdata_plus,
    "UniAttackData": uniattackdata_2024,
    "CelebA-Spoof": celeba_spoof,
    "OULU-NPU": oulu_npu,
    "Replay-Attack": replay_attack,
    "CASIA-FASD": casia_fasd,
    "MSU-MFSD": msu_mfsd,
    "FaceForensics++": faceforensics,
    "Celeb-DF": celeb_df,
    "NUAA": nuaa,
    "LCC-FASD": lcc_fasd,
}


def plant(tree, root):
    expected = tree(root)
    if tree is not uniattackdata_2024:
        write_files(root, *expected)
    return expected


def test_every_layout_has_a_tree():
    assert {layout.name for layout in Layout.__subclasses__()} == set(TREES)


@pytest.mark.parametrize("resaved", [False, True], ids=["as published", "resaved and wrapped"])
@pytest.mark.parametrize("name", TREES)
def test_a_layout_is_recognised_and_read(tmp_path, options, name, resaved):
    expected = plant(TREES[name], tmp_path / "download/unpacked" if resaved else tmp_path)
    for file in tmp_path.rglob("*.txt") if resaved else []:
        lines = [f" {line.replace(' ', chr(9))} " for line in file.read_text().splitlines()]
        file.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    layout, splits, _ = load_as_listed(tmp_path, options)
    assert layout == name
    assert describe(splits) == expected
    rows = [row for split in splits.values() for row in split]
    assert {(row["error"], row["source"]) for row in rows} == {(None, name)}
    assert all(row["video"] == row["path"] for row in rows if row["format"] == "video")


def test_unlabelled_lists_become_splits_in_list_order(tmp_path, options):
    plant(uniattackdata_plus, tmp_path / "phase1")
    (tmp_path / "phase1/Protocol-val-labels.txt").unlink()
    submission = dataclasses.replace(options, allow_unlabelled=True)
    splits = load_faces(tmp_path, submission, splits=["validation", "test"])
    assert splits["validation"]["path"] == ["Data-val/00001.png", "Data-val/00000.png"]
    assert labels_of(splits["test"]) == [None]
    assert splits["test"]["error"] == [None]
    with pytest.raises(DataError, match="no labels in its 'test' split"):
        load_split(tmp_path, None, options)


def test_an_unlabelled_validation_list_is_replaced_by_a_carved_split(tmp_path, options):
    paths = [f"Data-train/{number:05}.png" for number in range(4)]
    write_files(tmp_path, *paths)
    write_text(tmp_path / "Protocol-train.txt", *map("{} {}".format, paths, ["2_0_1", "2_0_1", "0_0_0", "0_0_0"]))
    write_text(tmp_path / "Protocol-val.txt", "Data-val/00000.png")
    assert labels_of(load_faces(tmp_path, options)["validation"]) == ["digital", "live"]


def test_uniattackdata_2024_has_protocols_and_can_be_reversed(tmp_path, load):
    plant(uniattackdata_2024, tmp_path)
    write_text(tmp_path / "phase1/p2.1/train_label.txt", "p2.1/train/000001.jpg 1")
    with pytest.raises(SettingsError, match=r"several protocols.*p1, p2\.1"):
        load(tmp_path)
    assert load(tmp_path, protocol="2.1")["train"]["path"] == ["p2.1/train/000001.jpg"]
    reversed_rows = load(tmp_path / "phase1/p1", live_label=1)["train"]
    assert labels_of(reversed_rows) == ["attack", "live"]
    assert reversed_rows["error"] == [None, None]


def test_oulu_folds_are_protocols(tmp_path, load):
    plant(oulu_npu, tmp_path)
    write_text(tmp_path / "Protocols/Protocol_3/Train_2.txt", "+1,1_3_01_1")
    assert load(tmp_path, protocol="3.2")["train"]["path"] == ["Train_files/1_3_01_1.avi"]
    with pytest.raises(SettingsError, match=r"no protocol '3'.*1, 3\.2"):
        load(tmp_path, protocol=3)


def test_celeba_boxes_are_scaled_from_their_grid(tmp_path, load):
    paths = list(plant(celeba_spoof, tmp_path))
    for path, box in zip(paths, ["56 28 112 56 0.99", "10 -5 100 100 0.9", ""], strict=False):
        write_picture(tmp_path / path, noise(path, width=448, height=672))
        write_text(tmp_path / f"{path[:-4]}_BB.txt", box)
    train = load(tmp_path)["train"]
    assert [read_frame(train[index], 0).boxes for index in (0, 1)] == [[(112, 84, 224, 168)], [(20, 0, 200, 285)]]
    assert train["box_repair"] == [None, "clamped", "discarded", None]


@pytest.mark.parametrize(
    ("tree", "file", "line", "message"),
    [
        (uniattackdata_plus, "Protocol-train.txt", "Data-train/00000.png 102", "expected a line like"),
        (uniattackdata_plus, "Protocol-val.txt", "Data-val/00000.png 1_0_0", "another code"),
        (oulu_npu, "Protocols/Protocol_1/Train.txt", "+1,1_1_01_3", "contradicts"),
        (celeb_df, "List_of_testing_videos.txt", "0 YouTube-real/00170.mp4", "1 is real"),
        (celeb_df, "List_of_testing_videos.txt", "", "is empty"),
        (msu_mfsd, "test_sub_list.txt", "", "is empty"),
        (msu_mfsd, "train_sub_list.txt", "two", "a subject's number"),
        (faceforensics, "splits/test.json", "[[", "not valid JSON"),
    ],
)
def test_a_spoilt_list_gets_a_message_with_its_line(tmp_path, load, tree, file, line, message):
    plant(tree, tmp_path)
    write_text(tmp_path / file, line)
    with pytest.raises(DataError, match=f"{file}, line [12]") as raised:
        load(tmp_path, splits=["train", "validation"])
    assert message in str(raised.value)
