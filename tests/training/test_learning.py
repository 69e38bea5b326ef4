import csv
import json
import pickle

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from spl_uad_hf import Detector, load_faces
from spl_uad_hf.errors import DataError, SettingsError
from spl_uad_hf.model.backbones import load_backbone
from spl_uad_hf.model.branch import Trunk
from spl_uad_hf.training.batches import Parts
from tests.model.views import OWN_VIEWS
from tests.tiny import TOY_LABELS, random_pairs, toy_picture, write_toy_manifest
from tests.training.weights import adapter_weights, assert_same_weights

BOX = (24, 24, 96, 96)


def judge(folder, labels):
    rng = np.random.default_rng(99)
    return Detector.from_pretrained(folder).predict([toy_picture(label, rng) for label in labels], [BOX] * len(labels))


def accuracy(folder, labels=TOY_LABELS * 10):
    return np.mean(
        [(row.family or row.verdict) == label for row, label in zip(judge(folder, labels), labels, strict=True)]
    )


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_tiny_clip_learns_both_families(quick_train, tmp_path, seed):
    quick_train(max_steps=60, eval_steps=60, seed=seed)
    assert accuracy(tmp_path / "model") >= 0.9


def test_prompts_alone_learn_both_families(quick_train, tmp_path):
    weights = {"text_consistency_weight": 1, "image_consistency_weight": 1}
    quick_train(recipe="paper", max_steps=100, eval_steps=100, cue_share=0, **weights)
    assert accuracy(tmp_path / "model") >= 0.9


def test_towers_that_were_never_aligned_learn_too(quick_train, tiny_pair, tmp_path):
    quick_train(recipe="small", backbone=tiny_pair, max_steps=20)
    assert accuracy(tmp_path / "model") >= 0.9


@pytest.mark.parametrize(
    ("recipe", "learns"), [("linear-probe", "readout"), ("coop", "text_model.spl_branches.default.shared.prompts")]
)
def test_a_baseline_trains_only_its_own_parameters(quick_train, recipe, learns):
    names = [name for name, _ in quick_train(recipe=recipe).named_parameters() if "spl_branches" in name]
    assert names
    assert all(learns in name for name in names)


def test_zero_shot_only_calibrates_and_needs_aligned_towers(quick_train, tiny_pair):
    model = quick_train(recipe="zero-shot")
    assert model.record["steps"] == 0
    assert not model.branch_parameters("physical")
    assert model.fusion.threshold_source == "EER on validation"
    with pytest.raises(SettingsError, match="aligned"):
        quick_train("pair", recipe="zero-shot", max_steps=None, backbone=tiny_pair)


def test_random_prompts_are_never_calibrated(quick_train):
    with pytest.raises(SettingsError, match="random weights"):
        quick_train(max_steps=0)


def test_readout_decay_shrinks_the_readout_alone_and_spares_a_trained_model(quick_train, trained_model, tmp_path):
    for decay in (0, 50):
        quick_train(str(decay), max_steps=1, readout_decay=decay)
    kept, decayed = (adapter_weights(tmp_path / name) for name in ("0", "50"))
    changed = [name for name in kept if not torch.equal(kept[name], decayed[name])]
    assert (
        sorted(name.split(".readout.")[1] for name in changed) == ["pooled.weight"] * 2 + ["score.linear.weight"] * 2
    )
    assert all(decayed[name].norm() < kept[name].norm() for name in changed)
    assert quick_train(init_from=trained_model).record["settings"]["readout_decay"] == 0


def test_the_seed_fixes_the_weights(quick_train, tmp_path):
    for name, seed in (("first", 0), ("again", 0), ("other", 1)):
        quick_train(name, seed=seed)
    assert_same_weights(tmp_path / "first", tmp_path / "again")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "first", tmp_path / "other")


@pytest.mark.parametrize("option", [{"gradient_accumulation_steps": 3}, {"dataloader_num_workers": 1}])
def test_how_a_batch_is_fed_does_not_change_what_is_learnt(quick_train, option):
    whole, other = quick_train("whole"), quick_train("other", **option)
    torch.testing.assert_close(
        other(random_pairs(4)).branch_logits, whole(random_pairs(4)).branch_logits, atol=0.02, rtol=0
    )


