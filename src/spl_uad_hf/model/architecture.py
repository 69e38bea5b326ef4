"""The settings that shape a model. No torch here: the command line lists them."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from spl_uad_hf.errors import SettingsError

SHARED_BRANCH = "shared"


@dataclass(kw_only=True)
class Architecture:
    """What the adapter adds to the backbone. The defaults are the paper's model.

    A place in the image tower is the number of blocks passed, like an index into `hidden_states`. A fraction
    stands for that share of the blocks in use, so that one recipe fits any backbone: 1 is one block, and 1.0 is all.

    Attributes:
        num_context_tokens: K, the number of cluster centres that SCPG turns into context tokens.
        context: The towers that receive context tokens. "none" switches SCPG off.
        num_text_prompts: M for the text tower: each prompted block's own tokens.
        num_image_prompts: M for the image tower.
        text_prompt_depth: How many text blocks are prompted, from the first. By default, all.
        num_blocks: Use only this many blocks of the image tower. By default, all.
        first_prompted_block: Below this place, the pass is frozen, and branches that see one crop share it.
        readout_blocks: Places whose class token and mean patch token join a branch's image feature.
        close_up_width: Give the digital branch a crop of its own, this many face widths wide. An edit shows in the
            face's detail, and a print or a screen in what is around it. By default, both branches see one crop.
        face_windows: At `readout_blocks`, also pool the patches around the eyes, the nose and the mouth.
        patch_block: A place whose patches each pass through a small layer of local detectors.
        num_patch_detectors: The width of that layer.
        lora_rank: The rank of each branch's LoRA on the queries and values of prompted image blocks. 0 is none.
        tune_layer_norms: Give each branch offsets to the LayerNorms of prompted image blocks.
        classifier: "text" compares the picture with descriptions. "linear" is a plain head, with no text tower.
        projection_dim: The width in which towers that were never aligned are compared.
        shared_branch: One set of parameters serves both families, for comparison with two.
        loss: "logistic" is equation 1's. "squared" pulls each type's log-odds toward a fixed value for live faces and
            another for its attacks, which learns more from few pictures.
        text_consistency_weight: The L1 pull of prompted text features toward the frozen ones.
        image_consistency_weight: The same for image features.
    """

    num_context_tokens: int = 5
    context: Literal["both", "text", "image", "none"] = "both"
    num_text_prompts: int = 5
    num_image_prompts: int = 5
    text_prompt_depth: int | None = None
    num_blocks: int | float | None = None
    first_prompted_block: int | float = 0
    readout_blocks: list[int | float] = field(default_factory=list)
    close_up_width: float | None = None
    face_windows: bool = False
    patch_block: int | float | None = None
    num_patch_detectors: int = 64
    lora_rank: int = 0
    tune_layer_norms: bool = False
    classifier: Literal["text", "linear"] = "text"
    projection_dim: int = 32
    shared_branch: bool = False
    loss: Literal["logistic", "squared"] = "logistic"
    text_consistency_weight: float = 20.0
    image_consistency_weight: float = 25.0

    def branch_of(self, family: str) -> str:
        """Return the name of the parameters that serve a family."""
        return SHARED_BRANCH if self.shared_branch else family

    def prefix_of(self, family: str) -> str:
        """Return what the names of a family's frozen features start with. Branches that see one crop share them."""
        return f"{family}." if self.close_up_width else ""

    def context_tokens(self, tower: Literal["text", "image"]) -> int:
        return self.num_context_tokens if self.context in ("both", tower) else 0

    def fitted_to(self, depth: int) -> "Architecture":
        """Check these settings, and return them with every place as a whole number of `depth` blocks."""
        architecture = Architecture(**values_of(self, Architecture))
        for name, value in values_of(self, Architecture).items():
            least = (
                1 if name in ("text_prompt_depth", "close_up_width", "num_patch_detectors", "projection_dim") else 0
            )
            if type(value) in (int, float) and not value >= least:
                raise SettingsError(f"{name} is {value}. Give {least} or more.")
        if self.context not in ("both", "text", "image", "none") or self.classifier not in ("text", "linear"):
            raise SettingsError('context is "both", "text", "image" or "none", and classifier "text" or "linear".')
        if self.loss not in ("logistic", "squared"):
            raise SettingsError(f'loss is {self.loss!r}. Give "logistic" or "squared".')
        depth = depth if self.num_blocks is None else _place("num_blocks", self.num_blocks, 1, depth)
        return replace(
            architecture,
            num_blocks=None if self.num_blocks is None else depth,
            first_prompted_block=_place("first_prompted_block", self.first_prompted_block, 0, depth),
            readout_blocks=sorted({_place("readout_blocks", place, 1, depth) for place in self.readout_blocks}),
            patch_block=None if self.patch_block is None else _place("patch_block", self.patch_block, 1, depth),
        )


def values_of(settings: Any, kind: type) -> dict[str, Any]:
    """Return the fields that `settings` has from the dataclass `kind`."""
    return {each.name: getattr(settings, each.name) for each in fields(kind)}


def _place(name: str, value: int | float, first: int, depth: int) -> int:
    if isinstance(value, float) and 0 < value <= 1:
        return max(first, int(value * depth))
    if not first <= value <= depth or value != int(value):
        raise SettingsError(
            f"{name} has {value}, and the image tower has {depth} blocks, or num_blocks cuts it to that. "
            f"Give a whole number from {first} to {depth}, or a fraction of the depth."
        )
    return int(value)
