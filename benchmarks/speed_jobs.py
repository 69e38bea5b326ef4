"""What `speed.py` times. A job is built in a process of its own, which imports only what that job needs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[np.ndarray], Any]  # Takes pixel values.

MATRIX = (1576, 768, 3072)  # Eight faces' tokens through the first half of a ViT-B/16 MLP.


def save_model(folder: Path, recipe: str, small: bool) -> None:
    """Save a recipe's model on a random CLIP ViT-B/16, or on two narrow blocks."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import CLIPConfig, PreTrainedTokenizerFast

    from spl_uad_hf import SPLUADConfig, SPLUADModel, TrainingSettings, generate_context
    from spl_uad_hf.fusion import Fusion
    from spl_uad_hf.model.architecture import Architecture, values_of

    tower = (
        {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
        if small
        else {}
    )
    clip = CLIPConfig(text_config=tower, vision_config=tower | {"patch_size": 16})
    torch.manual_seed(0)
    architecture = values_of(TrainingSettings.from_recipe(recipe), Architecture)
    model = SPLUADModel(SPLUADConfig(encoder_config=clip, **architecture))

    # A token a word, which is about what CLIP's own tokenizer gives.
    splitter = pre_tokenizers.Whitespace()
    words = sorted({word for word, _ in splitter.pre_tokenize_str(str(model.settings.descriptions))})
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words, 2)}, words[0]))
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = processors.TemplateProcessing("start $A end", None, [("start", 0), ("end", 1)])
    generate_context(model.encoder, PreTrainedTokenizerFast(tokenizer_object=tokenizer))
    model.fusion = Fusion(threshold_source="none: random weights, for timing")
    model.save_pretrained(folder)


def has_bfloat16() -> bool:
    import torch

    from spl_uad_hf.training.loop import choose_precision

    return choose_precision("auto", torch.device("cpu")) == "bf16"


def runtime(folder: Path, dtype: str = "float32") -> Job:
    from spl_uad_hf.inference.runtimes import open_runtime

    return open_runtime(folder, device="cpu", dtype=dtype).branch_logits


def literal(folder: Path) -> Job:
    import speed_literal
    import torch

    from spl_uad_hf import SPLUADModel

    model = SPLUADModel.from_pretrained(folder)
    heads = {family: branch.head for family, branch in model.branches().items()}
    vectors = {
        family: (head.class_features[1:] - head.class_features[0]) / head.space.temperature
        for family, head in heads.items()
    }
    return torch.inference_mode()(
        lambda pixels: speed_literal.branch_logits(model, vectors, torch.from_numpy(pixels)).numpy()
    )


def plain(folder: Path) -> Job:
    import speed_literal
    import torch

    from spl_uad_hf import SPLUADModel

    model = SPLUADModel.from_pretrained(folder)
    return torch.inference_mode()(lambda pixels: speed_literal.plain_features(model, torch.from_numpy(pixels)).numpy())


def training_step(folder: Path, is_literal: bool) -> Job:
    """Forward, backward and Adam on a batch as the sampler draws it: half live, and a quarter of each family."""
    import speed_literal
    import torch

    from spl_uad_hf import SPLUADModel
    from spl_uad_hf.labels import FAMILIES, UNKNOWN_FAMILY
    from spl_uad_hf.model.losses import UNKNOWN_TYPE
    from spl_uad_hf.training.batches import Part, Sample
    from spl_uad_hf.training.feature_cache import Face
    from spl_uad_hf.training.loop import Objective

    model = SPLUADModel.from_pretrained(folder, is_trainable=True).train()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-6)
    objective, mixed = Objective(model, FAMILIES, None), has_bfloat16()

    def step(pixel_values: np.ndarray) -> None:
        pixels = torch.from_numpy(pixel_values)
        families = [(UNKNOWN_FAMILY, 0, UNKNOWN_FAMILY, 1)[row % 4] for row in range(len(pixels))]
        if is_literal:
            loss = speed_literal.loss(model, pixels, torch.tensor(families) != UNKNOWN_FAMILY, torch.tensor(families))
        else:
            samples = [
                Sample(Face(str(row), pixel_values[row]), family != UNKNOWN_FAMILY, family, UNKNOWN_TYPE)
                for row, family in enumerate(families)
            ]
            with torch.autocast("cpu", enabled=mixed):
                loss = objective(Part(samples, [], len(samples)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def matrix_multiply(dtype: str) -> Job:
    """One large product, whose speed stands for the machine's peak in that type."""
    rows, inner, columns = MATRIX
    if dtype == "bfloat16":
        import torch

        left, right = torch.randn(rows, inner).bfloat16(), torch.randn(inner, columns).bfloat16()
        return lambda _: (left @ right).shape

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from onnx import helper, numpy_helper

    from spl_uad_hf.cores import count_cores

    operator, kinds = ("MatMulInteger", ("uint8", "int8")) if dtype == "int8" else ("MatMul", (dtype, dtype))
    inputs, weight = np.ones((rows, inner), kinds[0]), np.ones((inner, columns), kinds[1])
    graph = helper.make_graph(
        [helper.make_node(operator, ["inputs", "weight"], ["outputs"])],
        operator,
        [helper.make_tensor_value_info("inputs", helper.np_dtype_to_tensor_dtype(inputs.dtype), inputs.shape)],
        [helper.make_empty_tensor_value_info("outputs")],
        [numpy_helper.from_array(weight, "weight")],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda _: session.run(None, {"inputs": inputs})[0].shape
