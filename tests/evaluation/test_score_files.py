import csv

import numpy as np
import pandas as pd
import pytest

from spl_uad_hf.errors import DataError
from spl_uad_hf.evaluation.score_files import average_by_video, read_scores, write_scores
from spl_uad_hf.text import plain_text
from tests.evaluation.made_up import made_up_scores, with_refusals


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "scores.csv"
        path.write_bytes(text.encode())
        return read_scores(path, **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "label,attack_score\nlive,-0.25\nattack,1.5\n",
        "\ufeffLabel;Attack Score\r\nBona fide;-0,25\r\n;\r\nSPOOF;1,5\r\n",
        'label,attack_score\nreal,"-0,250"\nfake,"1,500"\n',
        "attack_score\tnote\tlabel\n\N{MINUS SIGN}.25\tx\tgenuine\n +15E-1 \t\tspoof",
    ],
)
def test_a_file_as_people_save_it(read, text):
    assert read(text)[["label", "attack_score"]].to_numpy().tolist() == [["live", -0.25], ["attack", 1.5]]


@pytest.mark.parametrize("score", ["nan", "inf", "-Infinity", "1e999", "", "1_0", "93%", "1,5", "#DIV/0!"])
def test_a_score_that_is_no_finite_number_is_refused_with_its_line(read, score):
    with pytest.raises(DataError, match=r"scores\.csv, line 4: the score"):
        read(f"label;attack_score\nlive;0.1\n\nattack;{score}\n")


def test_a_comma_that_may_mark_thousands_is_refused(read):
    with pytest.raises(DataError, match="line 3: the score '1,234'"):
        read("label;attack_score\nlive;999\nattack;1,234\n")


def test_bare_numbers_need_a_live_label(read):
    text = "label,attack_score\n1.0,0.1\n0,0.9\n"
    with pytest.raises(DataError, match=r"line 2: .*--live_label"):
        read(text)
    assert read(text, live_label="1")["label"].tolist() == ["live", "attack"]
    assert read(text, live_label="0")["label"].tolist() == ["attack", "live"]


def test_an_empty_label_is_never_guessed(read):
    with pytest.raises(DataError, match="line 3: the label is empty"):
        read("label,attack_score\n1,0.1\n,0.9\n", live_label="1")


def test_a_label_can_name_the_attack_type(read):
    scores = read("label,attack_score\nprint,1\nreplay,0\n")
    assert scores[["label", "attack_type"]].to_numpy().tolist() == [["physical", "print"], ["physical", "replay"]]


def test_one_name_in_two_spellings_is_one_source(read):
    scores = read("label,attack_score,source\nlive,0,CAFE\u0301\nlive,0,Café\nlive,0,Café\n")
    assert set(scores["source"]) == {"Café"}


def test_written_scores_read_back_exactly_and_hold_no_formula(tmp_path):
    names = ["=1+1", "+x", "-x", "@x", "'=x", "'quoted'", 'a,"b"', "NA", "007", "写真", plain_text("a\r=b\x1b")]
    scores = with_refusals(made_up_scores()).head(len(names)).assign(path=names, subject=names, source=names)
    write_scores(scores, tmp_path / "scores.csv")
    again = read_scores(tmp_path / "scores.csv").reset_index(drop=True)
    pd.testing.assert_frame_equal(again, scores[again.columns], check_exact=True)
    with (tmp_path / "scores.csv").open(encoding="utf-8", newline="") as file:
        assert not [row for row in csv.DictReader(file) if row["path"].startswith(tuple("=+-@"))]


def test_videos_of_any_length_weigh_the_same(read):
    rows = ["attack,0.9,a"] + ["attack,0.8,b"] * 5 + ["attack,0.1,c", "attack,0.3,c"] * 50 + ["live,0.4,", "live,0.6,"]
    videos = average_by_video(read("\n".join(["label,attack_score,video", *rows])))
    assert videos["attack_score"].tolist() == pytest.approx([0.9, 0.8, 0.2, 0.4, 0.6])


@pytest.mark.parametrize("rows", [["Deepfakes/000_003,", "FaceSwap/000_003,"], ["000_003,deepfakes", "000_003,swap"]])
def test_one_name_under_two_methods_is_two_videos(read, rows):
    text = "label,attack_score,video,attack_type\n" + "".join(f"digital,1,{row}\n" for row in rows * 2)
    assert len(average_by_video(read(text))) == 2


def test_frames_on_the_threshold_average_to_the_threshold(read):
    videos = average_by_video(read("label,attack_score,video\n" + "live,0.1,a\n" * 3))
    assert np.array_equal(videos["attack_score"], [0.1])


def test_averaging_needs_a_video_column(read):
    with pytest.raises(DataError, match="`video` column"):
        average_by_video(read("label,attack_score\nlive,0.1\n"))


def test_a_refused_row_needs_no_score(read):
    scores = read("label,attack_score,Reason\nlive,,timeout\nlive,NaN,Too_Dark\nlive,0.2,blurred\nlive,0.1,None\n")
    assert scores["reason"].tolist() == ["timeout", "too_dark", "blurred", ""]
    assert scores["attack_score"].isna().tolist() == [True, True, False, False]


def test_a_reason_that_may_be_no_refusal_is_not_guessed(read):
    with pytest.raises(DataError, match=r"line 3: .*'ok'.*rename"):
        read("label,attack_score,reason\nlive,0.3,\nattack,0.1,ok\n")


def test_refused_frames_stay_out_of_a_videos_mean(read):
    rows = ["1,half,blurred", "0.2,half,", "1,few,blurred", "0.1,few,", ",few,blurred", ",none,too_dark", ",,turned"]
    videos = average_by_video(read("label,attack_score,video,reason\n" + "".join(f"live,{row}\n" for row in rows)))
    expected = [[0.2, ""], [1, "too_few_frames"], [1, "too_dark"], [1, "turned"]]
    assert videos[["attack_score", "reason"]].to_numpy().tolist() == expected
    assert videos.index[0] == 3
