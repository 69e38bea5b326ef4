"""transformers' view of `media/`: pictures in, every face's pixels out."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from transformers.image_processing_utils import BaseImageProcessor, BatchFeature

from spl_uad_hf.errors import MediaError, NoFaceError, SettingsError
from spl_uad_hf.hub.folder import AUTO_MAPS, PROCESSOR_FILE
from spl_uad_hf.media.boxes import Box, BoxFormat
from spl_uad_hf.media.crops import CropSettings, crop_face, to_pixel_values
from spl_uad_hf.media.faces import FaceFinder, choose_detector
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.gate import ChannelOrder, Framing, admit, examine_input
from spl_uad_hf.media.pictures import PictureSource
from spl_uad_hf.media.quality import QualityLimits, Reason

_finder = cache(FaceFinder)


class SPLUADImageProcessor(BaseImageProcessor):
    """Finds and crops faces exactly as `Detector` does. Its fields are those of `CropSettings`, and `quality`."""

    model_input_names: ClassVar[list[str]] = ["pixel_values", "face_counts"]

    def __init__(self, **kwargs: Any) -> None:
        defaults = CropSettings().to_dict() | {"quality": QualityLimits().to_dict()} | AUTO_MAPS[PROCESSOR_FILE]
        super().__init__(**(defaults | kwargs))

    @classmethod
    def from_settings(cls, settings: CropSettings, quality: QualityLimits | None = None) -> Self:
        """Return the processor for a model's `crop` and `quality`."""
        return cls(**settings.to_dict(), quality=(quality or QualityLimits()).to_dict())

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoImageProcessor") -> None:
        """The code is installed, so a saved processor gets no copy of it."""

    def preprocess(
        self,
        images: PictureSource | Sequence[PictureSource],
        boxes: Sequence[Sequence[float] | None] | None = None,
        cropped: bool = False,
        face_detector: str | None = None,
        return_tensors: str | None = None,
        box_format: BoxFormat = "xywh",
        channel_order: ChannelOrder = "rgb",
        quality: QualityLimits | None = None,
    ) -> BatchFeature:
        """Return `pixel_values` for every face, and in `face_counts` how many belong to each picture.

        Counts, unlike indices, stay right when a pipeline joins several results into a batch.

        Args:
            images: One picture or several.
            boxes: For each picture, the caller's own box, which picks the face, or None.
            cropped: The pictures are face crops already.
            face_detector: "yunet", "haar", or the path of a YuNet file. By default, YuNet where it can be had.
            return_tensors: "pt" or "np".
            box_format: "xywh" or "xyxy".
            channel_order: That of arrays, "rgb" or "bgr".
            quality: Limits in place of the stored ones.

        Raises:
            NoFaceError: A picture holds no face, or one that cannot be judged, so no label may be given to it.
        """
        sources: list[Any] = list(images) if isinstance(images, list | tuple) else [images]
        if boxes is not None and len(boxes) != len(sources):
            raise SettingsError(f"There are {len(sources)} pictures and {len(boxes)} boxes. Give one box a picture.")
        pictures = []
        for index, source in enumerate(sources):
            framing = Framing(None if boxes is None else boxes[index], cropped, box_format, channel_order)
            pixels, reason = self.admit_faces(source, framing, face_detector, quality)
            if reason:
                raise NoFaceError(f"No face can be judged in picture {index + 1}: {reason}.", reason)
            pictures.append(pixels)
        inputs = {"pixel_values": np.concatenate(pictures), "face_counts": np.array(list(map(len, pictures)))}
        return BatchFeature(inputs, return_tensors)

    def admit_faces(
        self, source: PictureSource, framing: Framing, face_detector: str | None, quality: QualityLimits | None
    ) -> tuple[NDArray[np.float32], Reason | None]:
        """Return the pixel values of the faces that can be judged, and why the picture cannot be live if they are."""
        if isinstance(source, str | os.PathLike) and is_video(source):
            raise MediaError("the file is a video, which only a Detector judges")
        finder, limits = _finder(choose_detector(face_detector)), quality or QualityLimits.from_dict(self.quality)
        found, refusal = [], None
        for still, examination in examine_input(source, framing, finder):
            faces, reason = admit(examination, limits)
            refusal = refusal or reason
            if faces:
                found.append((examination.scene.cut(still.picture), [box for box, _ in faces]))
        return self.crop_faces(found)["pixel_values"] if found else np.empty(0, np.float32), refusal

    def crop_faces(self, found: Iterable[tuple[NDArray[np.uint8], Sequence[Box]]]) -> BatchFeature:
        """Return the model's inputs for pictures whose faces were found already. Nothing is checked."""
        settings, crops, counts = CropSettings.from_dict(self.to_dict()), [], []
        for picture, faces in found:
            crops += [crop_face(picture, face, settings) for face in faces]
            counts.append(len(faces))
        return BatchFeature({"pixel_values": to_pixel_values(crops, settings), "face_counts": np.array(counts)})
