"""What one branch adds to each tower: equations 4 and 5, and its changes to the image tower's layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn import functional

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import FAMILIES, LIVE
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.backbones.base import Backbone, TextTower
from spl_uad_hf.model.blocks import LINEAR_LAYERS, Block
from spl_uad_hf.model.conditioning import ClassFreePrompts, bottleneck
from spl_uad_hf.model.configuration import DetectorSettings
from spl_uad_hf.model.context import Context, new_prompts
from spl_uad_hf.model.descriptions import attack_types
from spl_uad_hf.model.readout import Readout

MAX_TOKENS = 128
INITIAL_LOGIT_SCALE = 10.0
LORA_NAME = "branch"
LORA_LAYERS = {"query-value": ("query", "value"), "all-linear": LINEAR_LAYERS}


def run_text_tower(
    tower: TextTower, token_ids: Tensor, mask: Tensor, prompts: Sequence[Tensor] = (), first: int = 0
) -> tuple[Tensor, Tensor]:
    """Return the last hidden states of the sentences' own tokens, and their pool.

    `prompts` holds (K + M, width) for some blocks from `first` on: the context, and that block's own prompts.
    """
    hidden, mask = embed_text(tower, token_ids, mask, len(prompts[0]) if prompts else 0, first)
    return run_text_blocks(tower, hidden, mask, prompts, first)


def embed_text(tower: TextTower, token_ids: Tensor, mask: Tensor, slots: int, first: int) -> tuple[Tensor, Tensor]:
    """Return the input of block `first` and its mask, with room for this many prompts."""
    start = tower.num_start_tokens
    # Placeholders hold the prompts' positions before the words: a causal tower would never see them later.
    token_ids = torch.cat([token_ids[:, :start], token_ids[:, :1].expand(-1, slots), token_ids[:, start:]], dim=1)
    token_ids, mask = tower.pad(token_ids, functional.pad(mask, (slots, 0), value=True))
    hidden = tower.model.embeddings(input_ids=token_ids)
    for block in tower.blocks[:first]:
        hidden = block(hidden, _attention_bias(mask, tower.is_causal, hidden.dtype))
    return hidden, mask


def run_text_blocks(
    tower: TextTower, hidden: Tensor, mask: Tensor, prompts: Sequence[Tensor] = (), first: int = 0
) -> tuple[Tensor, Tensor]:
    """Go on from `embed_text`. A block's prompts may also be (sentences, K + M, width)."""
    start, slots = tower.num_start_tokens, prompts[0].shape[-2] if prompts else 0
    bias = _attention_bias(mask, tower.is_causal, hidden.dtype)
    for place, block in enumerate(tower.blocks[first:]):
        if place < len(prompts):
            own = prompts[place].to(hidden.dtype).expand(hidden.shape[0], -1, -1)
            # Equation 4: [start token, context, prompts, words, end token].
            hidden = torch.cat([hidden[:, :start], own, hidden[:, start + slots :]], dim=1)
        hidden = block(hidden, bias)
    hidden = torch.cat([hidden[:, :start], hidden[:, start + slots :]], dim=1)
    return hidden, tower.pool(hidden, mask[:, slots:])


