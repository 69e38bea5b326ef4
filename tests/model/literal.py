"""Equations 1 to 5 written out, through transformers' own towers. It shares no code with the fast path."""

import copy
import math

import torch
from torch.func import functional_call
from torch.nn import functional

MLP_NAMES = {"fc1": "mlp.fc1", "fc2": "mlp.fc2"}
CLIP_NAMES = MLP_NAMES | {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.out_proj",
    "attention_norm": "layer_norm1",
    "mlp_norm": "layer_norm2",
}
DINO_NAMES = MLP_NAMES | {
    "query": "attention.q_proj",
    "key": "attention.k_proj",
    "value": "attention.v_proj",
    "output": "attention.o_proj",
    "attention_norm": "norm1",
    "mlp_norm": "norm2",
}
# Beside, below, and the two spreads: in crop widths, and with a close-up in face widths.
WINDOWS = [(0, -0.06, 0.14, 0.06), (0, 0.03, 0.08, 0.08), (0, 0.16, 0.1, 0.08)]
CLOSE_UP_WINDOWS = [(0.19, -0.11, 0.085, 0.075), (0, 0.1, 0.085, 0.08), (0, 0.29, 0.12, 0.07), (0, 0.05, 0.25, 0.3)]


def literal_branch_logits(model, tokenizer, pixels):
    logits = []
    for family in ("physical", "digital"):
        log_p = literal_log_probabilities(model, tokenizer, pixels, family)
        logits.append(log_p[:, 1:].logsumexp(-1) - math.log(log_p.shape[1] - 1) - log_p[:, 0])
    return torch.stack(logits, dim=-1)


def literal_log_probabilities(model, tokenizer, pixels, family):
    """Of live, and then of the family's types in alphabetical order."""
    encoder, kind = model.encoder, model.encoder.config.model_type
    text, described = encoder.text_model.branch(family), model.config.descriptions[family]
    image, patches, pooled = _image_feature(model, family, _own_square(model, family, pixels), kind)
    if model.config.classifier == "linear":
        return functional.pad(image.expand(-1, len(described) - 1), (1, 0)).log_softmax(-1)

    classes = []
    for name in ["live", *sorted(described.keys() - {"live"})]:
        features = torch.stack([_text_feature(encoder, text, tokenizer, each, kind) for each in described[name]])
        classes.append(functional.normalize(functional.normalize(features, dim=-1).mean(0), dim=0))
    classes, is_aligned = torch.stack(classes), kind in ("clip", "siglip")
    if not is_aligned:
        classes = (classes - text.class_embeddings.mean(0)) @ text.projection.T
    temperature = 1 / (encoder.logit_scale if is_aligned else text.logit_scale).exp()
    logits = functional.cosine_similarity(image[:, None], classes[None], dim=-1) / temperature
    readout, by_type = encoder.vision_model.branch(family).readout, logits[:, 1:] - logits[:, :1]
    odds = _linear_score(readout.score, pooled)[:, None] if readout.score else by_type
    if readout.patch_scores:
        scores = _linear_score(readout.patch_scores, patches)
        highest = scores.sort(descending=True).values[:, : math.ceil(scores.shape[1] / 3)].mean(1, keepdim=True)
        odds = (odds + highest) / 2
    if readout.score:
        odds = odds + (by_type.softmax(-1) * by_type.shape[1]).log()
    return functional.pad(odds, (1, 0)).log_softmax(-1)  # (1)


def _linear_score(scorer, features):
    linear = scorer.linear
    return linear.gain * ((features - linear.mean) / linear.std) @ linear.weight[0] + 10 * scorer.bias


def _own_square(model, family, pixels):
    crop = model.crop
    if not crop.close_up_width:
        return pixels
    if family == "digital":
        return pixels[..., : crop.close_up_size, crop.image_size :]
    wide = pixels[..., : crop.image_size, : crop.image_size]
    return wide if crop.close_up_size else functional.interpolate(wide, scale_factor=0.75, mode="bilinear")


def _tokens(context, prompts):
    centres = [] if context.weight is None else [context.weight @ centre for centre in context.centres]  # (2, 3)
    tokens = [*centres, *([] if prompts is None else prompts)]
    return torch.stack(tokens)[None] if tokens else torch.zeros(1, 0, context.tower_width)


