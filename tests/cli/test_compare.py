import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from spl_uad_hf.cli.main import main
from spl_uad_hf.evaluation.comparison import name_detectors
from spl_uad_hf.evaluation.results import write_results
from tests.evaluation.made_up import evaluation_metrics, made_up_scores

HEADER = "path,label,attack_score"


@pytest.fixture(autouse=True)
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.csv", HEADER, "1,live,0.1", "2,live,0.6", "3,print,0.9", "4,print,0.4")
    write("b.csv", HEADER, "4,spoof,0.8", "3,spoof,0.7", "2,real,0.2", "1,real,0.3")


def write(name, *lines):
    Path(name).write_text("\n".join(lines), encoding="utf-8")


@pytest.fixture
def compare(capsys):
    def run(*arguments):
        assert main(["compare", *arguments, "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_files_are_joined_by_path_and_set_against_the_first(compare):
    found = compare("a.csv", "b.csv", "--threshold", "0.5")
    assert (found["baseline"], [own["acer"] for own in found["detectors"].values()]) == ("a", [0.5, 0])
    assert [found["differences"]["b"][key]["difference"] for key in ("acer", "auc")] == [-0.5, 0.25]
    assert found["detectors"]["b"]["apcer_by_type"] == {"print": 0}


def test_pictures_that_a_file_lacks_are_counted_and_listed(compare, capsys):
    write("c.csv", "path,attack_score", "1,0.1", "3,0.9", "=5,0.5")
    found = compare("a.csv", "b.csv", "c.csv", "--output_dir", "out")
    assert (found["num_live"], found["num_attack"]) == (1, 1)
    assert found["left_out"] == {"live": 1, "attack": 1, "unlabelled": 1}
    assert found["detectors"]["c"]["missing"] == {"live": 1, "attack": 1, "unlabelled": 0}
    assert Path("out/missing.csv").read_text().split()[1:] == ["'=5,,a", "'=5,,b", "2,live,c", "4,physical,c"]
    assert json.loads(Path("out/comparison.json").read_text()) == found

    assert main(["compare", "a.csv", "c.csv"]) == 0
    output = capsys.readouterr()
    assert "c: no threshold; lacks 1 live and 1 attack rows" in output.out and "in no rate: 3" in output.err


def test_each_detector_is_read_in_its_own_terms(compare):
    write("theirs.csv", "path,label,P Live", "1,1,90", "2,1,80", "3,0,10", "4,0,75")
    write("dev.csv", "label,P Live", "1,80", "0,60")
    own = ["--score_column", "x=P Live", "--live_label", "x=1", "--higher_is_live", "x", "--dev", "x=dev.csv"]
    found = compare("a.csv", "b.csv", "x=theirs.csv", "--threshold", "a=0.35", "--threshold", "0.5", *own)
    figures = [(own["threshold"], own["apcer"], own["bpcer"]) for own in found["detectors"].values()]
    assert figures == [(0.35, 0, 0.5), (0.5, 0, 0), (70, 0.5, 0)]
    assert found["differences"]["x"]["apcer"]["difference"] == 0.5


def test_a_folder_of_evaluate_brings_its_threshold_and_keeps_its_files(compare, capsys):
    scores = made_up_scores()
    weaker = scores.assign(attack_score=scores["attack_score"] ** 8)
    for name, rows in (("lr=1", scores), ("[b]$\\x$", weaker)):
        write_results(Path(name), rows, evaluation_metrics(rows), "page")
    assert main(["compare", "lr=1", "[b]$\\x$/scores.csv", "--output_dir", "lr=1"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "[b]$\\x$: threshold 0.5 (EER on validation)" in output
    assert "better ACER, worst type" in output and "worse ACER, pooled (HTER)" in output
    assert "0.0 -" in output[output.rindex("AUC") :] and output.count("unclear") == 2
    with Image.open("lr=1/det.png") as plot:
        colours = {colour for _, colour in plot.convert("RGB").getcolors(2**24)}
    assert {(0x1C, 0x24, 0x30), (0xD5, 0x5E, 0)} <= colours
    write_results(Path("lr=1"), scores, evaluation_metrics(scores), "again")

    found = compare("lr=1", "one=lr=1", "--score_column", "one=physical_log_odds", "--threshold", "lr=1=0.2")
    assert [own["threshold"] for own in found["detectors"].values()] == [0.2, None]


def test_paths_are_the_same_however_a_system_writes_them(compare):
    write("a.csv", HEADER, "x/caf\u00e9.jpg,live,0.1", "x/2.jpg,attack,0.9")
    write("b.csv", HEADER, "./x/cafe\u0301.jpg,live,0.1", ".\\x\\2.jpg,attack,0.9")
    assert not any(compare("a.csv", "b.csv")["left_out"].values())


def test_a_path_that_two_sources_share_is_told_apart_by_source(compare):
    write("a.csv", f"{HEADER},source", "1,live,0.1,x", "1,attack,0.9,y", "2,live,0.2,x")
    write("b.csv", "path,attack_score,source", "1,0.9,y", "1,0.1,x", "2,0.2,")
    found = compare("a.csv", "b.csv")
    assert (found["num_live"], found["num_attack"], found["detectors"]["b"]["auc"]) == (2, 1, 1)


def test_recordings_are_averaged_over_the_common_frames(compare):
    write("a.csv", f"{HEADER},video", "1,live,0.1,v", "2,live,0.7,v", "5,live,1,v", "3,attack,0.9,w", "4,attack,0.2,w")
    write("b.csv", "path,attack_score,reason", "1,,blurred", "2,0.7,", "3,0.1,", "4,0.6,")
    found = compare("a.csv", "b.csv", "--per_video", "--threshold", "0.5")
    assert (found["num_live"], [own["acer"] for own in found["detectors"].values()]) == (1, [0, 1])


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/a.csv", "y/b.csv"], ["a", "b"]),
        (["x/scores.csv", "b.csv"], ["x", "b"]),
        (["x/test/scores.csv", "y/test/scores.csv"], ["x", "y"]),
        (["a.csv", "a.tsv"], ["a.csv", "a.tsv"]),
    ],
)
def test_detectors_are_named_by_what_tells_them_apart(paths, names):
    assert name_detectors(paths) == names


@pytest.mark.parametrize(
    ("lines", "arguments", "message"),
    [
        (
            [HEADER, "1,live,0", "3,live,0"],
            "a.csv c.csv",
            "c, line 3: '3' is labelled live, but physical in a, line 4",
        ),
        ([HEADER, "1,live,0", "1,live,1"], "a.csv c.csv", "c, line 2: '1' is on line 3 too"),
        ([HEADER, "1,live,0", ",live,1"], "a.csv c.csv", "c, line 3: there is no path"),
        ([HEADER, "/data/1,live,0"], "a.csv c.csv", "a has '1', c has '/data/1'"),
        (["label,attack_score", "live,0"], "a.csv c.csv", "no column 'path'"),
        (["path,attack_score", "1,0"], "x=c.csv c.csv", "No file has a column 'label'"),
        ([], "a.csv", "two score files"),
        ([], "a.csv a.csv", "given twice"),
        ([], "a.csv a=b.csv", "same name"),
        ([], "a.csv b.csv --threshold c=1", "the detectors are 'a', 'b'"),
        ([], "a.csv b.csv --threshold 1 --threshold 2", "NAME=2"),
        ([], "a.csv b.csv --threshold 0,5", "Give a number"),
        ([], "a.csv b.csv --threshold nan", "finite"),
        ([], "a.csv b.csv --output_dir .", "missing.csv exists"),
    ],
)
def test_mistakes_get_one_message(capsys, lines, arguments, message):
    write("c.csv", *lines)
    write("missing.csv", "mine")
    assert main(["compare", *arguments.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and "Traceback" not in output.err and not output.out


def test_it_imports_no_heavy_library():
    code = (
        "import sys; from spl_uad_hf.cli.main import main; status = main(['compare', 'a.csv', 'b.csv']);"
        "sys.exit(status or sorted({'torch', 'datasets', 'transformers', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
