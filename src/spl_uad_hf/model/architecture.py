"""The settings that shape a model. No torch here: the command line lists them."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.labels import FAMILIES

SHARED_BRANCH = "shared"
# What `physical` and `digital` may set.
OWN_CROP = ("crop_width", "image_size")
OWN_PLACES = ("num_blocks", "first_prompted_block", "first_tuned_block", "readout_blocks", "patch_block")
OWN_SETTINGS = (*OWN_CROP, *OWN_PLACES, "lora_rank", "tune_layer_norms", "num_image_prompts", "face_windows")
# The rest shape the weights.
LOSS_SETTINGS = ("loss", "text_consistency_weight", "image_consistency_weight")
_AT_LEAST_ONE = (*OWN_CROP, "text_prompt_depth", "close_up_width", "num_patch_detectors", "projection_dim")


@dataclass(kw_only=True)
class Architecture:
    """What the adapter adds to the backbone. The defaults are the paper's model, but for its loss.

    A place in the image tower is the number of blocks passed, like an index into `hidden_states`. A fraction
    stands for that share of the blocks in use, so that one recipe fits any backbone: 1 is one block, and 1.0 is all.

    Attributes:
        num_context_tokens: K, the number of cluster centres that SCPG turns into context tokens.
        context: The towers that receive context tokens. "none" switches SCPG off.
        num_text_prompts: M for the text tower: each prompted block's own tokens.
        num_image_prompts: M for the image tower.
        text_prompt_depth: How many text blocks are prompted, from the first that is. By default, all.
        first_prompted_text_block: The text blocks take prompts from this place on. The pass below it is made once.
        num_blocks: Use only this many blocks of the image tower. By default, all.
        first_prompted_block: The image blocks take prompts from this place on. Below it and any LoRA, the pass is
            frozen, and branches that see one crop share it.
        first_tuned_block: LoRA and LayerNorm offsets begin at this place. By default, where the prompts do.
        readout_blocks: Places whose class token and mean patch token join a branch's image feature.
        close_up_width: Give the digital branch a crop of its own, this many face widths wide. An edit shows in the
            face's detail, and a print or a screen in what is around it. By default, both branches see one crop.
        face_windows: At `readout_blocks`, also pool the patches around the eyes, the nose and the mouth.
        patch_block: A place whose patches each pass through a small layer of local detectors.
        num_patch_detectors: The width of that layer.
        patch_loss_weight: Above 0, each patch of a branch's last block gets log-odds of its own, with a loss of this
            weight. The mean of the highest third is half of the branch's score.
        lora_rank: The rank of each branch's LoRA in the image blocks. 0 is none.
        lora_layers: The linear layers of a block that get it.
        tune_layer_norms: Give each branch offsets to the LayerNorms of image blocks.
        physical: What the physical branch has for itself, of crop_width, image_size (in pixels), num_blocks,
            first_prompted_block, first_tuned_block, readout_blocks, patch_block, lora_rank, tune_layer_norms,
            num_image_prompts and face_windows.
        digital: The same for the digital branch.
        classifier: "text" compares the picture with descriptions. "linear" is a plain head, with no text tower. With
            "linear+text", the plain head tells live from attack, and the descriptions only tell the types apart.
            "cocoop" and "cfpl" are the paper's baselines that prompt the text tower anew for each picture.
        projection_dim: The width in which towers that were never aligned are compared.
        shared_branch: One set of parameters serves both families, for comparison with two.
        loss: "cross_entropy" is equation 1's, over live and every type. "logistic" tells only live from attack.
            "squared" pulls each type's log-odds toward a fixed value for live faces and another for its attacks, which
            learns more from few pictures.
        text_consistency_weight: The L1 pull of prompted text features toward the frozen ones.
        image_consistency_weight: The same for image features.
    """

    num_context_tokens: int = 5
    context: Literal["both", "text", "image", "none"] = "both"
    num_text_prompts: int = 5
    num_image_prompts: int = 5
    text_prompt_depth: int | None = None
    first_prompted_text_block: int = 0
    num_blocks: int | float | None = None
    first_prompted_block: int | float = 0
    first_tuned_block: int | float | None = None
    readout_blocks: list[int | float] = field(default_factory=list)
    close_up_width: float | None = None
    face_windows: bool = False
    patch_block: int | float | None = None
    num_patch_detectors: int = 64
    patch_loss_weight: float = 0.0
    lora_rank: int = 0
    lora_layers: Literal["query-value", "all-linear"] = "query-value"
    tune_layer_norms: bool = False
    physical: dict[str, Any] = field(default_factory=dict)
    digital: dict[str, Any] = field(default_factory=dict)
    classifier: Literal["text", "linear", "linear+text", "cocoop", "cfpl"] = "text"
    projection_dim: int = 32
    shared_branch: bool = False
    loss: Literal["cross_entropy", "logistic", "squared"] = "logistic"
    text_consistency_weight: float = 20.0
    image_consistency_weight: float = 25.0

    def branch_of(self, family: str) -> str:
        """Return the name of the parameters that serve a family."""
        return SHARED_BRANCH if self.shared_branch else family

    def context_tokens(self, tower: Literal["text", "image"]) -> int:
        return self.num_context_tokens if self.context in ("both", tower) else 0

    @property
    def is_linear(self) -> bool:
        """Whether the readout gives the score itself, and no description is compared with the picture."""
        return self.classifier in ("linear", "cfpl")

    @property
    def is_conditional(self) -> bool:
        """Whether the text prompts depend on the picture, so that prediction needs the text tower."""
        return self.classifier in ("cocoop", "cfpl")

    def fitted_to(self, depth: int) -> "Architecture":
        """Check these settings, and return them with every place as a whole number of `depth` blocks."""
        own = {}
        for family in FAMILIES:
            places = {name: getattr(self.of_branch(family, depth), name) for name in OWN_PLACES}
            own[family] = getattr(self, family) and getattr(self, family) | places
        return replace(Architecture(**values_of(self, Architecture))._placed(depth), **own)

    def of_branch(self, family: str, depth: int) -> "Architecture":
        """Return what holds for one family's branch, in a tower of `depth` blocks."""
        own = getattr(self, family)
        _check_own(family, own)
        if self.shared_branch and own.keys() - OWN_CROP:
            raise SettingsError(f"With shared_branch, {family} can set only its own {' and '.join(OWN_CROP)}.")
        values = values_of(self, Architecture) | {name: own[name] for name in own.keys() - OWN_CROP}
        values |= {"close_up_width": self.digital.get("crop_width", self.close_up_width)}
        placed = replace(Architecture(**values), physical={}, digital={})._placed(depth)
        return replace(placed, num_blocks=placed.num_blocks or depth)

    @property
    def depth(self) -> int:
        """How many image blocks a branch runs. This and the next three are for what `of_branch` returns."""
        return int(self.num_blocks or 0)

    @property
    def num_frozen_blocks(self) -> int:
        tuned = [place for place in range(self.depth) if self.is_tuned(place)]
        return min([int(self.first_prompted_block), *tuned])

    def is_tuned(self, place: int) -> bool:
        first = self.first_prompted_block if self.first_tuned_block is None else self.first_tuned_block
        return bool(self.lora_rank or self.tune_layer_norms) and place >= first

    def is_read(self, place: int) -> bool:
        is_named = place in self.readout_blocks or place == self.patch_block
        return is_named or self.scores_patches_at(place) or self.classifier == "cfpl"

    def scores_patches_at(self, place: int) -> bool:
        return bool(self.patch_loss_weight) and place == self.depth

    def _placed(self, depth: int) -> "Architecture":
        for each in fields(Architecture):
            value, choices = getattr(self, each.name), get_args(each.type)
            _check_range(each.name, value)
            if isinstance(each.default, str) and value not in choices:
                raise SettingsError(f"{each.name} is {value!r}. Give one of {', '.join(choices)}.")
        if self.is_conditional and not self.num_text_prompts:
            raise SettingsError(f"The classifier {self.classifier} needs prompts: set num_text_prompts to 1 or more.")

        def optional(name: str, first: int, depth: int) -> int | None:
            return None if getattr(self, name) is None else _place(name, getattr(self, name), first, depth)

        num_blocks = optional("num_blocks", 1, depth)
        depth = num_blocks or depth
        return replace(
            self,
            num_blocks=num_blocks,
            first_prompted_block=_place("first_prompted_block", self.first_prompted_block, 0, depth),
            first_tuned_block=optional("first_tuned_block", 0, depth),
            readout_blocks=sorted({_place("readout_blocks", place, 1, depth) for place in self.readout_blocks}),
            patch_block=optional("patch_block", 1, depth),
        )