def _text_feature(encoder, text, tokenizer, sentence, kind):
    """One sentence through the stock tower, with hooks that write equation 4's input into each block."""
    tower, start = encoder.text_model.base_layer, int(kind != "siglip")
    layers = tower.encoder.layers if kind in ("clip", "siglip") else tower.encoder.layer
    layers = layers[text.first :]
    prompts = [None] * text.depth if text.prompts is None else text.prompts
    ids, slots = tokenizer(sentence)["input_ids"], _tokens(text.context, prompts[0]).shape[1]

    def write_prompts(own):
        def hook(_, args):
            hidden, tokens = args[0], _tokens(text.context, own)
            return torch.cat([hidden[:, :start], tokens, hidden[:, start + slots :]], dim=1), *args[1:]  # (4)

        return hook

    hooks = [layer.register_forward_pre_hook(write_prompts(own)) for layer, own in zip(layers, prompts, strict=False)]
    padding = [1] * (tower.config.max_position_embeddings - slots - len(ids)) if kind == "siglip" else []
    output = tower(input_ids=torch.tensor([[*ids[:start], *ids[:1] * slots, *ids[start:], *padding]]))
    for hook in hooks:
        hook.remove()
    if kind in ("clip", "siglip"):
        return encoder.text_projection(output.pooler_output[0]) if kind == "clip" else output.pooler_output[0]
    return output.last_hidden_state[0, [0, *range(1 + slots, len(ids) + slots)]].mean(0)


def _image_feature(model, family, pixels, kind):
    tower, branch = copy.deepcopy(model.encoder.vision_model.base_layer), model.encoder.vision_model.branch(family)
    is_dino, architecture = kind not in ("clip", "siglip"), branch.architecture
    hidden = tower.embeddings(pixels) if is_dino else tower.embeddings(pixels, True)
    states = [tower.pre_layrnorm(hidden) if kind == "clip" else hidden]
    layers = tower.encoder.layer if is_dino else tower.encoder.layers
    for index, layer in enumerate(layers[: architecture.num_blocks]):
        hidden, weights = states[-1], {}
        if str(index) in branch.blocks:
            weights = _tuned_weights(layer, branch.blocks[str(index)], DINO_NAMES if is_dino else CLIP_NAMES)
        if index >= architecture.first_prompted_block:
            tokens = _tokens(branch.context, branch.blocks[str(index)].prompts).expand(len(hidden), -1, -1)
            hidden = torch.cat([hidden, tokens], dim=1)  # (5)
        states.append(functional_call(layer, weights, (hidden, None))[:, : states[0].shape[1]])
    if kind == "siglip":
        last = tower.head(tower.post_layernorm(states[-1]))
    else:
        last = (tower.layernorm if is_dino else tower.post_layernorm)(states[-1][:, 0])
    is_aligned = not is_dino and architecture.classifier != "linear"
    last = model.encoder.visual_projection(last) if kind == "clip" and is_aligned else last

    inputs, last_patches = [], functional.layer_norm(states[-1], states[-1].shape[-1:])[:, int(kind != "siglip") :]
    for place in architecture.readout_blocks:
        tokens = functional.layer_norm(states[place], states[place].shape[-1:])
        patches = tokens if kind == "siglip" else tokens[:, 1:]
        inputs += [patches.mean(1)] if kind == "siglip" else [tokens[:, 0], patches.mean(1)]
        inputs += _windows(patches, model.crop.close_up_width) if architecture.face_windows else []
    if is_aligned and not inputs:
        return last, last_patches, last
    readout, pooled = branch.readout, torch.cat([*inputs, last], dim=-1)
    inputs = torch.cat(inputs, dim=-1) if is_aligned else pooled
    if readout.score:
        inputs, last = inputs.detach(), last.detach()
    evidence = readout.pooled.gain * ((inputs - readout.pooled.mean) / readout.pooled.std) @ readout.pooled.weight.T
    return last + evidence @ readout.widen.T if is_aligned else readout.origin + evidence, last_patches, pooled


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


def _windows(patches, close_up_width):
    """Each is a mean of the patches, weighed by a Gaussian and its mirror image."""
    side, pooled = math.isqrt(patches.shape[1]), []
    centres = [(index + 0.5) / side - 0.5 for index in range(side)]
    for window in CLOSE_UP_WINDOWS if close_up_width else WINDOWS:
        aside, below, wide, tall = (value / (close_up_width or 1) for value in window)
        distances = [((abs(x) - aside) / wide) ** 2 + ((y - below) / tall) ** 2 for y in centres for x in centres]
        weights = torch.tensor([math.exp(-distance / 2) for distance in distances])
        pooled.append((weights[:, None] * patches).sum(1) / weights.sum())
    return pooled
