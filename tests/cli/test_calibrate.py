import json

import pytest
from skimage.data import astronaut

from spl_uad_hf.cli.main import main
from spl_uad_hf.hub.seen import read_seen
from spl_uad_hf.inference.opening import open_runtime
from tests.data.made_up import write_files, write_manifest, write_picture


@pytest.fixture
def run(tmp_path, trained_model):
    def run_command(command, data, *options, model=trained_model, cropped=True):
        folders = [f"--output_dir={tmp_path / command}", f"--cache_dir={tmp_path / 'cache'}"]
        return main([command, f"--model={model}", f"--data={data}", *folders, *options, *["--cropped"] * cropped])

    return run_command


@pytest.fixture
def manifest(tmp_path):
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
    assert metrics["apcer"] == metrics["bpcer"] == metrics["eer"]
    assert metrics["overlap"] == {"training": 0, "calibration": 40}

    before, after = read_seen(trained_model), read_seen(tmp_path / "calibrate")
    assert after["training"] == before["training"]
    assert len(after["calibration"] - before["calibration"]) == 40
    old, new = (open_runtime(str(folder)).fusion for folder in (trained_model, tmp_path / "calibrate"))
    assert (new.scales, new.biases, new.branches) == (old.scales, old.biases, old.branches)
    for file in filter(lambda path: path.is_file(), (tmp_path / "calibrate").rglob("*")):
        assert b"secret-" not in file.read_bytes() and bytes(tmp_path) not in file.read_bytes(), file


@pytest.mark.parametrize("rate", ["apcer", "bpcer"])
def test_a_target_holds_after_saving_and_loading(tmp_path, run, manifest, rate):
    assert run("calibrate", manifest, f"--target_{rate}=0.2") == 0
    metrics = evaluated(run, tmp_path, manifest, "--split=validation", "--batch_size=3")
    assert metrics[rate] == 0.15
    assert metrics["threshold_source"] == f"{rate.upper()} 0.2 on the calibration data"


def test_live_captures_alone_set_a_bpcer_and_a_broken_file_is_reported(tmp_path, run, capsys):
    folder = write_files(tmp_path / "live", *(f"{number}.png" for number in range(10)))
    (folder / "broken.png").write_bytes(b"not a picture")
    assert run("calibrate", folder, "--assume_live", "--target_bpcer=0.2") == 1
    output = capsys.readouterr()
    assert "1 of 10" in output.out and "broken.png" in output.err and "get through is unknown" in output.err
    assert open_runtime(str(tmp_path / "calibrate")).fusion.threshold_source.startswith("BPCER 0.2")


def test_an_empty_scene_is_not_taken_for_a_live_face(tmp_path, run, capsys):
    folder = write_files(tmp_path / "captures", *(f"empty{number}.png" for number in range(3)))
    write_picture(folder / "face.png", astronaut())
    assert run("calibrate", folder, "--assume_live", "--target_bpcer=0.5", cropped=False) == 2
    log = capsys.readouterr().err
    assert "No face was found in 3 of 4" in log and "at least 2 live samples, and the data has 1" in log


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
