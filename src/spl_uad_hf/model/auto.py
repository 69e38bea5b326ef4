"""The model's public classes. Importing them registers them with transformers' Auto classes and with peft."""

import inspect
from typing import Any

from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForImageClassification
from transformers.models.auto.video_processing_auto import VIDEO_PROCESSOR_MAPPING

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.hub.folder import TASK
from spl_uad_hf.model.configuration import SPLAdapterConfig, SPLUADConfig
from spl_uad_hf.model.context import generate_context
from spl_uad_hf.model.image_processing import SPLUADImageProcessor
from spl_uad_hf.model.modeling import SPLUADModel

__all__ = ["SPLAdapterConfig", "SPLUADConfig", "SPLUADImageProcessor", "SPLUADModel", "generate_context"]


class _Handover:
    """Turns a pipeline or a `Trainer` into our subclass of it, when it is given one of our models.

    The stock pipeline decodes some pictures wrongly, and the stock `Trainer` publishes private files. Neither lets a
    model name its own class, and patching them would reach every other model. But each first asks its model for
    `hf_device_map`, so this stands in that attribute's place, and looks at who is asking.
    """

    def __get__(self, model: SPLUADModel | None, owner: type) -> Any:
        caller = inspect.currentframe()
        while caller and caller.f_code.co_name in ("__get__", "__getattr__"):  # A compiled model asks on.
            caller = caller.f_back
        if caller and caller.f_code.co_qualname == "Pipeline.__init__":
            _adopt_pipeline(caller.f_locals["self"])
        elif caller and caller.f_code.co_qualname == "Trainer.__init__":
            from spl_uad_hf.model.trainer import SPLUADTrainer

            _adopt(caller.f_locals["self"], SPLUADTrainer)
        if "hf_device_map" not in getattr(model, "__dict__", ()):
            raise AttributeError("hf_device_map")
        return model.__dict__["hf_device_map"]

    def __set__(self, model: SPLUADModel, device_map: dict[str, Any]) -> None:
        model.__dict__["hf_device_map"] = device_map


def _adopt_pipeline(pipeline: Any) -> None:
    from spl_uad_hf.model.pipeline import FacePipeline

    _adopt(pipeline, FacePipeline)
    if type(pipeline).__module__.startswith("transformers."):
        raise SettingsError(
            f"An SPL-UAD model gives verdicts, and cannot serve in {type(pipeline).__name__}. "
            f'Use pipeline("{TASK}"), or for features, model.get_image_features.'
        )


def _adopt(tool: Any, ours: type) -> None:
    """Put `ours` between its base and the class of `tool`, so that a user's own overrides still come first."""
    theirs, (stock,) = type(tool), ours.__bases__
    if isinstance(tool, stock) and not isinstance(tool, ours):
        tool.__class__ = ours if theirs is stock else type(theirs.__name__, (theirs, ours), {"__module__": __name__})


SPLUADModel.hf_device_map = _Handover()
AutoConfig.register(SPLUADConfig.model_type, SPLUADConfig)
AutoModel.register(SPLUADConfig, SPLUADModel)
AutoModelForImageClassification.register(SPLUADConfig, SPLUADModel)
AutoImageProcessor.register(SPLUADConfig, image_processor_classes={"pil": SPLUADImageProcessor})
# It has none. Left unsaid, `pipeline` would derive one from `auto_map`, and ask the user whether to run remote code.
VIDEO_PROCESSOR_MAPPING.register(SPLUADConfig, {})
