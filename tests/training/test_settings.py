import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

from spl_uad_hf import TrainingSettings
from spl_uad_hf.cli.main import main
from spl_uad_hf.errors import ModelError, SettingsError
from spl_uad_hf.hub.folder import resolve_model
from spl_uad_hf.training.batches import BalancedSampler
from spl_uad_hf.training.loop import choose_precision, learning_rate


def test_the_paper_recipe_has_the_papers_settings_and_none_of_ours():
    paper = TrainingSettings.from_recipe("paper")
    assert (paper.learning_rate, paper.batch_size, paper.backbone) == (1e-6, 32, "openai/clip-vit-base-patch16")
    assert not any([paper.first_prompted_block, paper.readout_blocks, paper.patch_block, paper.crop_width_range])
    assert not any([paper.close_up_width, paper.classes_from_data, paper.readout_decay, paper.loss == "squared"])


def test_a_users_recipe_extends_ours(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: small\nlearning_rate: 1e-4\n", encoding="utf-8-sig", newline="\r\n")
    settings = TrainingSettings.from_recipe(tmp_path / "mine.yaml", seed=3)
    assert (settings.learning_rate, settings.seed, settings.recipe) == (1e-4, 3, "mine")
    assert settings.backbone.startswith("facebook/dinov2-small@")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--recipe smal", "no recipe 'smal'"),
        ("--batch_size 0", "batch_size is 0"),
        ("--cue_share 2", "0 to 1"),
        ("--learning_rate .nan", "learning_rate is nan"),
        ("--init_from starter --backbone other", "keeps the trained model's own backbone"),
        ("--report_to [tensorbord]", "no installed tracker"),
        ("--feature_cache features", "num_views"),
        ("--batch_size 2 --gradient_accumulation_steps 3", "3 part"),
    ],
)
def test_a_wrong_option_gets_one_message(toy_manifest, tmp_path, capsys, options, message):
    assert main(["train", f"--data={toy_manifest}", f"--output_dir={tmp_path}", *options.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("mixed_precision: no", {}, {"mixed_precision": "no"}),
        ("max_steps: 5", {"num_train_epochs": 2}, {"max_steps": None}),
        ("init_from: starter", {}, {"learning_rate": pytest.approx(2e-4)}),
        ("learning_rate: 0.1", {"init_from": "starter"}, {"learning_rate": 0.1}),
    ],
)
def test_a_recipe_means_what_its_author_meant(tmp_path, text, overrides, expected):
    (tmp_path / "mine.yaml").write_text(f"extends: small\n{text}\n")
    settings = TrainingSettings.from_recipe(tmp_path / "mine.yaml", **overrides)
    assert {name: getattr(settings, name) for name in expected} == expected


def test_a_file_that_extends_nothing_has_the_default_recipe_underneath(tmp_path):
    (tmp_path / "mine.yaml").write_text("batch_size: 16\n")
    expected = TrainingSettings.from_recipe(batch_size=16)
    assert TrainingSettings.from_recipe(tmp_path / "mine.yaml") == replace(expected, recipe="mine")
    (tmp_path / "mine.yaml").write_text("extends:\nbatch_size: 16\n")
    with pytest.raises(SettingsError, match="Choose one of"):
        TrainingSettings.from_recipe(tmp_path / "mine.yaml")


