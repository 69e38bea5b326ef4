"""`train --assume_live`: tuning on a user's own cameras, with no attack at hand."""

import numpy as np
import pytest
import torch
from PIL import Image

from spl_uad_hf import SPLUADModel, train
from spl_uad_hf.cli.main import main
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.training import live_captures
from spl_uad_hf.training.loop import Objective
from tests.tiny import toy_picture
from tests.training.weights import adapter_weights

pytestmark = pytest.mark.usefixtures("everything_is_a_face")
LIVE_ONLY = DataOptions(assume_live=True)


@pytest.fixture
def captures(tmp_path):
    """From a camera whose colours are those of the toy task's prints."""
    (folder := tmp_path / "captures").mkdir()
    for number in range(12):
        Image.fromarray(toy_picture("physical", np.random.default_rng(number))).save(folder / f"{number}.png")
    return folder


def test_a_camera_that_was_rejected_is_let_in_at_a_threshold_no_looser(trained_model, captures, tmp_path):
    places = [f"--init_from={trained_model}", f"--data={captures}", f"--output_dir={tmp_path / 'tuned'}"]
    assert main(["train", "--assume_live", *places, "--mixed_precision=no"]) == 0
    start, tuned = map(SPLUADModel.from_pretrained, (trained_model, tmp_path / "tuned"))
    [figures] = tuned.record["history"]
    assert figures["bpcer_before"] > 0.9
    assert figures["bpcer"] < 0.2
    moves = [tuned.fusion.operating_point(each) - start.fusion.operating_point(each) for each in FAMILIES]
    assert min(moves) < 0
    assert max(moves) <= 0
    card = (tmp_path / "tuned" / "README.md").read_text(encoding="utf-8")
    assert "tuned on live captures" in card
    assert "The data that the threshold was fitted on" not in card


def test_captures_are_also_made_into_attacks_and_a_run_stays_short(
    trained_model, captures, toy_settings, tmp_path, monkeypatch
):
    parts, forward = [], Objective.forward
    monkeypatch.setattr(Objective, "forward", lambda self, part: parts.append(part) or forward(self, part))
    settings = toy_settings(init_from=trained_model, max_steps=None, num_train_epochs=1000)
    train(captures, tmp_path / "tuned", settings, LIVE_ONLY)
    assert len(parts) == live_captures.MAX_STEPS
    assert np.mean([len(part.candidates) / len(part.real) for part in parts]) == pytest.approx(0.5, abs=0.15)
    before, after = map(adapter_weights, (trained_model, tmp_path / "tuned"))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert [name.endswith("physical.readout.score.linear.weight") for name in changed] == [True]


def test_a_model_with_no_pooled_score_tunes_its_whole_adapter(quick_train, captures, toy_settings, tmp_path):
    quick_train("start", classifier="text")
    train(captures, tmp_path / "tuned", toy_settings(init_from=tmp_path / "start", max_steps=2), LIVE_ONLY)
    before, after = (adapter_weights(tmp_path / name) for name in ("start", "tuned"))
    assert any(not torch.equal(before[name], after[name]) for name in before if name.endswith(".up"))


def test_what_would_teach_a_model_to_pass_attacks_is_refused(
    trained_model, captures, toy_manifest, toy_settings, tmp_path
):
    with pytest.raises(SettingsError, match="--init_from starter"):
        train(captures, tmp_path / "new", toy_settings(), LIVE_ONLY)
    with pytest.raises(SettingsError, match="let everyone in"):
        train(captures, tmp_path / "no cues", toy_settings(init_from=trained_model, cue_share=0), LIVE_ONLY)
    with pytest.raises(DataError, match="only live faces"):
        train(toy_manifest, tmp_path / "attacks", toy_settings(init_from=trained_model), LIVE_ONLY)