class TextBranch(nn.Module):
    """The context, the prompts, and the descriptions as tokens.

    Tokens are saved, so a saved model needs no tokenizer. `generate_context` fills every buffer.
    """

    token_ids: Tensor
    token_counts: Tensor
    frozen_features: Tensor
    class_embeddings: Tensor

    def __init__(self, settings: DetectorSettings, name: str, backbone: Backbone) -> None:
        super().__init__()
        tower, text_width = backbone.text, backbone.text_width
        self.classes = {
            (family, kind): settings.descriptions[family][kind]
            for family in FAMILIES
            if settings.branch_of(family) == name
            for kind in (LIVE, *attack_types(settings.descriptions, family))
        }
        self.sentences = sorted({sentence for sentences in self.classes.values() for sentence in sentences})
        self.register_buffer(
            "token_ids", torch.zeros(len(self.sentences), min(tower.max_tokens, MAX_TOKENS), dtype=torch.int32)
        )
        self.register_buffer("token_counts", torch.zeros(len(self.sentences), dtype=torch.int32))
        self.register_buffer("frozen_features", torch.zeros(len(self.sentences), text_width))
        self.register_buffer("class_embeddings", torch.zeros(len(self.classes), text_width))

        is_used = not settings.is_linear
        self.first, self._below = settings.first_prompted_text_block, dict[Any, tuple[Tensor, Tensor]]()
        if (above := len(tower.blocks) - self.first) < 1:
            raise SettingsError(
                f"first_prompted_text_block is {self.first}, and the text tower has {len(tower.blocks)} blocks. "
                "Give less than that."
            )
        self.depth = min(settings.text_prompt_depth or above, above)
        self.context = Context(settings.context_tokens("text") * is_used, text_width, tower.width)
        self.prompts = new_prompts(self.depth, settings.num_text_prompts * is_used, tower.width)
        self.num_slots = len(self.context.centres) + settings.num_text_prompts * is_used

        owns_projection = is_used and not backbone.is_aligned
        self.projection = (
            nn.Parameter(torch.randn(settings.projection_dim, text_width) * text_width**-0.5)
            if owns_projection
            else None
        )
        self.logit_scale = nn.Parameter(torch.tensor(math.log(INITIAL_LOGIT_SCALE))) if owns_projection else None

        self.conditioning: nn.Module | None = None
        if settings.classifier == "cocoop":
            self.conditioning = bottleneck(text_width if backbone.is_aligned else backbone.image.width, tower.width)
        elif settings.classifier == "cfpl":
            self.conditioning = ClassFreePrompts(settings.num_text_prompts, backbone)

    def forward(self) -> list[Tensor]:
        """Return what `run_text_tower` takes as `prompts`."""
        context = self.context()
        if self.prompts is None:
            return [context] * self.depth
        return [torch.cat([context, own]) for own in self.prompts]

    def encode(self, backbone: Backbone, sentences: list[str], with_prompts: bool = True) -> Tensor:
        """Return the normalised features of some of this branch's sentences."""
        if with_prompts:
            _, pooled = run_text_blocks(backbone.text, *self.embed(backbone.text, sentences), self(), self.first)
        else:
            _, pooled = run_text_tower(backbone.text, *self.tokens_of(sentences))
        return functional.normalize(backbone.text_projection(pooled).float(), dim=-1)

    def embed(self, tower: TextTower, sentences: list[str]) -> tuple[Tensor, Tensor]:
        """Return what `embed_text` gives for the first prompted block. The frozen pass below it is kept."""
        if not self.first:
            return embed_text(tower, *self.tokens_of(sentences), self.num_slots, 0)
        weight = next(tower.model.parameters())
        state = (weight.data_ptr(), weight.dtype, torch.is_autocast_enabled(weight.device.type))
        if (below := self._below.get(state)) is None:
            with torch.inference_mode(False), torch.no_grad():
                below = embed_text(tower, *self.tokens_of(self.sentences), self.num_slots, self.first)
            self._below = {state: below}
        rows = [self.sentences.index(sentence) for sentence in sentences]
        return below[0][rows], below[1][rows]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._below = {}  # The tokens may change, and the tower too.
        super()._load_from_state_dict(*args, **kwargs)

    def tokens_of(self, sentences: list[str]) -> tuple[Tensor, Tensor]:
        """Return ids and the mask of real tokens, with no padding past the longest of these sentences."""
        rows = [self.sentences.index(sentence) for sentence in sentences]
        counts = self.token_counts[rows]
        mask = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
        return self.token_ids[rows, : mask.shape[1]].long(), mask

    def class_means(self, features: Tensor, classes: list[list[str]]) -> Tensor:
        """Average features, which have a row for each of `sentences`, over each class's own."""
        return torch.stack([features[[self.sentences.index(sentence) for sentence in own]].mean(0) for own in classes])

    def embeddings_of(self, family: str) -> Tensor:
        """Return the frozen embeddings of live and of a family's types."""
        return self.class_embeddings[[row for row, (owner, _) in enumerate(self.classes) if owner == family]]


