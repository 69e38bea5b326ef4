"""What the detector needs to know of a backbone. A subclass serves the transformers `model_type` that it names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor, nn
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from spl_uad_hf.errors import ModelError
from spl_uad_hf.model.blocks import Block, Step


class _View:
    """Names the parts of a transformers model, and owns none of them."""

    model_type: ClassVar[str]
    kind: ClassVar[str]
    known: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        if "model_type" in vars(cls):
            cls.known[cls.model_type] = cls

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    @classmethod
    def of(cls, model: PreTrainedModel) -> Self:
        """Return the view that fits a model, with or without the adapter around it."""
        model = getattr(model, "base_layer", model)
        return cls.class_for(model.config.model_type)(model)

    @classmethod
    def class_for(cls, model_type: object) -> type[Self]:
        if model_type not in cls.known:
            raise ModelError(f"Its {cls.kind} is a {model_type!r}. Use one of {', '.join(sorted(cls.known))}.")
        return cls.known[str(model_type)]

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        """Refuse a variant that cannot serve, from its `config.json`."""


class ImageTower(_View):
    """A vision transformer. A subclass sets the first five of these in `__init__`.

    Attributes:
        embeddings: From pixel values of any size to tokens, with their positions.
        patch_embedding: The convolution within `embeddings`.
        input_norm: What comes between `embeddings` and the first block.
        blocks: All of them.
        pool: From the last block's tokens to the tower's feature.
        has_class_token: It comes before the patches, and `pool` reads nothing else.
        image_mean: With `image_std`, the pixel statistics of a checkpoint that declares none.
    """

    kind = "image tower"
    known: ClassVar[dict[str, Any]] = {}

    embeddings: Step
    patch_embedding: nn.Conv2d
    input_norm: Step = nn.Identity()
    blocks: list[Block]
    pool: Step
    has_class_token = True
    image_mean: Sequence[float]
    image_std: Sequence[float]

    @property
    def width(self) -> int:
        return self.model.config.hidden_size

    @property
    def image_size(self) -> int:
        return self.model.config.image_size

    @property
    def patch_size(self) -> int:
        return self.patch_embedding.kernel_size[0]

    def embed(self, pixel_values: Tensor) -> Tensor:
        return self.input_norm(self.embeddings(pixel_values.to(self.patch_embedding.weight.dtype)))

    def weight_sample(self) -> list[float]:
        """Return two weights of each block. Unlike a hash, they still match in another dtype."""
        return [round(value, 6) for block in self.blocks for value in block.mlp.fc1.weight[0, :2].tolist()]


class TextTower(_View):
    """A text transformer, whose `blocks` take hidden states and an attention mask.

    Attributes:
        is_causal: A token sees only those before it.
        num_start_tokens: The prompts stand after these.
    """

    kind = "text tower"
    known: ClassVar[dict[str, Any]] = {}

    is_causal = False
    num_start_tokens = 1

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layers

    @property
    def width(self) -> int:
        return self.model.config.hidden_size

    @property
    def feature_width(self) -> int:
        return self.width

    @property
    def max_tokens(self) -> int:
        return self.model.config.max_position_embeddings

    def pad(self, token_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ids as the tower must have them, and the mask of those that it attends to."""
        return token_ids, mask

    def pool(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """From the last block's tokens, less the prompts, to the tower's feature."""
        raise NotImplementedError

    @classmethod
    def open_tokenizer(cls, folder: Path) -> PreTrainedTokenizerBase:
        return AutoTokenizer.from_pretrained(folder)


class Backbone(_View):
    """A dual encoder. Its towers are aligned where it has a `logit_scale`: its projections then make them meet."""

    kind = "dual encoder"
    known: ClassVar[dict[str, Any]] = {}

    image_projection: Step = nn.Identity()
    text_projection: Step = nn.Identity()
    logit_scale: Tensor | None = None

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.image, self.text = ImageTower.of(model.vision_model), TextTower.of(model.text_model)
        self.text_width = self.text.feature_width

    @property
    def is_aligned(self) -> bool:
        return self.logit_scale is not None


class Pair(Backbone):
    """Any image tower with any text tower. They were never aligned, so each branch learns its own projections."""

    model_type = "vision-text-dual-encoder"

    @classmethod
    def check(cls, config: Mapping[str, Any]) -> None:
        ImageTower.class_for(config["vision_config"].get("model_type")).check(config["vision_config"])
        TextTower.class_for(config["text_config"].get("model_type")).check(config["text_config"])


class ClassToken(nn.Module):
    def forward(self, hidden: Tensor) -> Tensor:
        return hidden[:, 0]


def clip_style_block(layer: Any) -> Block:
    """Return a block whose modules are named as CLIP's, which many of transformers' models copy."""
    attention = layer.self_attn
    projections = (attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj)
    return Block(layer, attention.num_heads, layer.layer_norm1, *projections, layer.layer_norm2, layer.mlp)
