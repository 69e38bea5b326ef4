"""Tell a live face from physical and digital attacks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spl_uad_hf.data.loading import load_faces as load_faces
    from spl_uad_hf.data.options import DataOptions as DataOptions
    from spl_uad_hf.errors import SPLUADError as SPLUADError
    from spl_uad_hf.evaluation.metrics import compute_metrics as compute_metrics
    from spl_uad_hf.export.exporting import export_model as export_model
    from spl_uad_hf.inference.calibrating import calibrate_model as calibrate_model
    from spl_uad_hf.inference.detector import Detector as Detector
    from spl_uad_hf.inference.evaluating import evaluate_model as evaluate_model
    from spl_uad_hf.inference.prediction import Prediction as Prediction
    from spl_uad_hf.model.auto import SPLAdapterConfig as SPLAdapterConfig
    from spl_uad_hf.model.auto import SPLUADConfig as SPLUADConfig
    from spl_uad_hf.model.auto import SPLUADImageProcessor as SPLUADImageProcessor
    from spl_uad_hf.model.auto import SPLUADModel as SPLUADModel
    from spl_uad_hf.model.auto import generate_context as generate_context
    from spl_uad_hf.model.trainer import SPLUADTrainer as SPLUADTrainer
    from spl_uad_hf.training.collator import SPLUADCollator as SPLUADCollator
    from spl_uad_hf.training.run import train as train
    from spl_uad_hf.training.settings import TrainingSettings as TrainingSettings

# Names load on first use, so that `--help`, `metrics` and ONNX prediction never import torch.
_MODULES = {
    "DataOptions": "data.options",
    "Detector": "inference.detector",
    "Prediction": "inference.prediction",
    "SPLAdapterConfig": "model.auto",
    "SPLUADCollator": "training.collator",
    "SPLUADConfig": "model.auto",
    "SPLUADError": "errors",
    "SPLUADImageProcessor": "model.auto",
    "SPLUADModel": "model.auto",
    "SPLUADTrainer": "model.trainer",
    "TrainingSettings": "training.settings",
    "calibrate_model": "inference.calibrating",
    "compute_metrics": "evaluation.metrics",
    "evaluate_model": "inference.evaluating",
    "export_model": "export.exporting",
    "generate_context": "model.auto",
    "load_faces": "data.loading",
    "train": "training.run",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
