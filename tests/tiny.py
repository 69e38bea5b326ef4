"""Tiny random backbones, and a made-up task with two attack families."""

import csv

import numpy as np
import torch
from PIL import Image
from skimage.data import astronaut
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    BertConfig,
    BertModel,
    BertTokenizer,
    CLIPConfig,
    CLIPModel,
    CLIPTokenizer,
    Dinov2Config,
    Dinov2Model,
)

IMAGE_SIZE = 32
TOWER = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
CASTS = {"live": (15, 0, -15), "physical": (75, -20, -35), "digital": (15, 40, -55)}
TOY_FACE, TOY_BOX = astronaut()[42:186, 152:296], (24, 24, 96, 96)
TOY_LABELS = ("live", "physical", "live", "digital")


def save_tiny_clip(folder, seed=0):
    symbols = sorted(ByteLevel.alphabet())
    tokens = [*symbols, *(f"{symbol}</w>" for symbol in symbols), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[]).save_pretrained(folder)
    end = len(tokens) - 1
    text = {"vocab_size": len(tokens), "bos_token_id": end - 1, "eos_token_id": end, "pad_token_id": end}
    config = CLIPConfig(
        text_config=TOWER | text | {"intermediate_size": 64, "num_hidden_layers": 2},
        vision_config=TOWER | {"intermediate_size": 64, "image_size": IMAGE_SIZE, "patch_size": 8},
        projection_dim=16,
    )
    torch.manual_seed(seed)
    _with_random_biases(CLIPModel(config)).save_pretrained(folder)
    return folder


def save_tiny_pair(folder):
    """Return the name of a DINOv2 and a BERT that were never aligned."""
    letters = "abcdefghijklmnopqrstuvwxyz',-"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder / "text")
    torch.manual_seed(0)
    text = BertConfig(**TOWER, vocab_size=len(tokens), intermediate_size=64, initializer_range=0.1)
    _with_random_biases(BertModel(text)).save_pretrained(folder / "text")
    image = Dinov2Config(**TOWER, image_size=IMAGE_SIZE, patch_size=8, layerscale_value=0.7, initializer_range=0.1)
    _with_random_biases(Dinov2Model(image)).save_pretrained(folder / "image")
    return f"{folder / 'image'}+{folder / 'text'}"


def toy_picture(label, rng):
    """The astronaut's face under random blotches. A physical attack is redder, and a digital one yellower."""
    blotches = Image.fromarray(rng.integers(105, 135, (6, 6), dtype=np.uint8)).resize(
        TOY_FACE.shape[:2], Image.BILINEAR
    )
    face = 0.45 * (TOY_FACE - TOY_FACE.mean((0, 1)))
    pixels = np.asarray(blotches)[..., None] + face + CASTS[label] + rng.normal(0, 2, TOY_FACE.shape)
    return np.clip(pixels, 0, 255).astype(np.uint8)


def write_toy_manifest(folder, sizes=None, labels=TOY_LABELS, seed=0):
    """Write toy pictures, each with a listed box, and return their manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(seed), []
    for split, size in (sizes or {"train": 48, "validation": 24, "test": 24}).items():
        for index in range(size):
            label, name = labels[index % len(labels)], f"{split}-{index}.png"
            Image.fromarray(toy_picture(label, rng)).save(folder / name)
            kind = {"physical": "print", "digital": "face_swap"}.get(label, "")
            rows.append([name, label, kind, f"person-{split}-{index // 4}", split, *TOY_BOX])
    with (folder / "manifest.csv").open("w", newline="") as file:
        header = ["path", "label", "attack_type", "subject", "split", "x", "y", "width", "height"]
        csv.writer(file).writerows([header, *rows])
    return folder / "manifest.csv"


def shake(model, seed=0):
    """Move every trainable parameter off its initial value, of which some are zero."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "spl_branches" in name:
                parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model


def random_pixels(count, seed=0, squares=1):
    return torch.randn(count, 3, IMAGE_SIZE, squares * IMAGE_SIZE, generator=torch.Generator().manual_seed(seed))


def random_pairs(count):
    """Pixel values for a model with a close-up."""
    return random_pixels(count, squares=2)


def _with_random_biases(model):
    """Zero biases would hide a fast path that forgets them."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.05)
    return model
