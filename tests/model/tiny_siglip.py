"""A tiny random SigLIP, with a tokenizer that ends a text as the real one does."""

import torch
from tokenizers import Tokenizer, models, normalizers, processors
from transformers import SiglipConfig, SiglipModel

from tests.tiny import IMAGE_SIZE, TOWER


def save_tiny_siglip(folder):
    tokens = ["<pad>", "</s>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    tower = TOWER | {"intermediate_size": 64}
    config = SiglipConfig(
        text_config=tower | {"vocab_size": len(tokens), "num_hidden_layers": 2, "max_position_embeddings": 80},
        vision_config=tower | {"image_size": IMAGE_SIZE, "patch_size": 8},
    )
    torch.manual_seed(0)
    model = SiglipModel(config)
    with torch.no_grad():
        model.logit_scale.fill_(2)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.05)
    model.save_pretrained(folder)
    return folder