def test_a_warm_feature_cache_gives_the_weights_of_a_cold_one(quick_train, tmp_path, monkeypatch):
    options = {"num_views": 1, "feature_cache": tmp_path / "features"}
    uncached, cold = quick_train("uncached", num_views=1), quick_train("cold", **options)
    torch.testing.assert_close(
        cold(random_pairs(4)).branch_logits, uncached(random_pairs(4)).branch_logits, atol=0.2, rtol=0
    )
    with monkeypatch.context() as patch:
        patch.delattr(Trunk, "own_pixels")
        quick_train("warm", **options)
    assert_same_weights(tmp_path / "cold", tmp_path / "warm")

    before = len(list((tmp_path / "features").rglob("*.safetensors")))
    quick_train("stronger", cue_intensity=1.0, **options)
    assert before < len(list((tmp_path / "features").rglob("*.safetensors"))) < 1.5 * before


def test_a_feature_cache_works_in_bfloat16_and_validation_may_use_that_too(quick_train, tmp_path):
    options = {"num_views": 1, "feature_cache": tmp_path / "features", "mixed_precision": "bf16", "max_steps": 1}
    exact, fast = (quick_train(str(each), exact_validation=each, **options) for each in (True, False))
    assert_same_weights(tmp_path / "True", tmp_path / "False")
    assert fast.fusion.terms() != exact.fusion.terms()
    assert fast.record["history"][0]["auc"] == pytest.approx(exact.record["history"][0]["auc"], abs=0.1)


def test_workers_send_no_tensor_and_the_cache_is_private(quick_train, tmp_path, monkeypatch):
    sent, get = [], Parts.__getitem__
    monkeypatch.setattr(Parts, "__getitem__", lambda *arguments: sent.append(get(*arguments)) or sent[-1])
    (earlier := tmp_path / "features" / ("0" * 32)).mkdir(mode=0o755, parents=True)
    sizes = []
    for name in ("cold", "warm"):
        # The patch loss would need an edit's pixels, to know where it lies.
        quick_train(name, max_steps=8, num_views=1, feature_cache=earlier.parent, patch_loss_weight=0)
        assert b"torch" not in pickle.dumps(sent)
        sizes.append(len(pickle.dumps(sent)))
        sent.clear()
    assert sizes[1] < sizes[0] / 5
    assert {folder.stat().st_mode & 0o077 for folder in earlier.parent.iterdir()} == {0}


def test_branches_with_their_own_views_and_lora_learn_from_a_recipe(quick_train, tmp_path):
    (recipe := tmp_path / "own.yaml").write_text(yaml.safe_dump({"extends": "default", **OWN_VIEWS}))
    model = quick_train(recipe=recipe, max_steps=40, eval_steps=40)
    assert model.crop.sizes == (16, 24)
    assert model.record["settings"]["physical"]["readout_blocks"] == [1, 2]
    learnt = [tensor.any() for name, tensor in adapter_weights(tmp_path / "model").items() if name.endswith(".up")]
    assert learnt == [True] * 4 * 6  # Tuned blocks, and each one's linear layers.
    assert accuracy(tmp_path / "model") >= 0.9


def test_mixed_precision_keeps_float32_weights_and_the_backbone(quick_train, tiny_clip):
    model = quick_train(mixed_precision="bf16", max_steps=1)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
    frozen = load_backbone(str(tiny_clip)).vision_model.state_dict()
    torch.testing.assert_close(model.encoder.vision_model.base_layer.state_dict(), frozen, atol=0, rtol=0)


def test_the_test_split_chooses_nothing(quick_train, tmp_path):
    manifest = write_toy_manifest(tmp_path / "data")
    first = quick_train("first", manifest, eval_steps=1)
    for path in manifest.parent.glob("test-*.png"):
        Image.new("RGB", (64, 64)).save(path)
    (manifest.parent / "test-0.png").unlink()
    second = quick_train("second", manifest, eval_steps=1)
    assert (second.fusion, second.record["best_step"]) == (first.fusion, first.record["best_step"])
    assert_same_weights(tmp_path / "first", tmp_path / "second")


def test_validation_chooses_the_checkpoint(quick_train, tmp_path, monkeypatch):
    from spl_uad_hf.training.validation import Validation

    aucs, run = iter([0.7, 0.9, 0.8, 0.7, 0.9]), Validation.run

    def scripted(self, model):
        fusion, metrics, figures = run(self, model)
        return fusion, metrics, figures | {"auc": next(aucs)}

    monkeypatch.setattr(Validation, "run", scripted)
    constant = {"eval_steps": 1, "lr_scheduler_type": "constant", "warmup_share": 0}
    longer, shorter = quick_train("longer", **constant), quick_train("shorter", max_steps=2, **constant)
    assert (longer.record["best_step"], longer.fusion) == (2, shorter.fusion)
    assert_same_weights(tmp_path / "longer", tmp_path / "shorter")


