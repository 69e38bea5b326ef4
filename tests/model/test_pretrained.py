import json
import shutil

import numpy as np
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from skimage.data import astronaut
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification, PreTrainedModel

from spl_uad_hf import Detector, SPLUADImageProcessor, SPLUADModel, calibrate_model
from spl_uad_hf.errors import ModelError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.model.backbones import DEFAULT_BACKBONE, load_backbone
from tests.tiny import random_pixels, save_tiny_clip, shake

PIXELS = random_pixels(2)
WEIGHTS = [("", "model.safetensors"), ("adapter", "adapter_model.safetensors")]


@pytest.fixture
def folder(model, tmp_path):
    model.fusion = Fusion(scales=(1.1, 0.9), biases=(0.2, -0.2), offset=1 / 3, threshold_source="EER on validation")
    model.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("loader", [SPLUADModel, AutoModel, AutoModelForImageClassification])
def test_a_saved_model_has_the_same_scores_and_threshold(model, folder, loader):
    loaded = loader.from_pretrained(folder)
    assert (loaded.fusion, loaded.crop, loaded.architecture) == (model.fusion, model.crop, model.architecture)
    torch.testing.assert_close(loaded(PIXELS).logits, model(PIXELS).logits, atol=1e-4, rtol=0)


def test_no_file_holds_a_local_path(folder, backbone, tmp_path):
    SPLUADModel.from_pretrained(folder).save_pretrained(tmp_path / "again")
    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        assert not any(part.encode() in path.read_bytes() for part in (str(tmp_path), *backbone.split("+"))), path


@pytest.mark.parametrize(("part", "name"), WEIGHTS)
def test_a_missing_tensor_is_named(folder, part, name):
    tensors = load_file(folder / part / name)
    del tensors[next(key for key in tensors if key.endswith("physical.blocks.2.prompts"))]
    save_file(tensors, folder / part / name, metadata={"format": "pt"})
    with pytest.raises(ModelError, match=r"lacks .*physical\.blocks\.2\.prompts"):
        SPLUADModel.from_pretrained(folder / part)


@pytest.mark.parametrize(("part", "name"), WEIGHTS)
def test_truncated_weights_are_refused(folder, part, name):
    (folder / part / name).write_bytes((folder / part / name).read_bytes()[:-100])
    with pytest.raises(ModelError, match="damaged"):
        SPLUADModel.from_pretrained(folder / part)


def test_saving_again_keeps_an_edited_card(model, folder):
    edited = (folder / "README.md").read_text() + "\nOur own notes.\n"
    (folder / "README.md").write_text(edited)
    shake(model).save_pretrained(folder)
    assert (folder / "README.md").read_text() == edited


def test_whoever_can_read_the_config_can_read_the_weights(folder):
    assert len({path.stat().st_mode for path in folder.rglob("*") if path.is_file()}) == 1


def test_an_adapter_refuses_another_backbone(trained_model, tmp_path):
    other = save_tiny_clip(tmp_path, seed=1)
    with pytest.raises(ModelError, match="other backbone weights"):
        SPLUADModel.from_pretrained(trained_model / "adapter", backbone=other)
    with pytest.raises(ModelError, match="other backbone weights"):
        SPLUADModel.from_backbone(other).load_adapter(trained_model, "trained")


def test_changed_weights_lose_their_threshold_until_they_are_calibrated(trained_model, toy_manifest, tmp_path):
    shake(SPLUADModel.from_pretrained(trained_model)).save_pretrained(tmp_path / "changed")
    with pytest.raises(ModelError, match="spl-uad calibrate"):
        Detector.from_pretrained(tmp_path / "changed")
    calibrate_model(toy_manifest, tmp_path / "calibrated", model=tmp_path / "changed")
    assert Detector.from_pretrained(tmp_path / "calibrated").predict(astronaut()).attack_score is not None


def as_format_2(folder, **changes):
    for path in (folder / "config.json", folder / "adapter/adapter_config.json"):
        config = json.loads(path.read_text())
        del config["fusion"]["weights_digest"]
        path.write_text(json.dumps(config | {"format_version": 2} | changes))


@pytest.mark.parametrize("is_old", [False, True])
def test_a_threshold_follows_its_weights_through_peft(folder, backbone, tmp_path, is_old):
    if is_old:
        as_format_2(folder)
    adapted = PeftModel.from_pretrained(load_backbone(backbone), folder / "adapter")
    adapted.save_pretrained(tmp_path / "same")
    shake(adapted).save_pretrained(tmp_path / "changed")
    same, changed = (SPLUADModel.from_pretrained(tmp_path / name, backbone=backbone) for name in ("same", "changed"))
    assert same.fusion.threshold_source == "EER on validation"
    for model in (changed, SPLUADModel.from_peft(adapted)):
        assert model(PIXELS).logits.isfinite().all()
        with pytest.raises(ModelError, match="spl-uad calibrate"):
            model(PIXELS, face_counts=torch.tensor([2]))


@pytest.mark.parametrize(("part", "name"), WEIGHTS)
@pytest.mark.parametrize("is_old", [False, True])
def test_weights_that_were_replaced_on_disk_have_no_threshold(folder, part, name, is_old):
    if is_old:
        as_format_2(folder)
    assert SPLUADModel.from_pretrained(folder / part).fusion.threshold_source
    tensors = load_file(folder / part / name)
    key = next(key for key in tensors if key.endswith("physical.blocks.2.prompts"))
    save_file(tensors | {key: tensors[key] + 1}, folder / part / name, metadata={"format": "pt"})
    assert SPLUADModel.from_pretrained(folder / part).fusion.threshold_source is None


