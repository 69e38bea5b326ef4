"""One family's way from pixel values to log-odds: its crop, the frozen blocks, its own blocks, readout and head."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from spl_uad_hf.errors import DataError, ModelError
from spl_uad_hf.labels import DIGITAL, LIVE
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.backbones.base import Backbone, ImageTower
from spl_uad_hf.model.blocks import Block, Prompts, Step, Trace
from spl_uad_hf.model.heads import HEADS
from spl_uad_hf.model.prompts import ImageBranch, TextBranch
from spl_uad_hf.model.readout import LAST_PATCHES, STYLE, Features, highest_third, read_out

HIDDEN = "hidden"  # The tokens that the next block takes.
PLAIN = "plain"  # The backbone's own pooled feature, which the consistency loss pulls toward.
# Beside a close-up with no size of its own, the wide crop is shrunk by this. A saved model's weights depend on it.
WIDE_SCALE = 0.75
CPU_CHUNK = 2  # More faces at once fall out of the processor's cache, and run slower.

# Runs one block, and may record it or save memory.
Runner = Callable[[Block, Tensor], Tensor]


def run_block(block: Block, hidden: Tensor) -> Tensor:
    return block(hidden)


class Trunk:
    """The part of a branch that training never changes: its crop, the embedding and the frozen blocks.

    Branches whose trunks have the same `name` share one pass, and training can cache it.
    """

    def __init__(self, tower: ImageTower, architecture: Architecture, crop: CropSettings, family: str) -> None:
        self.architecture, self.crop, self.has_class_token = architecture, crop, tower.has_class_token
        self.left, self.side = crop.squares[-1 if family == DIGITAL else 0]
        self.size = self.side
        if crop.close_up_width and not crop.close_up_size and family != DIGITAL:
            self.size = max(1, int(WIDE_SCALE * self.side / tower.patch_size)) * tower.patch_size

        depth = architecture.depth
        # A last block that nobody reads need only give the class token.
        self.num_whole = depth - (tower.has_class_token and not architecture.is_read(depth))
        top = min(architecture.num_frozen_blocks, self.num_whole)
        self.blocks, self.plain_blocks = tower.blocks[:top], tower.blocks[top:depth]
        self.embed: Step = tower.embed
        self.decode: Step = nn.Identity()  # Where the blocks work in another basis, it leads back to the backbone's.
        self.pool = tower.pool

    def name(self, with_plain: bool = False) -> str:
        """Return a text that is the same wherever one backbone gives the same features."""
        own, top = self.architecture, len(self.blocks)
        reads: list[object] = [
            [place for place in own.readout_blocks if place <= top],
            own.face_windows,
            own.patch_block,
        ]
        reads += [LAST_PATCHES] * own.scores_patches_at(top)
        reads += [(STYLE, own.depth)] * (own.classifier == "cfpl")
        return repr((self.left, self.side, self.size, top, *reads, own.close_up_width, with_plain and own.depth))

    def __call__(self, pixel_values: Tensor, with_plain: bool = False, run: Runner = run_block) -> Features:
        features = self.climb({HIDDEN: self.embed(self.own_pixels(pixel_values))}, self.blocks, 0, run)
        if with_plain:
            with torch.no_grad():
                features[PLAIN] = self.pooled(features[HIDDEN], self.plain_blocks)
        return features

    def own_pixels(self, pixel_values: Tensor) -> Tensor:
        """Return the branch's own square of each face."""
        height, width = pixel_values.shape[-2:]
        # The towers would stretch their positions to any size, and give a score that means nothing.
        if (height, width) != self.crop.input_shape[1:]:
            sizes = " and ".join(dict.fromkeys(f"{side} x {side}" for side in self.crop.sizes))
            wanted = f"two crops of {sizes} side by side" if self.crop.close_up_width else f"one crop of {sizes}"
            raise DataError(
                f"This model takes {wanted}, but pixel_values are {width} x {height}. "
                "Make them with the model's own image processor."
            )
        square = pixel_values[..., : self.side, self.left : self.left + self.side]
        if self.size == self.side:
            return square
        return functional.interpolate(square, (self.size, self.size), mode="bilinear")

    def climb(self, features: Features, blocks: Sequence[Block], start: int, run: Runner) -> Features:
        """Run `blocks`, of which the first comes after `start` others, and keep what the readout will need."""
        features = dict(features)
        for place, block in enumerate(blocks, start + 1):
            features[HIDDEN] = run(block, features[HIDDEN])
            if self.architecture.is_read(place):
                features |= read_out(self.decode(features[HIDDEN]), place, self.architecture, self.has_class_token)
        return features

    def pooled(self, hidden: Tensor, last_blocks: Sequence[Block], run: Runner = run_block) -> Tensor:
        """Run the last blocks, and return the tower's feature."""
        hidden = self.decode(hidden)
        for block in last_blocks:
            is_enough = block is last_blocks[-1] and self.has_class_token and not isinstance(run, Trace)
            hidden = block.class_token(hidden) if is_enough else run(block, hidden)
        return self.pool(hidden)


class Faces:
    """A batch of faces, which passes through each trunk once. Training's subclass reads that pass from a cache."""

    def __init__(self, pixel_values: Tensor) -> None:
        self._pixel_values = pixel_values
        self._passed: dict[str, Features] = {}

    def __len__(self) -> int:
        return len(self._pixel_values)

    def through(self, trunk: Trunk, with_plain: bool = False, rows: Tensor | None = None) -> Features:
        """Return what a trunk gives for these rows, by default for all."""
        if rows is not None:
            return trunk(self._pixel_values[rows], with_plain)
        if (name := trunk.name(with_plain)) not in self._passed:
            self._passed[name] = trunk(self._pixel_values, with_plain)
        return self._passed[name]


