"""`Detector`: verdicts on pictures and videos."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.hub.folder import STARTER
from spl_uad_hf.inference.opening import open_runtime
from spl_uad_hf.inference.prediction import Prediction, Predictions
from spl_uad_hf.inference.prefetching import batches_ahead
from spl_uad_hf.inference.runtime import Runtime
from spl_uad_hf.inference.verdicts import ScoredFrame, VideoScore, decide
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.choosing import faces_to_judge
from spl_uad_hf.media.crops import crop_face, to_pixel_values
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.pictures import PictureSource, read_picture
from spl_uad_hf.media.videos import DEFAULT_FRAMES, read_frames

CallersBox = Sequence[float] | None


class _Prepared(NamedTuple):
    """An input's faces by frame and their crops, or why there are none."""

    path: str | None
    boxes: list[list[Box]]
    crops: list[NDArray[np.uint8]]
    error: str | None = None


class Detector:
    """Tells live faces from attacks. One detector is safe to share between threads.

    Args:
        runtime: A calibrated model. `from_pretrained` opens one.
        face_detector: "haar", "yunet", or the path of a YuNet file.
        num_frames: How many evenly spaced frames of a video to judge.
        video_score: A video's score is the "mean" or the "max" over its frames with a face.
        batch_size: How many faces go through the model at once.
    """

    def __init__(
        self,
        runtime: Runtime,
        *,
        face_detector: str = "haar",
        num_frames: int = DEFAULT_FRAMES,
        video_score: VideoScore = "mean",
        batch_size: int = 8,
    ) -> None:
        runtime.fusion.require_calibration()
        if video_score not in ("mean", "max"):
            raise SettingsError(f'video_score is {video_score!r}. Choose "mean" or "max".')
        if min(num_frames, batch_size) < 1:
            raise SettingsError(f"num_frames is {num_frames} and batch_size {batch_size}. Give 1 or more for each.")
        self.runtime, self.finder = runtime, FaceFinder(face_detector)
        self.num_frames, self.video_score, self.batch_size = num_frames, video_score, batch_size

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = STARTER,
        *,
        revision: str | None = None,
        token: str | bool | None = None,
        device: str | None = None,
        dtype: str = "float32",
        **options: Any,
    ) -> Self:
        """Open the starter, a model folder, an export or a Hub id. `options` are those of `Detector`."""
        return cls(open_runtime(model, revision=revision, token=token, device=device, dtype=dtype), **options)

    @overload
    def predict(self, inputs: PictureSource, boxes: CallersBox = None, *, cropped: bool = False) -> Prediction: ...

    @overload
    def predict(
        self, inputs: list[Any] | tuple[Any, ...], boxes: Sequence[CallersBox] | None = None, *, cropped: bool = False
    ) -> Predictions: ...

    def predict(self, inputs: Any, boxes: Any = None, *, cropped: bool = False) -> Prediction | Predictions:
        """Judge one input, or a list of them. One that cannot be read gets the verdict "error", and raises nothing.

        Args:
            inputs: A path of a picture or a video, a picture's bytes, a PIL image, a uint8 RGB array, or a list.
            boxes: Your own (x, y, width, height) in the upright picture, in place of finding faces.
                For a list of inputs, a list with a box or None for each.
            cropped: The inputs are face crops already.
        """
        if not isinstance(inputs, list | tuple):
            is_listed = isinstance(boxes, list | tuple) and len(boxes) == 1
            return self._judge([self._prepare(inputs, boxes[0] if is_listed else boxes, cropped)])[0]
        if boxes is not None and len(boxes) != len(inputs):
            raise SettingsError(f"There are {len(inputs)} inputs and {len(boxes)} boxes. Give a box or None for each.")
        return Predictions(
            self._stream(zip(inputs, [None] * len(inputs) if boxes is None else boxes, strict=True), cropped)
        )

    def stream(self, inputs: Iterable[PictureSource], *, cropped: bool = False) -> Iterator[Prediction]:
        """Yield a prediction for each input, in order, holding only a few in memory."""
        return self._stream(((source, None) for source in inputs), cropped)

    def _stream(self, inputs: Iterator[tuple[PictureSource, CallersBox]], cropped: bool) -> Iterator[Prediction]:
        prepared = (self._prepare(source, box, cropped) for source, box in inputs)
        for batch in batches_ahead(prepared, self.batch_size):
            yield from self._judge(batch)

    def _prepare(self, source: PictureSource, box: CallersBox, cropped: bool) -> _Prepared:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        prepared = _Prepared(path, [], [])
        try:
            for picture in read_frames(path, self.num_frames) if path and is_video(path) else [read_picture(source)]:
                faces = faces_to_judge(picture, box, cropped, self.finder)
                prepared.boxes.append(faces)
                prepared.crops.extend(crop_face(picture, face, self.runtime.crop) for face in faces)
        except MediaError as error:
            return _Prepared(path, [], [], str(error))
        return prepared

    def _judge(self, batch: list[_Prepared]) -> list[Prediction]:
        crops = [crop for prepared in batch for crop in prepared.crops]
        logits = (
            row
            for start in range(0, len(crops), self.batch_size)
            for row in self.runtime.branch_logits(
                to_pixel_values(crops[start : start + self.batch_size], self.runtime.crop)
            )
        )
        predictions = []
        for path, boxes, _, error in batch:
            if error is None:
                frames = [ScoredFrame(faces, np.array(list(islice(logits, len(faces))))) for faces in boxes]
                predictions.append(decide(path, frames, self.runtime.fusion, self.video_score))
            else:
                predictions.append(Prediction(path, "error", error=error))
        return predictions
