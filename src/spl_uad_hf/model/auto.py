"""The model's public classes. Importing them registers them with transformers' Auto classes and with peft."""

from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForImageClassification

from spl_uad_hf.model.adapter.config import SPLAdapterConfig
from spl_uad_hf.model.configuration import SPLUADConfig
from spl_uad_hf.model.context import generate_context
from spl_uad_hf.model.image_processing import SPLUADImageProcessor
from spl_uad_hf.model.modeling import SPLUADModel

__all__ = ["SPLAdapterConfig", "SPLUADConfig", "SPLUADImageProcessor", "SPLUADModel", "generate_context"]

AutoConfig.register(SPLUADConfig.model_type, SPLUADConfig)
AutoModel.register(SPLUADConfig, SPLUADModel)
AutoModelForImageClassification.register(SPLUADConfig, SPLUADModel)
AutoImageProcessor.register(SPLUADConfig, image_processor_classes={"pil": SPLUADImageProcessor})