class BranchOutput(NamedTuple):
    """What a branch makes of some faces.

    Attributes:
        type_logits: Each type's (faces, types) log-odds against live.
        image_drift: How far each image feature is from the frozen one.
        picture_logits: The head's part of `type_logits`, without the patches'. (faces, 1) where one serves all types.
        patch_logits: (faces, patches, 1), row by row, where the model scores patches.
        match_logits: CFPL-FAS's (faces, 2) log-odds that the content prompt belongs to the live and the attack text.
    """

    type_logits: Tensor
    image_drift: Tensor
    picture_logits: Tensor
    patch_logits: Tensor | None = None
    match_logits: Tensor | None = None

    @property
    def log_odds(self) -> Tensor:
        """`z`: the log-mean-exp over the types."""
        return self.type_logits.logsumexp(-1) - math.log(self.type_logits.shape[-1])

    def take(self, rows: Tensor) -> "BranchOutput":
        return BranchOutput._make(values if values is None else values[rows] for values in self)


class Branch:
    """A branch with all that no picture changes computed once: its prompts' keys and values, and its text features.

    It holds for one state of the adapter's weights.
    """

    def __init__(self, encoder: PreTrainedModel, crop: CropSettings, family: str, sample_descriptions: bool) -> None:
        backbone = Backbone.of(encoder)
        image: ImageBranch = encoder.vision_model.branch(family)
        text: TextBranch = encoder.text_model.branch(family)
        if not text.token_counts.all():
            raise ModelError(
                "This adapter has no descriptions yet. Build the model with SPLUADModel.from_backbone, "
                "or call generate_context(model.encoder, tokenizer)."
            )
        self.architecture = image.architecture
        self.types = [name for owner, name in text.classes if owner == family and name != LIVE]
        self.trunk = Trunk(backbone.image, image.architecture, crop, family)
        blocks: list[Block] = image(backbone.image.blocks)
        self.blocks = blocks[len(self.trunk.blocks) : self.trunk.num_whole]
        self.last_blocks = blocks[self.trunk.num_whole :]
        self.projection, self.readout = backbone.image_projection, image.readout
        self.head = HEADS[image.architecture.classifier](backbone, text, family, sample_descriptions)

    def __call__(self, frozen: Features, run: Runner = run_block) -> BranchOutput:
        """Go on from what the trunk gave."""
        return self._finish(self._climb(frozen, self.blocks, run), run)

    def runs_with(self, other: "Branch") -> bool:
        """Tell whether two branches differ in nothing but their prompts, up to their last blocks."""
        own = self.architecture
        is_tuned = own.lora_rank or own.tune_layer_norms
        return own == other.architecture and self.trunk.name() == other.trunk.name() and not is_tuned

    @staticmethod
    def run_together(branches: Sequence["Branch"], frozen: Features) -> list[BranchOutput]:
        """Run such branches as one batch. They also share the first block's queries, keys and values."""
        blocks = [_stacked(row) for row in zip(*(branch.blocks for branch in branches), strict=True)]
        features = branches[0]._climb(frozen, blocks, run_block)
        differs = any(block.prompts is not None for block in blocks)
        own = [name for name, tensor in features.items() if differs and tensor is not frozen.get(name)]
        return [
            branch._finish(features | {name: features[name][number] for name in own}, run_block)
            for number, branch in enumerate(branches)
        ]

    @torch.no_grad()
    def fit_readout(self, frozen: Features) -> None:
        """Standardise the readout by the statistics of these faces."""
        features = self._climb(frozen, self.blocks, run_block)
        self.readout.fit(features, self._last(self.trunk.pooled(features[HIDDEN], self.last_blocks)))

    def _climb(self, frozen: Features, blocks: Sequence[Block], run: Runner) -> Features:
        return self.trunk.climb(frozen, blocks, len(self.trunk.blocks), run)

    def _last(self, pooled: Tensor) -> Tensor:
        return self.projection(pooled) if self.readout.is_aligned else pooled

    def _finish(self, features: Features, run: Runner) -> BranchOutput:
        pooled = self.trunk.pooled(features[HIDDEN], self.last_blocks, run)
        last, readout, patch_logits = self._last(pooled).float(), self.readout, None
        head, last, matches = self.head.given(features, last)
        # The score is a small difference of cosines, which half precision would round away.
        with torch.autocast(pooled.device.type, enabled=False):
            by_head = head(readout(features, last))
            type_logits = picture = by_head if readout.score is None else readout.score(readout.joined(features, last))
            if readout.patch_scores is not None:
                patch_logits = readout.patch_scores(features[LAST_PATCHES])
                type_logits = (picture + highest_third(patch_logits).mean(1)) / 2
            if readout.score is not None:
                # The head shares the odds out among the types, and leaves their mean as it is.
                type_logits = type_logits + by_head.log_softmax(-1) + math.log(len(self.types))
        if PLAIN not in features:
            return BranchOutput(type_logits, torch.zeros_like(type_logits[:, 0]), picture, patch_logits, matches)
        prompted, plain = (
            functional.normalize(self.projection(each).float(), dim=-1) for each in (pooled, features[PLAIN])
        )
        return BranchOutput(type_logits, (prompted - plain).abs().mean(-1), picture, patch_logits, matches)


def _stacked(blocks: Sequence[Block]) -> Block:
    prompts = [block.prompts for block in blocks if block.prompts is not None]
    return blocks[0].changed(prompts=Prompts(*map(torch.stack, zip(*prompts, strict=True)))) if prompts else blocks[0]
