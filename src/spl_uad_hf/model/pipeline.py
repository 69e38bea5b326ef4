"""transformers' image-classification pipeline, with `predict`'s verdict."""

import base64
import os
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, get_session
from transformers.image_processing_utils import BatchFeature
from transformers.pipelines.image_classification import ImageClassificationPipeline

from spl_uad_hf.errors import MediaError, NoFaceError, SettingsError
from spl_uad_hf.media.files import is_base64
from spl_uad_hf.media.gate import Framing
from spl_uad_hf.media.quality import Reason
from spl_uad_hf.model.branch import Branch
from spl_uad_hf.model.freezing import FrozenModel
from spl_uad_hf.model.image_processing import SPLUADImageProcessor

_FACE_OPTIONS = ("box", "cropped", "box_format", "channel_order", "face_detector")


class FacePipeline(ImageClassificationPipeline):
    """Also takes a `box`, `predict`'s `cropped`, `box_format` and `channel_order`, and a `face_detector`.

    Our processor decodes the pictures. transformers' `load_image` clips 16-bit ones to white, shows what transparency
    hides, reads only the first picture of a file, and cannot read HEIC.
    """

    _merged: tuple[dict[str, Branch], dict[str, Branch]] | None = None

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        ours = {name: options.pop(name) for name in _FACE_OPTIONS if name in options}
        preprocess, forward, postprocess = super()._sanitize_parameters(**options)
        return preprocess | ours, forward, postprocess

    def preprocess(
        self, image: Any, timeout: float | None = None, face_detector: str | None = None, **framing: Any
    ) -> BatchFeature:
        if not isinstance(self.image_processor, SPLUADImageProcessor):
            raise SettingsError(
                f"{type(self.image_processor).__name__} finds no faces, so any picture could pass as live. "
                "Give image_processor=SPLUADImageProcessor.from_settings(model.crop)."
            )
        source = _fetch(image, timeout) if isinstance(image, str) else image
        try:
            pixels, reason = self.image_processor.admit_faces(
                source, Framing(**framing), face_detector, self.model.quality
            )
            if reason and not len(pixels):
                raise _refusal(reason)
        except MediaError as error:
            if isinstance(source, str | Path):
                error.args = (f"{source}: {error}",)
            raise
        inputs = BatchFeature({"pixel_values": pixels, "face_counts": [len(pixels)]}, "pt").to(self.dtype)
        inputs["reasons"] = reason
        return inputs

    def _forward(self, model_inputs: Any) -> Any:
        """A face that cannot be judged takes `live` away, and an attack beside it stays an attack."""
        inputs = dict(model_inputs)
        reasons = inputs.pop("reasons")
        outputs = self.model(**inputs, branches=self._merged_branches())
        for reason, logits in zip(reasons if isinstance(reasons, list) else [reasons], outputs.logits, strict=True):
            if reason and not logits.argmax():
                raise _refusal(reason)
        return outputs

    def _merged_branches(self) -> dict[str, Branch]:
        """Return the branches with LoRA merged. The model gives the same ones for as long as it has not changed."""
        own = self.model.branches()
        if self.model.training:
            return own
        if self._merged is None or self._merged[0] != own:
            self._merged = own, FrozenModel(self.model).branches()
        return self._merged[1]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """The model writes its own processor."""
        self.model.save_pretrained(save_directory, **options)

    def push_to_hub(self, repo_id: str, **options: Any) -> CommitInfo:
        """Publish as the model does: privately by default, and with its card."""
        return self.model.push_to_hub(repo_id, **options)


def _refusal(reason: Reason) -> NoFaceError:
    return NoFaceError(f"The picture cannot be judged: {reason}.", reason)


def _fetch(text: str, timeout: float | None) -> str | bytes:
    """A pipeline's string is a URL, base64 or a path."""
    if text.startswith(("http://", "https://")):
        return get_session().get(text, timeout=timeout, follow_redirects=True).raise_for_status().content
    if not is_base64(text):
        return text
    try:
        return base64.b64decode(text.rpartition(",")[2], altchars="-_")
    except ValueError as error:
        raise MediaError(f"The base64 text is damaged or cut short ({error}).") from error
