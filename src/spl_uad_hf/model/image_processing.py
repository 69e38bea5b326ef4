"""transformers' view of `media/`: pictures in, every face's pixels out."""

import base64
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from huggingface_hub import get_session
from transformers.image_processing_utils import BaseImageProcessor, BatchFeature
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.pipelines.image_classification import ImageClassificationPipeline

from spl_uad_hf.errors import MediaError, NoFaceError, SettingsError
from spl_uad_hf.media.choosing import faces_to_judge
from spl_uad_hf.media.crops import CropSettings, crop_face, to_pixel_values
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.pictures import PictureSource, read_picture

_finder = cache(FaceFinder)
# Long enough not to be a mistyped path, which rarely lacks a dot anyway.
_BASE64 = re.compile(r"(?:data:image/[^,]*,)?([A-Za-z0-9+/=\s]{256,})")


class SPLUADImageProcessor(BaseImageProcessor):
    """Finds and crops faces exactly as `Detector` does. Its fields are those of `CropSettings`."""

    model_input_names: ClassVar[list[str]] = ["pixel_values", "face_counts"]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**(CropSettings().to_dict() | kwargs))

    @classmethod
    def from_settings(cls, settings: CropSettings) -> Self:
        return cls(**settings.to_dict())

    def preprocess(
        self,
        images: PictureSource | Sequence[PictureSource],
        boxes: Sequence[Sequence[float] | None] | None = None,
        cropped: bool = False,
        face_detector: str = "haar",
        return_tensors: str | None = None,
    ) -> BatchFeature:
        """Return `pixel_values` for every face, and in `face_counts` how many belong to each picture.

        Counts, unlike indices, stay right when a pipeline joins several results into a batch.

        Args:
            images: One picture or several.
            boxes: For each picture, the caller's own (x, y, width, height), or None.
            cropped: The pictures are face crops already.
            face_detector: "haar", "yunet", or the path of a YuNet file.
            return_tensors: "pt" or "np".

        Raises:
            NoFaceError: A picture holds no face, so no label may be given to it.
        """
        sources: list[Any] = list(images) if isinstance(images, list | tuple) else [images]
        if boxes is not None and len(boxes) != len(sources):
            raise SettingsError(f"There are {len(sources)} pictures and {len(boxes)} boxes. Give one box a picture.")
        settings, crops, counts = CropSettings.from_dict(self.to_dict()), [], []
        for index, source in enumerate(sources):
            picture, box = read_picture(source), None if boxes is None else boxes[index]
            faces = faces_to_judge(picture, box, cropped, _finder(face_detector))
            if not faces:
                raise NoFaceError(
                    f"No face was found in picture {index + 1}. If it is a face crop, give cropped=True."
                )
            crops += [crop_face(picture, face, settings) for face in faces]
            counts.append(len(faces))
        inputs = {"pixel_values": to_pixel_values(crops, settings), "face_counts": np.array(counts)}
        return BatchFeature(inputs, tensor_type=return_tensors)


class FacePipeline(ImageClassificationPipeline):
    """The stock pipeline, except that our processor decodes its own pictures. Other models are not affected.

    transformers' `load_image` clips 16-bit pictures to white, shows what transparency hides, and cannot read HEIC.
    """

    def preprocess(self, image: Any, timeout: float | None = None) -> BatchFeature:
        if not isinstance(self.image_processor, SPLUADImageProcessor):
            return super().preprocess(image, timeout)
        source = _fetch(image, timeout) if isinstance(image, str) else image
        try:
            return self.image_processor(source, return_tensors="pt").to(self.dtype)
        except MediaError as error:
            if isinstance(source, str | Path):
                raise type(error)(f"{source}: {error}") from error
            raise


def _fetch(text: str, timeout: float | None) -> str | bytes:
    """A pipeline's string is a URL, base64 or a path."""
    if text.startswith(("http://", "https://")):
        return get_session().get(text, timeout=timeout, follow_redirects=True).raise_for_status().content
    encoded = _BASE64.fullmatch(text)
    return base64.b64decode(encoded[1]) if encoded else text


# Not `register_pipeline`, which would write our class into the config of every model that a pipeline saves.
PIPELINE_REGISTRY.supported_tasks["image-classification"]["impl"] = FacePipeline
