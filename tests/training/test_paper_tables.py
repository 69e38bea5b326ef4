import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.evaluation.measuring import measure_file
from spl_uad_hf.storage import read_yaml
from tests.data.made_up import write_picture, write_text
from tests.tiny import TOY_LABELS, toy_picture

EXAMPLES = Path(__file__).parents[2] / "examples"
CODES = {"live": "0_0_0", "physical": "1_0_0", "digital": "2_0_1"}


@pytest.mark.usefixtures("everything_is_a_face")
def test_the_papers_tables_test_on_the_validation_list_and_resume(tiny_clip, tmp_path, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    for split, size in (("train", 16), ("val", 4)):
        files = {f"Data-{split}/{index:05}.png": TOY_LABELS[index % 4] for index in range(size)}
        for name, label in files.items():
            write_picture(tmp_path / "data" / name, toy_picture(label, rng))
        write_text(
            tmp_path / "data" / f"Protocol-{split}.txt", *(f"{name} {CODES[label]}" for name, label in files.items())
        )
    monkeypatch.chdir(EXAMPLES.parent)
    monkeypatch.syspath_prepend(EXAMPLES)
    main, runs = runpy.run_path(EXAMPLES / "paper_tables.py")["main"], tmp_path / "runs"
    tiny = {"physical": {}, "digital": {}, "first_prompted_block": 1, "first_prompted_text_block": 1, "batch_size": 4}
    settings = read_yaml(EXAMPLES / "two_cores.yaml")["settings"] | tiny | {"mixed_precision": "no"}

    def run(max_steps=1, **options):
        main(str(tmp_path / "data"), runs, str(tiny_clip), max_steps, learning_rates=(), settings=settings, **options)
        return capsys.readouterr().out

    text = run()
    assert text == (runs / "results.md").read_text()
    auc = measure_file(runs / "cfpl-fas" / "test.csv")["auc"]
    [row] = [line.split(" | ") for line in text.splitlines() if line.startswith("| CFPL-FAS | `test` |")]
    assert row[3].startswith(f"{100 * auc:.1f} (")
    assert "*71.46* | *73.50* | *29.60* | *29.60*" in text
    assert "| Two branches, against one shared | `test` |" in text
    assert Image.open(runs / "differences.png").width == 1000
    records = [json.loads(path.read_text()) for path in runs.glob("*/training.json")]
    assert len(records) == 14
    for record in records:
        assert sum(sum(record["data"][split]["labels"].values()) for split in ("train", "validation")) == 16
        assert record["calibration"]["metrics"]["threshold_source"] == "EER on validation"

    written = {path: path.stat().st_mtime_ns for path in runs.glob("*/config.json")}
    (runs / "cocoop" / "test.csv").unlink()
    assert run() == text
    assert written == {path: path.stat().st_mtime_ns for path in written}
    part = run(systems=("One shared branch",))
    assert "Two branches" in part
    assert "CoOp" not in part
    assert set(part.splitlines()) < set(text.splitlines())
    with pytest.raises(SettingsError, match="no system 'coop'"):
        run(systems=("coop",))
    with pytest.raises(SettingsError, match="other max_steps"):
        run(max_steps=2)
