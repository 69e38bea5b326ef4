"""The adapter's configuration, which `adapter_config.json` holds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from peft import PeftConfig

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.hub.folder import FORMAT_VERSION, check_format_version
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.model.architecture import Architecture
from spl_uad_hf.model.descriptions import Descriptions, load_descriptions


class SPLType(StrEnum):
    """Our own enum, because peft's `PeftType` is closed."""

    SPL = "SPL"


@dataclass(kw_only=True)
class DetectorSettings(Architecture):
    """All that turns a backbone into a detector, other than weights. It travels with the adapter.

    Attributes:
        descriptions: The sentences of each class, by family.
        fusion: The fields of `Fusion`.
        crop: The fields of `CropSettings`. Those left out follow the backbone, or `close_up_width`.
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

    def upgrade(self) -> None:
        """Turn settings of an earlier format into those that mean the same now."""
        check_format_version(self.format_version)
        if self.format_version < 3:  # In which 1.0 was one block.
            for name in ("num_blocks", "first_prompted_block", "patch_block"):
                setattr(self, name, 1 if getattr(self, name) == 1 else getattr(self, name))
            self.readout_blocks = [1 if place == 1 else place for place in self.readout_blocks]
        self.format_version = FORMAT_VERSION

    def tie_threshold(self, weights_digest: str | None) -> None:
        """Name the weights of a threshold that names none, as those of formats 1 and 2 do."""
        if self.fusion.get("threshold_source") and not self.fusion.get("weights_digest"):
            self.fusion = self.fusion | {"weights_digest": weights_digest}


@dataclass
class SPLAdapterConfig(DetectorSettings, PeftConfig):
    """Give this to `peft.get_peft_model` with a `CLIPModel` or a `VisionTextDualEncoderModel`."""

    target_modules: str = r"(.*\.)?(vision|text)_model"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.upgrade()
        self.peft_type = SPLType.SPL
