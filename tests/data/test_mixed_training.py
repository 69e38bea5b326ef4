import json

import numpy as np

from spl_uad_hf.cli.main import main
from tests.data.made_up import write_video
from tests.tiny import toy_picture, write_toy_manifest


def test_a_model_trains_from_a_video_dataset_and_a_manifest(tmp_path, tiny_clip):
    """Only the videos hold physical attacks, and only the manifest digital ones."""
    rng = np.random.default_rng(0)
    for split, subjects in (("train", 10), ("test", 3)):
        for subject in range(subjects):
            for name, label in (("1", "live"), ("3", "physical")):
                frames = [np.asarray(toy_picture(label, rng)) for _ in range(2)]
                write_video(tmp_path / f"casia/{split}_release/{subject}/{name}.avi", frames)
    manifest = write_toy_manifest(tmp_path / "toy", labels=("live", "digital"))
    data = f"--data {tmp_path / 'casia'} --data {manifest} --cropped"
    settings = f"--backbone {tiny_clip} --max_steps 30 --batch_size 8 --learning_rate 0.01 --mixed_precision no"
    assert main(f"train {data} {settings} --output_dir {tmp_path / 'model'}".split()) == 0
    assert main(f"evaluate {data} --model {tmp_path / 'model'} --output_dir {tmp_path / 'report'}".split()) == 0
    by_source = json.loads((tmp_path / "report/metrics.json").read_text())["by_source"]
    assert by_source["CASIA-FASD"]["num_attack"] == 3
    assert [metrics["auc"] > 0.9 for metrics in by_source.values()] == [True, True]
