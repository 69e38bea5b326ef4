"""transformers' image-classification pipeline, with `predict`'s verdict."""

import base64
import os
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, get_session
from transformers.image_processing_utils import BatchFeature
from transformers.pipelines.image_classification import ImageClassificationPipeline

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.media.files import is_base64
from spl_uad_hf.model.image_processing import SPLUADImageProcessor

_FACE_OPTIONS = ("box", "cropped", "box_format", "channel_order", "face_detector")


class FacePipeline(ImageClassificationPipeline):
    """Also takes a `box`, `predict`'s `cropped`, `box_format` and `channel_order`, and a `face_detector`.

    Our processor decodes the pictures. transformers' `load_image` clips 16-bit ones to white, shows what transparency
    hides, reads only the first picture of a file, and cannot read HEIC.
    """

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        ours = {name: options.pop(name) for name in _FACE_OPTIONS if name in options}
        preprocess, forward, postprocess = super()._sanitize_parameters(**options)
        return preprocess | ours, forward, postprocess

    def preprocess(self, image: Any, timeout: float | None = None, box: Any = None, **options: Any) -> BatchFeature:
        if not isinstance(self.image_processor, SPLUADImageProcessor):
            raise SettingsError(
                f"{type(self.image_processor).__name__} finds no faces, so any picture could pass as live. "
                "Give image_processor=SPLUADImageProcessor.from_settings(model.crop)."
            )
        options |= {"boxes": [box], "quality": self.model.quality}
        source = _fetch(image, timeout) if isinstance(image, str) else image
        try:
            return self.image_processor([source], return_tensors="pt", **options).to(self.dtype)
        except MediaError as error:
            if isinstance(source, str | Path):
                error.args = (f"{source}: {error}",)
            raise

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """The model writes its own processor."""
        self.model.save_pretrained(save_directory, **options)

    def push_to_hub(self, repo_id: str, **options: Any) -> CommitInfo:
        """Publish as the model does: privately by default, and with its card."""
        return self.model.push_to_hub(repo_id, **options)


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