def values_of(settings: Any, kind: type) -> dict[str, Any]:
    """Return the fields that `settings` has from the dataclass `kind`."""
    return {each.name: getattr(settings, each.name) for each in fields(kind)}


def _check_own(family: str, own: dict[str, Any]) -> None:
    for name, value in own.items():
        if name not in OWN_SETTINGS:
            raise SettingsError(f"{family} sets {name!r}. A branch may set {', '.join(OWN_SETTINGS)}.")
        if name in ("tune_layer_norms", "face_windows"):
            wanted, is_right = "true or false", type(value) is bool
        elif name == "readout_blocks":
            wanted, is_right = "a list of numbers", type(value) is list and {*map(type, value)} <= {int, float}
        elif name in (*OWN_PLACES, "crop_width"):
            is_optional = getattr(Architecture, name, 0) is None
            wanted, is_right = "a number", type(value) in (int, float) or (value is None and is_optional)
        else:
            wanted, is_right = "a whole number", type(value) is int
        if not is_right:
            raise SettingsError(f"{family} sets {name} to {value!r}. Give {wanted}.")
        _check_range(name, value)


def _check_range(name: str, value: object) -> None:
    least = int(name in _AT_LEAST_ONE)
    if isinstance(value, int | float) and not least <= value < math.inf:
        raise SettingsError(f"{name} is {value}. Give {least} or more.")


def _place(name: str, value: int | float, first: int, depth: int) -> int:
    if isinstance(value, float) and 0 < value <= 1:
        return max(first, int(value * depth))
    if not first <= value <= depth or value != int(value):
        raise SettingsError(
            f"{name} has {value}, and the image tower has {depth} blocks, or num_blocks cuts it to that. "
            f"Give a whole number from {first} to {depth}, or a fraction of the depth."
        )
    return int(value)
