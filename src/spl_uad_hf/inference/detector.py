"""`Detector`: verdicts on pictures and videos."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING, Any, Self, get_args, overload

import numpy as np
from PIL import Image

from spl_uad_hf.errors import SettingsError
from spl_uad_hf.hub.folder import STARTER
from spl_uad_hf.inference.prediction import Prediction, Predictions, decide
from spl_uad_hf.inference.runtimes import Model, Runtime, open_runtime
from spl_uad_hf.inference.scoring import Prepared, Result, Stills, prepare, score_input, score_stream
from spl_uad_hf.media.boxes import BoxFormat
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import is_base64
from spl_uad_hf.media.gate import ChannelOrder, Framing, examine_input
from spl_uad_hf.media.pictures import PictureSource
from spl_uad_hf.media.videos import DEFAULT_FRAMES
from spl_uad_hf.verdicts import VideoScore

if TYPE_CHECKING:
    from spl_uad_hf.model.modeling import SPLUADModel

CallersBox = Sequence[float] | None
_SETTLED = (str, os.PathLike, bytes, np.ndarray)


class Detector:
    """Tells live faces from attacks. One detector is safe to share between threads.

    Args:
        runtime: A calibrated `SPLUADModel`, or what `from_pretrained` opens.
        face_detector: "yunet", "haar", or the path of a YuNet file. By default, YuNet where it can be had.
        num_frames: The fewest frames of a video to judge. A longer one gives three a second.
        video_score: With "mean", an attack that lasts a second decides a video. With "max", any one frame does.
        batch_size: How many faces go through torch at once.
    """

    def __init__(
        self,
        runtime: "Runtime | SPLUADModel",
        *,
        face_detector: str | os.PathLike[str] | None = None,
        num_frames: int = DEFAULT_FRAMES,
        video_score: VideoScore = "mean",
        batch_size: int = 8,
    ) -> None:
        if video_score not in get_args(VideoScore):
            raise SettingsError(f'video_score is {video_score!r}. Choose "mean" or "max".')
        if min(num_frames, batch_size) < 1:
            raise SettingsError(f"num_frames is {num_frames} and batch_size {batch_size}. Give 1 or more for each.")
        self.runtime: Runtime = runtime if hasattr(runtime, "branch_logits") else open_runtime(runtime)  # type: ignore[arg-type]
        self.runtime.fusion.require_calibration()
        self.finder = FaceFinder(face_detector, getattr(self.runtime, "folder", None))
        self.num_frames, self.video_score, self.batch_size = num_frames, video_score, batch_size

    @classmethod
    def from_pretrained(
        cls,
        model: Model = STARTER,
        *,
        revision: str | None = None,
        token: str | bool | None = None,
        device: str | None = None,
        dtype: str | None = None,
        **options: Any,
    ) -> Self:
        """Open the starter, a model folder, an export or a Hub id. `options` are those of `Detector`.

        On a CPU it runs in ONNX Runtime, from a graph that is built once. A `device` or a `dtype` gives torch.
        """
        return cls(open_runtime(model, revision=revision, token=token, device=device, dtype=dtype), **options)

    @overload
    def predict(self, inputs: PictureSource, boxes: CallersBox = None, **framing: Any) -> Prediction: ...

    @overload
    def predict(
        self, inputs: Iterable[Any], boxes: Sequence[CallersBox] | None = None, **framing: Any
    ) -> Predictions: ...

    def predict(  # type: ignore[misc]
        self,
        inputs: Any,
        boxes: Any = None,
        *,
        cropped: bool = False,
        box_format: BoxFormat = "xywh",
        channel_order: ChannelOrder = "rgb",
    ) -> Prediction | Predictions:
        """Judge one input, or a list of them. One that cannot be read gets the verdict "error", and raises nothing.

        Args:
            inputs: A path of a picture or a video, a picture's bytes, a PIL image, a uint8 array, or a list.
            boxes: Your own box in the upright picture, which picks the face to judge.
                For a list of inputs, a list with a box or None for each.
            cropped: The inputs are face crops already.
            box_format: "xywh" is x, y, width and height, and "xyxy" two corners.
            channel_order: That of arrays. OpenCV's are "bgr".
        """
        framing = Framing(None, cropped, box_format, channel_order)
        if _is_one(inputs):
            is_listed = isinstance(boxes, list | tuple) and len(boxes) == 1
            stills = self._examine(inputs, replace(framing, box=boxes[0] if is_listed else boxes))
            return self._decide(_path_of(inputs), score_input(stills, self.runtime, self.batch_size))
        if boxes is not None and len(boxes) != len(inputs := list(inputs)):
            raise SettingsError(f"There are {len(inputs)} inputs and {len(boxes)} boxes. Give a box or None for each.")
        return Predictions(self._stream(inputs, repeat(None) if boxes is None else boxes, framing))

    def stream(
        self,
        inputs: Iterable[PictureSource],
        box: CallersBox = None,
        *,
        cropped: bool = False,
        box_format: BoxFormat = "xywh",
        channel_order: ChannelOrder = "rgb",
    ) -> Iterator[Prediction]:
        """Yield a prediction for each input, in order, holding only a few in memory. `box` holds for all."""
        framing = Framing(None, cropped, box_format, channel_order)
        is_stack = isinstance(inputs, np.ndarray) and inputs.ndim == 4
        return self._stream([inputs] if _is_one(inputs) and not is_stack else inputs, repeat(box), framing)

    def _stream(self, inputs: Iterable[Any], boxes: Iterable[CallersBox], framing: Framing) -> Iterator[Prediction]:
        paths: deque[str | None] = deque()

        def examined() -> Iterator[Stills | Prepared]:
            for source, box in zip(inputs, boxes, strict=False):
                paths.append(_path_of(source))
                stills = self._examine(source, replace(framing, box=box))
                # A generator may reuse its buffer or its file for the next input, and an open file has one position.
                can_wait = isinstance(inputs, Sequence | np.ndarray) and isinstance(source, _SETTLED)
                yield stills if can_wait else prepare(stills, self.runtime)

        for result in score_stream(examined(), self.runtime, self.batch_size):
            yield self._decide(paths.popleft(), result)

    def _examine(self, source: Any, framing: Framing) -> Stills:
        if isinstance(source, Mapping) and source.keys() == {"bytes", "path"}:  # An undecoded `datasets.Image`.
            source = source["bytes"] or source["path"]
        return examine_input(source, framing, self.finder, self.num_frames)

    def _decide(self, path: str | None, result: Result) -> Prediction:
        if isinstance(result, str):
            return Prediction(path, "error", error=result)
        return replace(
            decide(result, self.runtime.fusion, self.video_score), path=path, face_detector=self.finder.name
        )


def _is_one(inputs: object) -> bool:
    is_array = hasattr(inputs, "shape") and len(inputs.shape) > 1
    return (
        is_array
        or isinstance(inputs, str | bytes | bytearray | Mapping | Image.Image)
        or not hasattr(inputs, "__iter__")
        or hasattr(inputs, "read")
    )


def _path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) and not is_base64(source) else None
