"""Nothing but the attack may tell the classes apart, in a batch or in the choice of a checkpoint."""

import numpy as np
import pandas as pd
import pytest
import torch
from skimage.data import astronaut

from spl_uad_hf import TrainingSettings
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.training import batches
from spl_uad_hf.training.caa.canvas import Scene
from spl_uad_hf.training.camera import Camera
from tests.tiny import write_toy_manifest
from tests.training.weights import adapter_weights

SIZES = {("live", "lab"): 90, ("physical", "lab"): 90, ("live", "web"): 30, ("digital", "web"): 30}
SIZES |= {("live", "album"): 10, ("digital", "generator"): 10}
ROWS = pd.DataFrame([key for key, size in SIZES.items() for _ in range(size)], columns=["label", "source"])
ROWS = ROWS.assign(attack_type=None, subject=None)


def pairs(**changes):
    sampler = batches.BalancedSampler(ROWS, TrainingSettings.from_recipe(**changes), 32)
    draws = [draw for step in range(60) for draw in sampler.batch(step)]
    return [pd.DataFrame(draws[start::2]).join(ROWS, on="row") for start in (0, 1)]


def test_an_attack_comes_with_a_live_face_of_its_source_in_the_same_view():
    attacks, live = pairs(paired_share=1)
    assert (attacks["source"] == live["source"]).equals(attacks["source"] != "generator")
    assert attacks["view"].equals(live["view"])
    assert attacks["view"].is_unique


def test_a_live_face_teaches_only_the_branch_of_the_attack_that_it_comes_with():
    attacks, live = pairs()
    assert live["family"].tolist() == attacks["label"].tolist()
    assert pairs(separate_live=False)[1]["family"].isna().all()


def test_every_live_source_is_drawn_often_and_made_into_attacks():
    _, live = pairs()
    assert (live["source"] == "album").mean() > 0.04
    assert live.groupby("source")["with_cues"].mean().min() > 0.3


def test_a_pair_is_cropped_and_damaged_alike(quick_train, monkeypatch):
    seeds, view = [], batches.View
    monkeypatch.setattr(batches, "View", lambda *arguments: seeds.append(arguments[-2]) or view(*arguments))
    quick_train(max_steps=1, cue_share=0)
    assert seeds[-8::2] == seeds[-7::2]
    assert len({*map(tuple, seeds[-8:])}) == 4


def test_soft_small_compressed_and_grey_faces_are_common():
    crop, face, seen = astronaut()[34:194, 144:304], Box(20, 20, 120, 120), []
    for seed in range(300):
        camera = Camera(TrainingSettings.from_recipe().degradation, [seed])
        captured, delivered = camera.capture(Scene(crop, face)), camera.deliver(crop)
        detail = (
            np.abs(np.diff(captured.astype(int), axis=0)).mean() / np.abs(np.diff(crop.astype(int), axis=0)).mean()
        )
        is_small = camera.side(160, Box(0, 0, 160, 160), face) < 120
        seen.append([detail < 0.85, is_small, (delivered != crop).any(), np.ptp(delivered, axis=-1).max() < 3])
    assert (np.mean(seen, axis=0) > [0.15, 0.1, 0.4, 0.02]).all()


def test_one_long_recording_does_not_set_the_threshold(quick_train, tmp_path):
    manifest = write_toy_manifest(tmp_path / "data", {"train": 16, "validation": 48})
    table = pd.read_csv(manifest)
    table["source"] = np.where(table.index < 40, "lab", "home")
    repeated = table[(table["subject"] == "person-validation-7") & (table["label"] == "live")]
    models = []
    for name, rows in (("plain", table), ("long", pd.concat([table, *[repeated] * 20]))):
        rows.to_csv(manifest, index=False)
        models.append(quick_train(name, manifest, max_steps=1))
    plain, long = (model.record["history"][-1] for model in models)
    assert "auc_on_new_sources" in plain
    assert long == pytest.approx(plain, abs=1e-4)
    assert models[1].fusion.biases == pytest.approx(models[0].fusion.biases, abs=1e-2)


def test_the_kept_weights_are_an_average_of_the_steps(quick_train, tmp_path):
    constant = {"lr_scheduler_type": "constant", "warmup_share": 0}
    for name, steps, share in (("first", 1, 0), ("second", 2, 0), ("mean", 2, 1)):
        quick_train(name, max_steps=steps, average_share=share, **constant)
    first, second, mean = (adapter_weights(tmp_path / name) for name in ("first", "second", "mean"))
    assert any(not torch.equal(first[name], second[name]) for name in first)
    torch.testing.assert_close(mean, {name: ((first[name] + second[name]) / 2).to(mean[name]) for name in first})


def test_only_the_named_cues_are_drawn(quick_train):
    model = quick_train(max_steps=1, cues=["simulated_screen"])
    assert [name for name in model.record["trained_types"] if "simulated" in name] == ["simulated_screen"]
    with pytest.raises(SettingsError, match=r"cues names 'moire'\. Choose among simulated_print"):
        quick_train("other", cues=["moire"])


@pytest.mark.parametrize(
    ("chosen", "digital"),
    [
        ({"num_blocks": 6}, {"image_size", "first_tuned_block"}),
        ({"shared_branch": True}, {"image_size"}),
        ({"close_up_width": None}, {"num_blocks", "first_tuned_block"}),
        ({"num_blocks": 6, "digital": {"num_blocks": 2}}, {"num_blocks"}),
    ],
)
def test_a_setting_for_both_branches_replaces_a_branchs_own_in_the_recipe(chosen, digital):
    assert TrainingSettings.from_recipe(**chosen).digital.keys() == digital