def test_each_branch_keeps_its_own_best_checkpoint(quick_train, tmp_path, monkeypatch):
    from spl_uad_hf.training import validation

    run, steps = validation.Validation.run, iter(range(1, 100))

    def scripted(self, model):
        fusion, metrics, figures = run(self, model)
        assert {"auc_physical", "auc_digital"} <= figures.keys()
        step = next(steps)
        return fusion, metrics, figures | {"auc_physical": step / 100, "auc_digital": 1 - step / 100}

    constant = {"eval_steps": 1, "lr_scheduler_type": "constant", "warmup_share": 0}
    quick_train("first", max_steps=1, **constant)
    quick_train("last", max_steps=2, **constant | {"eval_steps": 2})
    monkeypatch.setattr(validation, "MIN_ATTACKS", 1)
    monkeypatch.setattr(validation.Validation, "run", scripted)
    assert quick_train("own", max_steps=2, **constant).fusion.threshold_source
    first, last, own = (adapter_weights(tmp_path / name) for name in ("first", "last", "own"))
    assert all(torch.equal(tensor, (first if ".digital." in name else last)[name]) for name, tensor in own.items())


@pytest.mark.parametrize(("size", "source"), [(2, "train, for the physical branch alone"), (12, "validation")])
@pytest.mark.usefixtures("everything_is_a_face")
def test_a_dataset_smaller_than_a_batch_trains_and_calibrates(quick_train, tmp_path, size, source):
    manifest = write_toy_manifest(tmp_path / "data", {"train": size})
    assert (
        quick_train(data=manifest, batch_size=64, max_steps=None, num_train_epochs=3).fusion.threshold_source
        == f"EER on {source}"
    )
    assert judge(tmp_path / "model", ["live"])[0].verdict in ("live", "attack")


def test_what_load_faces_returned_can_be_trained_on(quick_train, toy_manifest, tmp_path):
    quick_train("loaded", load_faces(toy_manifest))
    quick_train("named", toy_manifest)
    assert_same_weights(tmp_path / "loaded", tmp_path / "named")


def test_data_without_attacks_is_refused(quick_train, tmp_path):
    with pytest.raises(DataError, match="no attack"):
        quick_train(data=write_toy_manifest(tmp_path / "data", labels=["live"]))


@pytest.mark.parametrize(("cue_share", "branches"), [(0, ("physical",)), (0.5, ("physical", "digital"))])
def test_a_branch_that_saw_no_attack_is_off(quick_train, tmp_path, cue_share, branches):
    model = quick_train(data=write_toy_manifest(tmp_path / "data", labels=["live", "physical"]), cue_share=cue_share)
    assert model.fusion.branches == branches
    assert (judge(tmp_path / "model", ["live"])[0].faces[0].digital_score is None) == (not cue_share)


def test_attacks_of_unknown_family_train_both_branches(quick_train, tmp_path):
    manifest = write_toy_manifest(tmp_path / "data")
    rows = [
        [path, label if label in ("live", "label") else "spoof", *rest]
        for path, label, _, *rest in csv.reader(manifest.read_text().splitlines())
    ]
    manifest.write_text("\n".join(",".join(row) for row in rows))
    assert quick_train(data=manifest, max_steps=20, cue_share=0).fusion.branches == ("physical", "digital")
    assert [row.is_live for row in judge(tmp_path / "model", TOY_LABELS)] == [True, False, True, False]


def test_fine_tuning_on_prints_leaves_the_digital_branch_as_it_was(quick_train, trained_model, tmp_path):
    quick_train(
        data=write_toy_manifest(tmp_path / "data", labels=["live", "physical"], seed=5), init_from=trained_model
    )
    before, after = adapter_weights(trained_model), adapter_weights(tmp_path / "model")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed
    assert all(".physical." in name for name in changed)
    old, new = (
        [row.faces[0].digital_score for row in judge(folder, TOY_LABELS)]
        for folder in (trained_model, tmp_path / "model")
    )
    assert new == pytest.approx(old, abs=1e-5)
    assert accuracy(tmp_path / "model") >= 0.9


def test_the_record_holds_the_run_and_no_file_a_path_or_a_person(trained_model, tiny_clip, toy_manifest):
    record = json.loads((trained_model / "training.json").read_text())
    assert (record["num_processes"], record["steps"], record["settings"]["backbone"]) == (1, 30, "local")
    assert record["data"]["train"]["labels"] == {"live": 24, "physical": 12, "digital": 12}
    private = [str(path).encode() for path in (trained_model, tiny_clip, toy_manifest.parent, "person-train")]
    for path in (path for path in trained_model.rglob("*") if path.is_file()):
        assert not any(text in path.read_bytes() for text in private), path
