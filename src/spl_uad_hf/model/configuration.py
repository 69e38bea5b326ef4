"""A detector's settings. Each adapter holds its own, and `model.config` is a window on those of the active one."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, ClassVar

from peft import PeftConfig
from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.folder import FORMAT_VERSION, MODEL_TYPE, check_format_version
from spl_uad_hf.labels import ATTACK, LIVE
from spl_uad_hf.media.crops import CropSettings
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.model.architecture import LOSS_SETTINGS, OWN_CROP, Architecture, values_of
from spl_uad_hf.model.backbones import quiet_transformers
from spl_uad_hf.model.backbones.base import ImageTower
from spl_uad_hf.model.descriptions import Descriptions, load_descriptions

_SHAPING = {each.name for each in fields(Architecture)} - {*LOSS_SETTINGS} | {"descriptions"}


class SPLType(StrEnum):
    """Our own enum, because peft's `PeftType` is closed."""

    SPL = "SPL"


@dataclass(kw_only=True)
class DetectorSettings(Architecture):
    """All that turns a backbone into a detector, other than weights. It travels with the adapter.

    Attributes:
        descriptions: The sentences of each class, by family.
        fusion: The fields of `Fusion`.
        crop: The fields of `CropSettings`. Those left out follow the backbone. A branch's own come before these.
        quality: The fields of `QualityLimits`.
        backbone_name: The backbone's Hub id and revision. None for a local folder, whose path is never saved.
        backbone_sample: A few of the backbone's weights, by which the adapter refuses another backbone.
        license: The terms of the weights, which derived models inherit.
    """

    descriptions: Descriptions = field(default_factory=load_descriptions)
    fusion: dict[str, Any] = field(default_factory=lambda: Fusion().to_dict())
    crop: dict[str, Any] = field(default_factory=dict)
    quality: dict[str, Any] = field(default_factory=lambda: QualityLimits().to_dict())
    backbone_name: str | None = None
    backbone_sample: list[float] | None = None
    license: str | None = None
    format_version: int = FORMAT_VERSION

    def crop_for(self, tower: ImageTower) -> CropSettings:
        """Return how the branches want their faces, on this tower."""
        own = CropSettings(tower.image_size, image_mean=tuple(tower.image_mean), image_std=tuple(tower.image_std))
        crop = CropSettings.from_dict(asdict(own) | self.crop)
        if not (self.physical | self.digital).keys() & OWN_CROP:
            return replace(crop, close_up_width=self.close_up_width, close_up_size=None)
        wide = self.physical.get("crop_width", crop.crop_width), self.physical.get("image_size", crop.image_size)
        width = self.digital.get("crop_width", self.close_up_width or crop.widths[-1])
        size = self.digital.get("image_size", crop.sizes[-1])
        if min(size, wide[1]) < tower.patch_size:
            raise SettingsError(f"image_size is {min(size, wide[1])}. Give a multiple of {tower.patch_size}.")
        crop = replace(crop, crop_width=wide[0], image_size=wide[1], close_up_width=width, close_up_size=size)
        return replace(crop, close_up_width=None, close_up_size=None) if (width, size) == wide else crop

    def tie_threshold(self, weights_digest: str | None) -> None:
        """Name the weights of a threshold that names none, as those of formats 1 and 2 do."""
        if self.fusion.get("threshold_source") and not self.fusion.get("weights_digest"):
            self.fusion = self.fusion | {"weights_digest": weights_digest}


@dataclass
class SPLAdapterConfig(DetectorSettings, PeftConfig):
    """Give this to `peft.get_peft_model` with a `CLIPModel`, a `SiglipModel` or a `VisionTextDualEncoderModel`."""

    target_modules: str = r"(.*\.)?(vision|text)_model"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_format_version(self.format_version)
        if self.format_version < 3:  # In which 1.0 was one block.
            for name in ("num_blocks", "first_prompted_block", "patch_block"):
                setattr(self, name, 1 if getattr(self, name) == 1 else getattr(self, name))
            self.readout_blocks = [1 if place == 1 else place for place in self.readout_blocks]
        self.format_version = FORMAT_VERSION
        self.peft_type = SPLType.SPL

    def __setattr__(self, name: str, value: Any) -> None:
        # `generate_context` takes the sample, so a model with one has its weights.
        if name in _SHAPING and self.backbone_sample and value != getattr(self, name):
            raise SettingsError(
                f"{name} shapes the weights that this model already has, and cannot be changed. "
                f"Start a new model with SPLUADModel.from_backbone(backbone, {name}=...)."
            )
        super().__setattr__(name, value)


SETTINGS = tuple(each.name for each in fields(DetectorSettings))


class SPLUADConfig(PreTrainedConfig):
    """Takes every field of `Architecture` and `DetectorSettings`, and reads and writes them in `settings`.

    Attributes:
        encoder_config: A dual encoder's config. By default, CLIP ViT-B/16's.
    """

    model_type = MODEL_TYPE
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["branch_logits", "hidden_states", "attentions"]
    sub_configs_defaults: ClassVar[dict[str, SubConfigSpec]] = {
        "encoder_config": SubConfigSpec(AutoConfig, "clip", init_kwargs={"vision_config": {"patch_size": 16}})
    }

    encoder_config: PreTrainedConfig | dict | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        own = {name: deepcopy(kwargs.pop(name)) for name in SETTINGS if name in kwargs}
        self.settings = SPLAdapterConfig(**own)
        self.id2label = {0: LIVE, 1: ATTACK}
        self.label2id = {LIVE: 0, ATTACK: 1}
        with quiet_transformers():
            super().__post_init__(**kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in SETTINGS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.settings, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SETTINGS:
            setattr(self.settings, name, value)
        else:
            super().__setattr__(name, value)

    def to_dict(self) -> dict[str, Any]:
        stored = super().to_dict()
        return stored | values_of(stored.pop("settings"), DetectorSettings)

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoConfig") -> None:
        """The code is installed, so a saved model gets no copy of it."""
