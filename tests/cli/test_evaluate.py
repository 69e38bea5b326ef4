import json
import os
import re
import socket
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from spl_uad_hf.cli.main import main
from spl_uad_hf.data.loading import load_split
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.folder import write_seen
from spl_uad_hf.jobs import evaluate as evaluating
from spl_uad_hf.jobs import submission as submitting
from spl_uad_hf.media.quality import QualityLimits
from tests.data.made_up import write_picture, write_text
from tests.inference.colour_model import BROKEN, GREEN, LIVE, RED, ColourRuntime, coloured, write_colours
from tests.serving.faces import toy_faces
from tests.tiny import write_toy_manifest

HEADER = "label,attack_type,subject,video,source"
ROWS = [
    (LIVE, "live,,ada,a,=lab"),
    (LIVE, "live,,ada,a,=lab"),
    (RED, "live,,bob,b,web"),
    (RED, "physical,print,ada,c,=lab"),
    (LIVE, "physical,<i>mask</i>,bob,d,=LAB"),
    (GREEN, "digital,,,,web"),
]


@pytest.fixture
def runtime(monkeypatch, tmp_path, everything_is_a_face):
    runtime = ColourRuntime()
    for module in (evaluating, submitting):
        monkeypatch.setattr(module, "open_runtime", lambda *_, **__: runtime)
    monkeypatch.setattr(evaluating, "folder_of", lambda *_: tmp_path / "model")
    return runtime


@pytest.fixture
def evaluate(tmp_path, runtime):
    def run(data, *options, status=0, cropped=True):
        folders = ["--output_dir", tmp_path / "out", "--cache_dir", tmp_path / "cache"]
        assert main(["evaluate", *map(str, ["--data", data, *folders, *options]), *["--cropped"] * cropped]) == status
        metrics = tmp_path / "out" / "metrics.json"
        return json.loads(metrics.read_text()) if metrics.exists() else None

    return run


@pytest.mark.parametrize(("options", "num_live"), [([], 3), (["--per_video"], 2)])
def test_the_score_file_reads_back_to_the_same_figures(tmp_path, evaluate, capsys, options, num_live):
    metrics = evaluate(write_colours(tmp_path, ROWS, HEADER), *options)
    assert metrics["apcer_by_type"] == {"<i>mask</i>": 1, "digital": 0, "print": 0}
    assert (metrics["num_live"], metrics["bpcer"], list(metrics["by_source"])) == (
        num_live,
        1 / num_live,
        ["=lab", "web"],
    )
    assert "APCER" in capsys.readouterr().out

    assert main(["metrics", str(tmp_path / "out/scores.csv"), "--threshold=0.5", "--format=json", *options]) == 0
    again = json.loads(capsys.readouterr().out.replace('"given"', '"EER on validation"'))
    assert again == {key: metrics[key] for key in again}


@pytest.mark.parametrize(
    ("column", "kept_as"), [("Eye Wear", "eye_wear"), ("reason", "listed_reason"), ("source",) * 2]
)
def test_any_column_of_the_manifest_groups_the_rates(tmp_path, evaluate, capsys, column, kept_as):
    rows = [(None, "live,=dark,x"), (RED, "live,=dark,x"), (LIVE, "live,=Dark,x"), (LIVE, "live,clear,x")]
    manifest = write_colours(tmp_path, [*rows, (RED, "attack,,x")], f"label,{column},email")
    metrics = evaluate(manifest, "--group_by", column, status=1)
    assert [part["bpcer"] for part in metrics["by_group"].values()] == [0.5, 0, None]
    assert "The worst BPCER (=dark, 50.0%)" in capsys.readouterr().out
    written = (tmp_path / "out/scores.csv").read_text()
    assert "'=dark" in written and "email" not in written

    options = ["--threshold=0.5", "--format=json", "--group_by", kept_as]
    assert main(["metrics", str(tmp_path / "out/scores.csv"), *options]) == 0
    again = json.loads(capsys.readouterr().out.replace('"given"', '"EER on validation"'))
    assert again == {key: metrics[key] for key in again} and again["group_by"] == kept_as


def test_a_column_that_the_manifest_lacks_is_refused_before_scoring(tmp_path, evaluate, capsys, monkeypatch):
    monkeypatch.delattr(evaluating, "score_rows")
    evaluate(write_colours(tmp_path, [(LIVE, "live,day")], "label,light"), "--group_by", "age", status=2)
    assert "no column 'age'" in (message := capsys.readouterr().err) and "'light'" in message


def test_the_threshold_is_the_models_own_even_where_another_would_be_perfect(tmp_path, evaluate):
    metrics = evaluate(write_colours(tmp_path, [((10, 10), "live"), ((60, 10), "attack")]))
    assert (metrics["threshold"], metrics["threshold_source"]) == (0.5, "EER on validation")
    assert (metrics["eer"], metrics["apcer"]) == (0, 1)


def test_failures_are_counted_beside_the_rates(tmp_path, evaluate, capsys):
    rows = [(LIVE, "live"), (None, "live"), (RED, "attack"), (BROKEN, "attack"), (RED, "attack")]
    metrics = evaluate(write_colours(tmp_path, rows), status=1, cropped=False)
    failures = metrics["failures"]
    assert (metrics["num_live"], metrics["num_attack"], metrics["apcer"]) == (1, 2, 0)
    assert failures["unreadable"] == {"live": 1, "attack": 1}
    assert [file["path"] for file in failures["files"]] == ["1.png", "3.png"]
    for text in (capsys.readouterr().err, (tmp_path / "out/report.html").read_text()):
        assert "1 live and 1 attack files could not be judged" in text
        assert "1.png" in text