class ImageBranch(nn.Module):
    """The context, what the branch adds to each block, and the readout. `architecture` is the branch's own."""

    def __init__(self, architecture: Architecture, backbone: Backbone) -> None:
        super().__init__()
        self.architecture, width = architecture, backbone.image.width
        is_prompted = architecture.first_prompted_block < architecture.depth
        self.context = Context(architecture.context_tokens("image") * is_prompted, backbone.text_width, width)
        places = range(architecture.num_frozen_blocks, architecture.depth)
        self.blocks = nn.ModuleDict(
            {str(place): BlockTuning(architecture, place, backbone.image.blocks[place]) for place in places}
        )
        self.readout = Readout(architecture, backbone)

    def forward(self, blocks: Sequence[Block]) -> list[Block]:
        """Return the tower's blocks as this branch runs them, up to its depth."""
        context, frozen = self.context(), blocks[: self.architecture.num_frozen_blocks]
        return [*frozen, *(tuning(blocks[int(place)], context) for place, tuning in self.blocks.items())]


class BlockTuning(nn.Module):
    """One block's prompts, and its changes to the frozen layers, named as the parts of `Block`."""

    def __init__(self, architecture: Architecture, place: int, frozen: Block) -> None:
        super().__init__()
        width = frozen.query.in_features
        self.is_prompted = place >= architecture.first_prompted_block
        self.prompts = new_prompts(architecture.num_image_prompts * self.is_prompted, width)
        self.changes = nn.ModuleDict()
        if architecture.is_tuned(place) and architecture.lora_rank:
            for name in LORA_LAYERS[architecture.lora_layers]:
                self.changes[name] = LoRA(frozen.part(name), architecture.lora_rank)
        if architecture.is_tuned(place) and architecture.tune_layer_norms:
            self.changes.update({name: NormOffset(width) for name in ("attention_norm", "mlp_norm")})

    def forward(self, frozen: Block, context: Tensor) -> Block:
        # The changes come first, so that they reach the prompts' keys and values too.
        block = frozen.changed(**{name: change(frozen.part(name)) for name, change in self.changes.items()})
        if not self.is_prompted:
            return block
        # Equation 5: [class token, patches, context, prompts].
        return block.prompted(context if self.prompts is None else torch.cat([context, self.prompts]))


class LoRA(nn.Module):
    """A branch's weights for peft's LoRA layer around one linear layer.

    That layer stands beside the backbone and not in it: both branches wrap the same frozen layer, in any thread.
    """

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, frozen.in_features) * frozen.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(frozen.out_features, rank))
        self._built: tuple[Any, ...] = (None, None, None, None)  # Building one takes a millisecond.

    def forward(self, frozen: nn.Module) -> lora.Linear:
        *parts, layer = self._built
        if any(old is not new for old, new in zip(parts, (frozen, self.down, self.up), strict=True)):
            with torch.device("meta"):
                layer = lora.Linear(frozen, LORA_NAME, LoraConfig(), r=len(self.down), lora_alpha=len(self.down))
            for factor, weight in ((layer.lora_A[LORA_NAME], self.down), (layer.lora_B[LORA_NAME], self.up)):
                del factor.weight  # Under `DataParallel`, ours is no `Parameter`, and could not replace one.
                factor.weight = weight
            self._built = (frozen, self.down, self.up, layer)
        return layer


class NormOffset(nn.Module):
    """What a branch adds to a frozen LayerNorm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, frozen: nn.LayerNorm) -> "Norm":
        dtype = frozen.weight.dtype
        return Norm(frozen.weight + self.weight.to(dtype), frozen.bias + self.bias.to(dtype), frozen.eps)


@dataclass(frozen=True)
class Norm:
    """A LayerNorm whose weights are computed."""

    weight: Tensor
    bias: Tensor
    eps: float

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.layer_norm(inputs, self.weight.shape, self.weight, self.bias, self.eps)


def _attention_bias(mask: Tensor, is_causal: bool, dtype: torch.dtype) -> Tensor:
    """An explicit (batch, 1, tokens, tokens) mask: the only kind that sdpa and eager attention read alike."""
    allowed = mask[:, None, None, :].expand(-1, -1, mask.shape[1], -1)
    allowed = allowed.tril() if is_causal else allowed
    return torch.zeros(allowed.shape, dtype=dtype, device=mask.device).masked_fill(~allowed, -torch.inf)