@pytest.mark.parametrize("part", ["", "adapter"])
def test_in_format_2_the_place_one_point_zero_is_still_one_block(model, folder, part):
    as_format_2(folder, first_prompted_block=1.0, readout_blocks=[1.0, 2])
    assert SPLUADModel.from_pretrained(folder / part).architecture == model.architecture


def test_an_adapter_refuses_another_text_tower(folder, backbone):
    other, generator = load_backbone(backbone), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in other.text_model.parameters():
            parameter += 0.02 * torch.randn(parameter.shape, generator=generator)
    with pytest.raises(ModelError, match="another text tower"):
        PeftModel.from_pretrained(other, folder / "adapter")


@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_a_backbones_own_pixel_statistics_are_used(tiny_clip, tmp_path, file):
    declared = {"image_mean": [0.5, 0.4, 0.3], "image_std": 0.25}
    clip = shutil.copytree(tiny_clip, tmp_path / "clip")
    (clip / file).write_text(json.dumps(declared if file.startswith("pre") else {"image_processor": declared}))
    SPLUADModel.from_backbone(clip).save_pretrained(tmp_path / "model")
    crop = SPLUADModel.from_pretrained(tmp_path / "model").crop
    assert (crop.image_mean, crop.image_std) == ((0.5, 0.4, 0.3), (0.25, 0.25, 0.25))


def test_no_load_asks_for_kernels_from_the_hub(folder, backbone, monkeypatch):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, use, *args, **kwargs: asked.append(use))
    SPLUADModel.from_backbone(backbone)
    SPLUADModel.from_pretrained(folder / "adapter", backbone=backbone)
    AutoModel.from_pretrained(folder)
    assert set(asked) == {False}


def test_a_mistyped_backbone_folder_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(ModelError, match="does not exist"):
        SPLUADModel.from_backbone("models/clpi")


def test_a_newer_format_is_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(ModelError, match="Upgrade"):
        SPLUADModel.from_pretrained(folder)


@pytest.mark.parametrize("part", ["", "adapter"])
def test_a_half_precision_backbone_trains_and_saves_float32(folder, tmp_path, part):
    half = SPLUADModel.from_pretrained(folder / part, dtype=torch.bfloat16, is_trainable=True)
    assert {parameter.dtype for parameter in half.parameters() if parameter.requires_grad} == {torch.float32}
    assert {parameter.dtype for parameter in half.parameters() if not parameter.requires_grad} == {torch.bfloat16}
    loss = half(PIXELS, labels=torch.tensor([0, 1])).loss
    loss.backward()
    assert loss.isfinite()
    half.save_pretrained(tmp_path / "again")
    assert {parameter.dtype for parameter in SPLUADModel.from_pretrained(tmp_path / "again").parameters()} == {
        torch.float32
    }


def test_the_saved_processor_crops_the_same(tiny_clip, tmp_path):
    model = SPLUADModel.from_backbone(tiny_clip, crop={"crop_width": 1.7}, close_up_width=1.2)
    model.save_pretrained(tmp_path)
    loaded = AutoImageProcessor.from_pretrained(tmp_path)
    assert (loaded.crop_width, loaded.close_up_width, loaded.image_size) == (1.7, 1.2, 32)
    expected = SPLUADImageProcessor.from_settings(model.crop)(astronaut(), return_tensors="np")["pixel_values"]
    np.testing.assert_array_equal(loaded(astronaut(), return_tensors="np")["pixel_values"], expected)


def test_a_backbone_is_not_a_detector_nor_the_reverse(tiny_clip, trained_model):
    with pytest.raises(ModelError, match="--backbone"):
        SPLUADModel.from_pretrained(tiny_clip)
    with pytest.raises(ModelError, match="--init_from"):
        SPLUADModel.from_backbone(trained_model)


def test_a_backbone_without_its_tokenizer_is_refused(tiny_clip, tmp_path):
    shutil.copytree(tiny_clip, tmp_path / "clip", ignore=shutil.ignore_patterns("tokenizer*", "vocab*", "merges*"))
    with pytest.raises(ModelError, match="tokenizer"):
        SPLUADModel.from_backbone(tmp_path / "clip")


def test_real_clip():
    try:
        clip = load_backbone(DEFAULT_BACKBONE)
    except ModelError as error:
        pytest.skip(f"CLIP cannot be downloaded: {error}")
    model = SPLUADModel.from_backbone(DEFAULT_BACKBONE)
    pixels = SPLUADImageProcessor.from_settings(model.crop)(astronaut(), return_tensors="pt")["pixel_values"][:1]
    optimizer = torch.optim.Adam([parameter for parameter in model.parameters() if parameter.requires_grad], 1e-4)
    losses = []
    for _ in range(3):
        loss = model.eval()(pixels, labels=torch.tensor([0])).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    model.disable_adapters()
    torch.testing.assert_close(
        model.encoder.get_image_features(pixels).pooler_output, clip.get_image_features(pixels).pooler_output
    )
