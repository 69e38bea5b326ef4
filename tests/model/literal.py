"""Equations 1 to 5 written out, through transformers' own towers. It shares no code with the fast path."""

import copy
import math

import torch
from torch.func import functional_call
from torch.nn import functional

CLIP_NAMES = {
    "query": "self_attn.q_proj",
    "value": "self_attn.v_proj",
    "attention_norm": "layer_norm1",
    "mlp_norm": "layer_norm2",
}
DINO_NAMES = {"query": "attention.q_proj", "value": "attention.v_proj", "attention_norm": "norm1", "mlp_norm": "norm2"}


def literal_branch_logits(model, tokenizer, pixels):
    return torch.stack([_log_odds(model, tokenizer, pixels, family) for family in ("physical", "digital")], dim=-1)


def _log_odds(model, tokenizer, pixels, family):
    encoder, is_clip = model.encoder, model.encoder.config.model_type == "clip"
    text = encoder.text_model.branch(family)
    described = model.settings.descriptions[family]
    classes = []
    for name in ["live", *(name for name in described if name != "live")]:
        features = torch.stack([_text_feature(encoder, text, tokenizer, sentence) for sentence in described[name]])
        classes.append(functional.normalize(functional.normalize(features, dim=-1).mean(0), dim=0))
    classes = torch.stack(classes)
    if not is_clip:
        classes = (classes - text.class_embeddings.mean(0)) @ text.projection.T

    if model.architecture.close_up_width:
        wide, close_up = pixels.chunk(2, dim=-1)
        pixels = close_up if family == "digital" else functional.interpolate(wide, scale_factor=0.75, mode="bilinear")
    image = _image_feature(model, encoder.vision_model.branch(family), pixels, is_clip)
    temperature = 1 / (encoder.logit_scale if is_clip else text.logit_scale).exp()
    log_p = (functional.cosine_similarity(image[:, None], classes[None], dim=-1) / temperature).log_softmax(-1)  # (1)
    return log_p[:, 1:].logsumexp(-1) - math.log(len(classes) - 1) - log_p[:, 0]


def _tokens(context, prompts):
    parts = (
        [] if context.weight is None else [torch.stack([context.weight @ centre for centre in context.centres])]
    )  # (2, 3)
    return torch.cat([*parts, prompts])[None]


def _text_feature(encoder, text, tokenizer, sentence):
    """One unpadded sentence through the stock tower, with hooks that write equation 4's input into each block."""
    tower, is_clip = encoder.text_model.base_layer, encoder.config.model_type == "clip"
    ids, slots = tokenizer(sentence)["input_ids"], _tokens(text.context, text.prompts[0]).shape[1]

    def write_prompts(prompts):
        def hook(_, args):
            hidden = args[0]
            return torch.cat([hidden[:, :1], _tokens(text.context, prompts), hidden[:, 1 + slots :]], dim=1), *args[1:]

        return hook

    layers = tower.encoder.layers if is_clip else tower.encoder.layer
    hooks = [
        layer.register_forward_pre_hook(write_prompts(own)) for layer, own in zip(layers, text.prompts, strict=False)
    ]
    output = tower(input_ids=torch.tensor([[ids[0], *[7] * slots, *ids[1:]]]))
    for hook in hooks:
        hook.remove()
    if is_clip:
        return encoder.text_projection(output.pooler_output[0])
    return output.last_hidden_state[0, [0, *range(1 + slots, len(ids) + slots)]].mean(0)


def _image_feature(model, branch, pixels, is_clip):
    tower, architecture = copy.deepcopy(model.encoder.vision_model.base_layer), model.architecture
    states = [tower.pre_layrnorm(tower.embeddings(pixels, True)) if is_clip else tower.embeddings(pixels)]
    for index, layer in enumerate(
        (tower.encoder.layers if is_clip else tower.encoder.layer)[: architecture.num_blocks]
    ):
        hidden = states[-1]
        if index < architecture.first_prompted_block:
            states.append(layer(hidden, None))
            continue
        tuning = branch.blocks[str(index)]
        tokens = _tokens(branch.context, tuning.prompts).expand(len(hidden), -1, -1)
        weights = _tuned_weights(layer, tuning, CLIP_NAMES if is_clip else DINO_NAMES)
        output = functional_call(layer, weights, (torch.cat([hidden, tokens], dim=1), None))  # (5)
        states.append(output[:, : hidden.shape[1]])
    last = (tower.post_layernorm if is_clip else tower.layernorm)(states[-1][:, 0])
    last = model.encoder.visual_projection(last) if is_clip else last
    return _read_out(branch.readout, architecture, states, last, is_clip)


def _tuned_weights(layer, tuning, names):
    weights = {}
    for part, change in tuning.changes.items():
        frozen = layer.get_submodule(names[part])
        if part.endswith("norm"):
            weights |= {
                f"{names[part]}.weight": frozen.weight + change.weight,
                f"{names[part]}.bias": frozen.bias + change.bias,
            }
        else:
            weights[f"{names[part]}.weight"] = frozen.weight + change.up @ change.down
    return weights


def _read_out(readout, architecture, states, last, is_clip):
    inputs = []
    for place in architecture.readout_blocks:
        tokens = functional.layer_norm(states[place], states[place].shape[-1:])
        inputs += [tokens[:, 0], tokens[:, 1:].mean(1)]
    if is_clip and not inputs:
        return last
    inputs, layer = torch.cat(inputs if is_clip else [*inputs, last], dim=-1), readout.pooled
    evidence = layer.gain * ((inputs - layer.mean) / layer.std) @ layer.weight.T
    return last + evidence @ readout.widen.T if is_clip else readout.origin + evidence
