import json
import runpy
from pathlib import Path

from tests.tiny import write_toy_manifest

EXAMPLE = Path(__file__).parents[2] / "examples" / "leave_one_dataset_out.py"


def test_each_dataset_is_tested_by_a_model_that_never_saw_it(tmp_path, tiny_clip, capsys):
    manifests = []
    for seed in (1, 2):
        (tmp_path / f"site{seed}").mkdir()
        manifests.append(str(write_toy_manifest(tmp_path / f"site{seed}", seed=seed)))
    options = [
        f"--output_dir={tmp_path / 'runs'}",
        f"--backbone={tiny_clip}",
        "--recipe=linear-probe",
        "--max_steps=2",
    ]
    runpy.run_path(str(EXAMPLE))["main"]([*manifests, *options])

    folds = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/evaluation/metrics.json")]
    assert [fold["overlap"] for fold in folds] == [{"training": 0, "calibration": 0}] * 2
    name, _, _, auc = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, auc) == ("mean", f"{(folds[0]['auc'] + folds[1]['auc']) / 2:.1%}")
