import json
import subprocess
import sys

import pytest

from spl_uad_hf.cli.main import main


@pytest.fixture
def score_file(tmp_path):
    def write(name, live, attacks):
        rows = [f"live,{score}" for score in live] + [f"attack,{score}" for score in attacks]
        lines = ["path,label,attack_score", *(f"{number}.jpg,{row}" for number, row in enumerate(rows))]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture
def measure(capsys):
    def run(*arguments):
        assert main(["metrics", *map(str, arguments), "--format", "json"]) == 0
        output = capsys.readouterr()
        return json.loads(output.out), output.err

    return run


def test_the_scores_under_test_do_not_move_the_threshold(score_file, measure):
    dev = score_file("dev.csv", [1, 2], [4, 5])
    for live, attacks, apcer in [([0, 1], [7, 8], 0), ([-9, -8], [-2, -1], 1)]:
        metrics, _ = measure(score_file("test.csv", live, attacks), "--dev", dev)
        assert (metrics["threshold"], metrics["threshold_source"], metrics["apcer"]) == (3, "EER on dev.csv", apcer)


@pytest.mark.parametrize(
    ("name", "attacks", "source"),
    [("test.csv", [4, 5], "the same scores"), ("copy.csv", [5, 4], "the same scores"), ("dev.csv", [9], "include 2")],
)
def test_a_threshold_fitted_on_the_scores_under_test_says_so(score_file, measure, name, attacks, source):
    metrics, log = measure(score_file("test.csv", [1, 2], [4, 5]), "--dev", score_file(name, [1, 2], attacks))
    assert source in metrics["threshold_source"] and "flatters" in log


def test_with_no_threshold_it_says_how_to_get_the_rest(score_file, measure):
    metrics, log = measure(score_file("test.csv", [1, 2], [4, 5]))
    assert (metrics["auc"], metrics["eer"], metrics["acer"]) == (1, 0, None)
    assert "--threshold" in log and "--dev" in log


def test_scores_that_run_the_wrong_way_are_never_flipped(score_file, measure):
    metrics, log = measure(score_file("test.csv", [4, 5], [1, 2]), "--threshold", 3)
    assert (metrics["auc"], metrics["acer"]) == (0, 1)
    assert "--higher_is_live" in log


def test_when_higher_is_live_the_threshold_is_in_the_files_terms_and_a_tie_is_live(score_file, measure):
    scores = score_file("test.csv", [4, 5], [1, 2])
    metrics, log = measure(scores, "--higher_is_live", "--threshold", 4)
    assert (metrics["threshold"], metrics["auc"], metrics["acer"], log) == (4, 1, 0, "")
    assert measure(scores, "--higher_is_live", "--dev", scores)[0]["threshold"] == 3


def test_another_detectors_columns_by_video(tmp_path, measure):
    (tmp_path / "theirs.csv").write_text("label,P Fake,video\n1,-4,a\n1,0,a\n1,-2,a\n0,2,b\n")
    options = ["--score_column", "P Fake", "--live_label", 1, "--threshold", -1]
    assert measure(tmp_path / "theirs.csv", *options)[0]["bpcer"] == pytest.approx(1 / 3)
    metrics, _ = measure(tmp_path / "theirs.csv", *options, "--per_video")
    assert (metrics["num_live"], metrics["bpcer"]) == (1, 0)


def test_the_table_shows_counts_and_intervals_and_keeps_text_as_text(tmp_path, capsys):
    rows = "live,0.1,\n" * 13 + "attack,0.2,[/red]\x1b[2J\n"
    (tmp_path / "scores.csv").write_text(f"label,attack_score,attack_type\n{rows}")
    assert main(["metrics", str(tmp_path / "scores.csv"), "--threshold", "0.5"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "BPCER 0.0% 0.0% to 24.7% 0 of 13" in output
    assert r"[/red]\x1b[2J 100.0%" in output


def test_mistakes_get_one_message(score_file, capsys):
    scores, live = str(score_file("test.csv", [1], [2])), str(score_file("live.csv", [1], []))
    for arguments, message in [
        ([scores, "--dev", scores, "--threshold", "1"], "Give one of them"),
        ([scores, "--dev", live], "live.csv holds one class"),
        ([str(score_file("nan.csv", [1], ["nan"]))], "nan.csv, line 3"),
        ([scores + ".gone"], "cannot be read"),
    ]:
        assert main(["metrics", *arguments]) == 2
        output = capsys.readouterr()
        assert message in output.err and "Traceback" not in output.err and not output.out


def test_it_imports_no_heavy_library(score_file):
    code = (
        "import sys; from spl_uad_hf.cli.main import main; status = main(sys.argv[1:]);"
        "sys.exit(status or sorted({'torch', 'datasets', 'transformers', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", code, "metrics", score_file("test.csv", [1], [2]), "--threshold", "1.5"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("sign", [1, -1])
def test_a_refusal_is_turned_away_whichever_way_the_scores_run(tmp_path, measure, sign):
    rows = f"live,{-2 * sign},\nattack,{4 * sign},\nlive,1,too_dark\nattack,1,blurred\nlive,,none_found\n"
    (path := tmp_path / "scores.csv").write_text(f"label,attack_score,reason\n{rows}")
    direction = ["--higher_is_live"] * (sign < 0)
    metrics, _ = measure(path, "--dev", path, *direction)
    assert (metrics["threshold"], metrics["apcer"], metrics["bpcer"]) == (sign, 0, 2 / 3)
    metrics, log = measure(path, "--threshold", 9 * sign, *direction)
    assert (metrics["apcer"], metrics["bpcer"], metrics["judged"]["bpcer"], log) == (0.5, 2 / 3, 0, "")


def test_the_table_leads_with_the_worst_type_and_shows_refusals_apart(tmp_path, capsys):
    rows = "print,0.9,\n" * 990 + "mask,0.1,\n" * 10 + "live,0.2,\n" * 3 + "live,1,too_dark\n"
    (tmp_path / "scores.csv").write_text(f"label,attack_score,reason\n{rows}")
    assert main(["metrics", str(tmp_path / "scores.csv"), "--threshold", "0.5"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    parts = ["APCER, worst type 100.0%", "BPCER 25.0%", "APCER, pooled 1.0%", "as independent", "too_dark 1 (25.0%)"]
    places = [output.index(part) for part in [*parts, "BPCER 25.0% 0.0% APCER", "that APCER, worst type 100.0%"]]
    assert places == sorted(places)
