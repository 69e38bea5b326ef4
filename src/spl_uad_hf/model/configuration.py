"""`SPLUADConfig`: the backbone's configuration and the detector's settings."""

from copy import deepcopy
from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from spl_uad_hf.hub.folder import MODEL_TYPE
from spl_uad_hf.labels import ATTACK, LIVE
from spl_uad_hf.model.adapter.config import DetectorSettings, SPLAdapterConfig
from spl_uad_hf.model.architecture import values_of

__all__ = ["DetectorSettings", "SPLAdapterConfig", "SPLUADConfig"]


class SPLUADConfig(PreTrainedConfig, DetectorSettings):
    """Takes every field of `Architecture` and `DetectorSettings`.

    Attributes:
        encoder_config: A `CLIPConfig` or a `VisionTextDualEncoderConfig`. By default, CLIP ViT-B/16's.
    """

    model_type = MODEL_TYPE
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["branch_logits", "hidden_states", "attentions"]
    sub_configs_defaults: ClassVar[dict[str, SubConfigSpec]] = {
        "encoder_config": SubConfigSpec(AutoConfig, "clip", init_kwargs={"vision_config": {"patch_size": 16}})
    }

    encoder_config: PreTrainedConfig | dict | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        self.upgrade()
        self.id2label = {0: LIVE, 1: ATTACK}
        self.label2id = {LIVE: 0, ATTACK: 1}
        super().__post_init__(**kwargs)

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoConfig") -> None:
        """The code is installed, so a saved model gets no copy of it."""

    def adapter_config(self) -> SPLAdapterConfig:
        return SPLAdapterConfig(**deepcopy(values_of(self, DetectorSettings)))