def test_a_repeated_key_is_refused_with_its_line(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: small\nseed: 1\nbatch_size: 16\nseed: 2\n")
    with pytest.raises(SettingsError, match=r"mine\.yaml, line 4: .*seed is given again, after line 2"):
        TrainingSettings.from_recipe(tmp_path / "mine.yaml")


def test_a_model_goes_on_with_the_settings_that_it_was_trained_with(quick_train, tmp_path):
    (tmp_path / "gentle.yaml").write_text("extends: paper\nflip: true\n")
    (tmp_path / "more.yaml").write_text("seed: 4\n")
    quick_train(recipe=tmp_path / "gentle.yaml", learning_rate=1e-6, max_steps=1)
    for recipe in (None, tmp_path / "more.yaml"):
        settings = TrainingSettings.from_recipe(recipe, init_from=tmp_path / "model")
        assert settings.learning_rate == pytest.approx(2e-7)
        assert (settings.flip, settings.degradation, settings.batch_size, settings.max_steps) == (True, 0, 8, None)
    quick_train("tuned", recipe=None, init_from=tmp_path / "model", learning_rate=2e-7, max_steps=1)
    assert TrainingSettings.from_recipe(init_from=tmp_path / "tuned").learning_rate == pytest.approx(2e-7)
    assert TrainingSettings.from_recipe("small", init_from=tmp_path / "model").flip


def test_a_path_is_never_read_as_a_name(trained_model, tmp_path, monkeypatch):
    shutil.copytree(trained_model, tmp_path / "starter")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (Path("./starter"), "~/starter"):
        settings = TrainingSettings.from_recipe(init_from=name)
        assert (settings.batch_size, resolve_model(settings.init_from).resolve()) == (8, tmp_path / "starter")


@pytest.mark.parametrize(("option", "expected"), [("auto", "no"), ("bf16", "bf16")])
def test_the_launchers_precision_holds_unless_an_option_names_one(quick_train, monkeypatch, caplog, option, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    with caplog.at_level(logging.INFO, "spl_uad_hf"):
        quick_train(mixed_precision=option, max_steps=1)
    assert f"mixed precision: {expected}." in caplog.text


def test_an_unsupported_backbone_is_refused_before_any_face_is_found(quick_train, tiny_pair, tmp_path, monkeypatch):
    monkeypatch.setattr("spl_uad_hf.training.run.load_training_splits", lambda *_, **__: pytest.fail("data was read"))
    with pytest.raises(ModelError, match="bert"):
        quick_train(backbone=tiny_pair.partition("+")[2])


def test_a_branch_takes_its_own_settings_from_a_recipe_file(tmp_path):
    (tmp_path / "mine.yaml").write_text("num_blocks: 1.0\ndigital: {lora_rank: 4, num_blocks: 1}\n")
    settings = TrainingSettings.from_recipe(tmp_path / "mine.yaml")
    assert [settings.of_branch(family, 12).num_blocks for family in ("physical", "digital")] == [12, 1]


def test_a_mistyped_setting_is_refused():
    with pytest.raises(SettingsError, match="learning_rat"):
        TrainingSettings.from_recipe(learning_rat=0.1)
    with pytest.raises(SettingsError, match="batch_size needs a value"):
        TrainingSettings.from_recipe(batch_size=None)


@pytest.mark.parametrize(("capabilities", "expected"), [({"avx2": True}, "no"), ({"avx512_bf16": True}, "bf16")])
def test_bfloat16_is_used_only_where_the_processor_has_it(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_precision("auto", torch.device("cpu")) == expected


def test_the_learning_rate_warms_up_and_falls():
    settings = TrainingSettings(learning_rate=1, warmup_share=0.2, lr_scheduler_type="cosine")
    assert [learning_rate(settings, step, 10) for step in (0, 1, 2, 6)] == pytest.approx([0.5, 1, 1, 0.5])


def skewed_rows():
    labels = ["digital"] * 90 + ["physical"] * 4 + ["live"] * 6
    types = ["face_swap"] * 60 + ["gan"] * 28 + [None] * 2 + ["print"] * 4 + [None] * 6
    subjects = [f"s{row % 6}" for row in range(100)]
    return pd.DataFrame({"label": labels, "attack_type": types, "subject": subjects, "source": None})


def test_batches_are_balanced_and_visit_every_picture():
    rows = skewed_rows()
    batches = [[draw.row for draw in BalancedSampler(rows, TrainingSettings(), 8).batch(step)] for step in range(45)]
    for batch in batches:
        assert rows["label"][batch].value_counts().to_dict() == {"live": 4, "physical": 2, "digital": 2}
    assert {row for batch in batches for row in batch} == set(range(100))


def test_a_rare_type_is_repeated_up_to_the_limit():
    rows = skewed_rows()
    batch = BalancedSampler(rows, TrainingSettings(rare_type_repeats=3), 4 * 122).batch(0)
    drawn = rows.iloc[[draw.row for draw in batch]].query("label == 'digital'")
    assert drawn["attack_type"].fillna("").value_counts().to_dict() == {"face_swap": 60, "gan": 56, "": 6}


def test_an_attack_is_paired_with_a_live_face_of_its_subject():
    rows = skewed_rows()
    batch = BalancedSampler(rows, TrainingSettings(paired_share=1), 32).batch(0)
    subjects = rows["subject"][[draw.row for draw in batch]].tolist()
    assert subjects[::2] == subjects[1::2]
