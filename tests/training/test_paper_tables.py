import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.data.made_up import write_picture, write_text
from tests.tiny import TOY_LABELS, toy_picture

CODES = {"live": "0_0_0", "physical": "1_0_0", "digital": "2_0_1"}


@pytest.mark.usefixtures("everything_is_a_face")
def test_the_papers_tables_test_on_the_validation_list_and_calibrate_on_train(tiny_clip, tmp_path, capsys):
    rng = np.random.default_rng(0)
    for split, size in (("train", 16), ("val", 4)):
        files = {f"Data-{split}/{index:05}.png": TOY_LABELS[index % 4] for index in range(size)}
        for name, label in files.items():
            write_picture(tmp_path / "data" / name, toy_picture(label, rng))
        write_text(
            tmp_path / "data" / f"Protocol-{split}.txt", *(f"{name} {CODES[label]}" for name, label in files.items())
        )

    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "paper_tables.py")
    example["main"](str(tmp_path / "data"), tmp_path / "runs", str(tiny_clip), max_steps=1)

    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("| SPL-UAD |") for line in lines) == 2
    assert "| CFPL-FAS (quoted from the paper, not run) | 71.46 | 73.50 | 29.60 | 29.60 |" in lines
    evaluations = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/evaluation/metrics.json")]
    assert len(evaluations) == 7
    for metrics in evaluations:
        assert (metrics["num_live"], metrics["overlap"]) == (2, {"training": 0, "calibration": 0})
        assert metrics["threshold_source"] == "EER on validation"