def test_the_rates_are_the_gates_with_its_refusals_apart(tmp_path, evaluate, runtime, capsys):
    runtime.quality = QualityLimits(min_size=1000)
    metrics = evaluate(write_colours(tmp_path, [(LIVE, "live"), (LIVE, "attack")]))
    assert (metrics["bpcer"], metrics["apcer"], metrics["failures"]["no_face"]) == (1, 0, {"live": 1, "attack": 1})
    assert "too_small" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/scores.csv")["reason"].tolist() == ["too_small"] * 2


def test_with_nothing_to_judge_nothing_is_written(tmp_path, evaluate, capsys):
    assert evaluate(write_colours(tmp_path, [(None, "live"), (BROKEN, "attack")]), status=2) is None
    assert "No file could be judged" in capsys.readouterr().err


def test_overlap_with_what_the_model_has_seen_is_reported(tmp_path, evaluate, capsys):
    manifest = write_colours(tmp_path, ROWS, HEADER)
    assert evaluate(manifest)["overlap"] == {"training": None, "calibration": None}
    assert "Could not check" in capsys.readouterr().err

    digests = load_split(manifest, "all", DataOptions(cropped=True, cache_dir=tmp_path / "cache"))["digest"]
    write_seen(tmp_path / "model", {"training": digests[:2], "calibration": []})
    assert evaluate(manifest)["overlap"] == {"training": 2, "calibration": 0}
    for text in (capsys.readouterr().err, (tmp_path / "out/report.html").read_text()):
        assert "2 of these 6 files overlap" in text and "Could not check" not in text


def test_faces_are_embedded_only_on_request(tmp_path, evaluate):
    manifest, report = write_colours(tmp_path, ROWS, HEADER), tmp_path / "out/report.html"
    evaluate(manifest)
    assert "data:image/jpeg" not in report.read_text() and str(tmp_path) not in report.read_text()
    evaluate(manifest, "--embed_faces", "--per_video")
    assert report.read_text().count("data:image/jpeg") == 2
    assert "Beside each face" not in report.read_text()


def test_a_model_with_maps_shows_them_beside_the_faces_of_its_mistakes(tmp_path, trained_model):
    for label in ("live", "physical"):
        toy_faces("physical").save(tmp_path / f"{label}.png")
    manifest = write_text(tmp_path / "manifest.csv", "path,label", "live.png,live", "physical.png,physical")
    evaluating.evaluate_model(manifest, tmp_path / "out", model=trained_model, embed_faces=True, branches="physical")
    report = (tmp_path / "out/report.html").read_text()
    face, evidence = re.findall(r'src="(data:image/jpeg[^"]+)', report)
    assert face != evidence
    assert "Beside each face" in report
    assert "physical branch alone" in report


def test_a_branch_that_is_off_has_no_say_and_empty_cells(tmp_path, evaluate, runtime):
    runtime.fusion = Fusion(branches=("physical",), threshold_source="EER on validation")
    assert evaluate(write_colours(tmp_path, ROWS, HEADER), "--per_video")["apcer_by_type"]["digital"] == 1
    assert pd.read_csv(tmp_path / "out/scores.csv")["digital_log_odds"].isna().all()


@pytest.mark.parametrize(("polarity", "high"), [("attack", [0, 1, 1, 1]), ("live", [1, 0, 0, 0])])
def test_a_submission_lists_validation_then_test_in_order(tmp_path, evaluate, polarity, high):
    root = tmp_path / "challenge"
    colours = {"Data-val/9.png": LIVE, "Data-val/1.png": RED, "Data-test/5.png": None, "Data-test/0.png": GREEN}
    for path, colour in {"Data-train/0.png": LIVE, **colours}.items():
        if colour:
            write_picture(root / path, coloured(colour))
    write_text(root / "Protocol-train.txt", "Data-train/0.png 0_0_0")
    write_text(root / "Protocol-val.txt", *list(colours)[:2])
    write_text(root / "Protocol-test.txt", *list(colours)[2:])

    evaluate(root, "--submission", polarity, status=1)
    with zipfile.ZipFile(tmp_path / "out/submission.zip") as archive:
        assert archive.namelist() == ["submission.txt"]
        text = archive.read("submission.txt").decode()
    assert text == (tmp_path / "out/submission.txt").read_text()
    lines = [line.split(" ") for line in text.splitlines()]
    assert [(path, round(float(score))) for path, score in lines] == list(zip(colours, high, strict=True))


def test_two_processes_give_the_scores_of_one(tmp_path, trained_model):
    manifest = write_toy_manifest(tmp_path, {"test": 7})
    arguments = ["evaluate", f"--model={trained_model}", f"--data={manifest}", "--cropped"]
    arguments.append(f"--cache_dir={tmp_path / 'cache'}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={port}", "-m", "spl_uad_hf"]
    result = subprocess.run(
        [*launch, *arguments, f"--output_dir={tmp_path / 'two'}"],
        env=os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert "4/4" in result.stderr, "the main process should score only its share"
    assert result.stdout.count("attack presentations") == 1

    assert main([*arguments, f"--output_dir={tmp_path / 'one'}"]) == 0
    one, two = (pd.read_csv(tmp_path / name / "scores.csv") for name in ("one", "two"))
    assert len(two) == 7
    pd.testing.assert_frame_equal(one, two, atol=1e-4)
