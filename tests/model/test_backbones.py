import json
import shutil
import socket

import pytest
import torch
from safetensors.torch import load_file
from skimage.data import astronaut
from transformers import SiglipModel

from spl_uad_hf import SPLUADModel
from spl_uad_hf.errors import DataError, ModelError
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.model.backbones import check_backbone, load_backbone, load_tokenizer
from spl_uad_hf.model.freezing import FrozenModel

SIGLIP = "google/siglip-base-patch16-224"
NO_ADAPTER = {"context": "none", "num_text_prompts": 0, "num_image_prompts": 0}
SENTENCES = ["a photo of an astronaut", "a photo of a cat"]


def configs(folder, *kinds):
    """Return the name of a backbone that has configs and no weights."""
    for number, kind in enumerate(kinds):
        (folder / str(number)).mkdir()
        config = kind if isinstance(kind, dict) else {"model_type": kind}
        (folder / str(number) / "config.json").write_text(json.dumps(config))
    return "+".join(str(folder / str(number)) for number in range(len(kinds)))


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (["dinov2"], r"image tower alone. Add a text tower: .*\+sentence-transformers"),
        (["siglip", "bert"], "'siglip' has both towers already"),
        (["bert"], "It is a 'bert'. Give a dual encoder"),
        (["vit", "bert"], "image tower is a 'vit'"),
        (["dinov2", "roberta"], "text tower is a 'roberta'"),
        (["dinov2", "bert", "bert"], "3 parts"),
        ([{"model_type": "dinov2", "use_swiglu_ffn": True}, "bert"], "SwiGLU"),
        ([{"model_type": "siglip", "text_config": {"vocab_size": 256000}}], "SigLIP 2"),
    ],
)
def test_an_unsupported_backbone_is_refused_from_its_config_alone(tmp_path, kinds, message):
    with pytest.raises(ModelError, match=message):
        check_backbone(configs(tmp_path, *kinds))


@pytest.mark.parametrize("content", ["", "[1]", "{", None])
def test_a_backbone_with_a_damaged_config_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(ModelError, match="cannot be opened"):
        check_backbone(str(tmp_path))


def test_a_cached_commit_in_the_old_weights_format_opens_with_no_network(tiny_clip, tmp_path, monkeypatch):
    commit, attempts = "a" * 40, []
    snapshot = shutil.copytree(tiny_clip, tmp_path / "models--acme--clip" / "snapshots" / commit)
    weights = load_file(tiny_clip / "model.safetensors")
    torch.save(weights, snapshot / "pytorch_model.bin")
    (snapshot / "model.safetensors").unlink()

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("There is no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    clip = load_backbone(f"acme/clip@{commit}", cache_dir=tmp_path)
    assert torch.equal(clip.visual_projection.weight, weights["visual_projection.weight"])
    assert (attempts, clip.name_or_path) == ([], "acme/clip")


def test_loading_and_saving_write_nothing_to_a_log(tiny_siglip, tmp_path, capfd, caplog):
    capfd.readouterr()
    SPLUADModel.from_backbone(tiny_siglip).save_pretrained(tmp_path)
    SPLUADModel.from_pretrained(tmp_path)
    assert (capfd.readouterr().err, caplog.text) == ("", "")


def test_siglips_prompts_displace_padding_and_never_words(tiny_siglip):
    encoder = SPLUADModel.from_backbone(tiny_siglip).encoder
    words = torch.tensor([[5, 6, 7, 1]])
    padded = torch.nn.functional.pad(words, (0, 76), value=1)
    torch.testing.assert_close(*(encoder.get_text_features(ids).pooler_output for ids in (words, padded)))
    with pytest.raises(DataError, match="does not fit"):
        encoder.get_text_features(torch.full((1, 75), 5))


@torch.no_grad()
def test_with_no_adapter_the_real_siglip_gives_transformers_own_features():
    classes = {"live": SENTENCES[:1], "other": SENTENCES[1:]}
    try:
        model = SPLUADModel.from_backbone(SIGLIP, descriptions={"physical": classes, "digital": classes}, **NO_ADAPTER)
    except ModelError as error:
        if "cannot be opened" not in str(error):
            raise
        pytest.skip(f"SigLIP cannot be downloaded: {error}")
    crop = crop_face(astronaut(), Box(176, 66, 96, 96), model.crop)
    pixels = torch.from_numpy(to_pixel_values([crop], model.crop))
    assert (model.crop.image_mean, model.crop.image_std) == ((0.5,) * 3, (0.5,) * 3)
    ids = load_tokenizer(SIGLIP)(SENTENCES)["input_ids"]
    ids = torch.tensor([own + [1] * (64 - len(own)) for own in ids])
    theirs = SiglipModel.from_pretrained(SIGLIP, use_kernels=False)(input_ids=ids, pixel_values=pixels)

    image = torch.nn.functional.normalize(model.eval().get_image_features(pixels).pooler_output, dim=-1)
    torch.testing.assert_close(image, theirs.image_embeds, atol=1e-5, rtol=0)
    text = model.encoder.text_model.branch("physical").class_embeddings
    torch.testing.assert_close(text, theirs.text_embeds, atol=1e-5, rtol=0)
    log_odds = theirs.logits_per_image.diff()
    assert log_odds < -5  # It is an astronaut.
    for each in (model, FrozenModel(model)):
        torch.testing.assert_close(each(pixels).branch_logits, log_odds.expand(1, 2), atol=1e-3, rtol=0)
