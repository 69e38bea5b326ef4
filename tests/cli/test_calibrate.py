import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from spl_uad_hf import DataOptions, calibrate_model, export_model
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import DataError, ModelError
from spl_uad_hf.hub.folder import read_seen
from spl_uad_hf.inference.runtimes import open_runtime
from tests.data.made_up import write_files, write_manifest, write_picture
from tests.tiny import toy_picture


@pytest.fixture
def run(tmp_path, trained_model):
    def run_command(command, data, *options, model=trained_model, cropped=True):
        folders = [f"--output_dir={tmp_path / command}", f"--cache_dir={tmp_path / 'cache'}"]
        return main([command, f"--model={model}", f"--data={data}", *folders, *options, *["--cropped"] * cropped])

    return run_command


@pytest.fixture
def manifest(tmp_path, everything_is_a_face):
    rows = [
        f"{split}{number}.png,{'live,' if number % 2 else 'attack,secret-type'},{split},secret-{number},secret-site"
        for split, count in (("validation", 40), ("test", 4))
        for number in range(count)
    ]
    return write_manifest(tmp_path / "data", "path,label,attack_type,split,subject,source", *rows)


def evaluated(run, tmp_path, data, *options):
    assert run("evaluate", data, *options, model=tmp_path / "calibrate") == 0
    return json.loads((tmp_path / "evaluate/metrics.json").read_text())


def test_the_saved_model_has_the_eer_of_validation_and_holds_no_name(tmp_path, run, manifest, trained_model):
    assert run("calibrate", manifest) == 0
    metrics = evaluated(run, tmp_path, manifest, "--split=validation")
    assert metrics["threshold_source"].startswith("EER on the calibration data")
    assert metrics["overlap"] == {"training": 0, "calibration": 40}

    before, after = read_seen(trained_model), read_seen(tmp_path / "calibrate")
    assert after["training"] == before["training"]
    assert len(after["calibration"] - before["calibration"]) == 40
    for file in filter(lambda path: path.is_file(), (tmp_path / "calibrate").rglob("*")):
        assert b"secret-" not in file.read_bytes() and bytes(tmp_path) not in file.read_bytes(), file


@pytest.mark.parametrize("rate", ["apcer", "bpcer"])
def test_a_target_holds_after_saving_and_loading(tmp_path, run, manifest, rate):
    assert run("calibrate", manifest, f"--target_{rate}=0.2") == 0
    metrics = evaluated(run, tmp_path, manifest, "--split=validation", "--batch_size=3")
    assert metrics[rate] == 0.15 if rate == "bpcer" else metrics[rate] <= 0.15
    assert metrics["threshold_source"].startswith(f"{rate.upper()} 0.2 on the calibration data")


def test_live_captures_alone_set_a_bpcer_and_a_broken_file_is_reported(tmp_path, run, capsys, everything_is_a_face):
    folder = write_files(tmp_path / "live", *(f"{number}.png" for number in range(10)))
    (folder / "broken.png").write_bytes(b"not a picture")
    assert run("calibrate", folder, "--assume_live", "--target_bpcer=0.2") == 1
    output = capsys.readouterr()
    assert "1 of 10" in output.out and "broken.png" in output.err and "get through is unknown" in output.err
    assert open_runtime(str(tmp_path / "calibrate")).fusion.threshold_source.startswith("BPCER 0.2")


@pytest.fixture
def captures(tmp_path):
    def write(label):
        rng = np.random.default_rng(1)
        for number in range(10):
            write_picture(tmp_path / "captures" / f"{number}.png", toy_picture(label, rng))
        return tmp_path / "captures"

    return write


@pytest.mark.parametrize("cropped", [False, True])
def test_what_the_gate_refuses_fits_no_threshold(tmp_path, captures, trained_model, cropped, caplog):
    folder, options = captures("live"), DataOptions(assume_live=True, cropped=cropped)
    calibrate_model(folder, tmp_path / "clean", model=trained_model, options=options, target_bpcer=0.1)
    write_picture(folder / "white.png", np.full((144, 144, 3), 255, np.uint8))
    write_picture(folder / "small.png", toy_picture("physical", np.random.default_rng(0))[::3, ::3])
    calibrate_model(folder, tmp_path / "spoilt", model=trained_model, options=options, target_bpcer=0.1)
    assert open_runtime(tmp_path / "clean").fusion == open_runtime(tmp_path / "spoilt").fusion
    assert "2 of 12 files are left out" in caplog.text
    with pytest.raises(DataError, match="at least 12 live samples, and the data has 10"):
        calibrate_model(folder, tmp_path / "few", model=trained_model, options=options, target_bpcer=0.085)


def test_it_prints_each_move_and_says_when_most_attacks_would_pass(run, captures, capsys):
    assert run("calibrate", captures("physical"), "--assume_live", "--target_bpcer=0.1", cropped=False) == 0
    output = capsys.readouterr().out
    assert "The physical branch's threshold moves from" in output and "(looser" in output
    assert "would let most physical attacks in" in output and "most digital" not in output


def test_an_export_is_calibrated_without_torch(tmp_path, captures, trained_model):
    export_model(tmp_path / "export", model=trained_model)
    options = ["calibrate", f"--data={captures('physical')}", "--assume_live", "--target_bpcer=0.1"]
    arguments = [*options, f"--model={tmp_path / 'export'}", f"--output_dir={tmp_path / 'new'}"]
    program = (
        f"from spl_uad_hf.cli.main import main; import sys; sys.exit(main({arguments}) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert main([*options, f"--model={trained_model}", f"--output_dir={tmp_path / 'torch'}"]) == 0

    export, model = open_runtime(tmp_path / "new"), open_runtime(tmp_path / "torch")
    assert export.fusion.biases == pytest.approx(model.fusion.biases, abs=1e-3)
    pixels = np.random.default_rng(0).normal(size=(3, *export.crop.input_shape)).astype(np.float32)
    logits, scores = export.session.run(["branch_logits", "attack_score"], {"pixel_values": pixels})
    assert scores == pytest.approx(export.fusion.attack_scores(logits), abs=1e-5)

    shutil.copy(tmp_path / "export" / "model.onnx", tmp_path / "new")
    with pytest.raises(ModelError, match="changed since"):
        open_runtime(tmp_path / "new")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target_apcer=0.001"], "at least 1000 attack samples, and the data has 20"),
        (["--target_bpcer=0.03"], "at least 34 live samples"),
        (["--target_bpcer=0"], "above 0"),
        (["--assume_live"], "--target_bpcer"),
        (["--assume_live", "--target_bpcer=0.2"], "labelled as an attack"),
    ],
)
def test_what_the_data_cannot_support_is_refused(tmp_path, run, manifest, capsys, options, message):
    assert run("calibrate", manifest, *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "calibrate").exists()


def test_a_test_split_never_sets_the_threshold_by_default(tmp_path, run, capsys):
    assert run("calibrate", write_manifest(tmp_path, "path,label,split", "a.png,live,test", "b.png,attack,test")) == 2
    assert "--split" in capsys.readouterr().err


def test_an_existing_folder_is_not_overwritten(tmp_path, run, manifest, capsys):
    write_files(tmp_path / "calibrate", "mine.png")
    assert run("calibrate", manifest) == 2
    assert "not an empty folder" in capsys.readouterr().err
