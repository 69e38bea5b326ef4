"""`Detector`: verdicts on pictures, videos and attempts."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import astuple, replace
from itertools import repeat
from typing import TYPE_CHECKING, Any, Self, get_args, overload

import numpy as np

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.fusion import Branches
from spl_uad_hf.hub.export import EXPORT_KEY
from spl_uad_hf.hub.folder import STARTER, read_config, read_record
from spl_uad_hf.inference.evidence import Explanation, explain, has_maps
from spl_uad_hf.inference.prediction import Prediction, Predictions, decide
from spl_uad_hf.inference.runtimes import Model, Runtime, open_runtime
from spl_uad_hf.inference.scoring import Prepared, Result, Stills, prepare, score_input, score_stream
from spl_uad_hf.media.attempts import DEFAULT_LIMITS, AttemptLimits, examine_attempt
from spl_uad_hf.media.boxes import BoxFormat
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import is_base64, is_video
from spl_uad_hf.media.gate import ChannelOrder, Framing, examine_input
from spl_uad_hf.media.pictures import PictureSource, as_many, is_one, undecoded
from spl_uad_hf.media.videos import DEFAULT_FRAMES
from spl_uad_hf.verdicts import Attempt, Burst, VideoScore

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
        video_score: With "mean", an attack that lasts a second decides a video, and a third of the frames a burst.
            With "max", any one frame does.
        batch_size: How many faces go through torch at once.

    Attributes:
        model_id: A short digest of the weights, the threshold, the branches and the quality limits. Each row has it.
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
        self.model_id = _identify(self.runtime)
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
        branches: Branches | None = None,
        **options: Any,
    ) -> Self:
        """Open the starter, a model folder, an export or a Hub id. `options` are those of `Detector`.

        On a CPU it runs in ONNX Runtime, from a graph that is built once. A `device` or a `dtype` gives torch.
        With `branches` "physical" or "digital", the other branch is not computed, and its attacks may pass.
        """
        runtime = open_runtime(model, revision=revision, token=token, device=device, dtype=dtype, branches=branches)
        return cls(runtime, **options)

    @property
    def has_evidence(self) -> bool:
        """Whether the model scores patches, so that `explain` has maps."""
        return has_maps(self.runtime)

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
        if is_one(inputs):
            is_listed = isinstance(boxes, list | tuple) and len(boxes) == 1
            return self._predict_one(inputs, replace(framing, box=boxes[0] if is_listed else boxes))
        if boxes is not None and len(boxes) != len(inputs := list(inputs)):
            raise SettingsError(f"There are {len(inputs)} inputs and {len(boxes)} boxes. Give a box or None for each.")
        return Predictions(self._stream(inputs, repeat(None) if boxes is None else boxes, framing))

    def predict_attempt(
        self,
        frames: PictureSource | Iterable[PictureSource],
        box: CallersBox = None,
        *,
        cropped: bool = False,
        box_format: BoxFormat = "xywh",
        channel_order: ChannelOrder = "rgb",
        limits: AttemptLimits = DEFAULT_LIMITS,
    ) -> Prediction:
        """Give one verdict on one try at a login, and name the `best_frame` for a face matcher.

        Args:
            frames: A burst of three or more pictures in the order taken, or one clip as a path or bytes.
            box: As in `predict`, for every frame. So are `cropped`, `box_format` and `channel_order`.
            limits: Past these, the verdict is "error".
        """
        framing = Framing(box, cropped, box_format, channel_order)
        clip, stills = examine_attempt(frames, framing, self.finder, self.runtime.quality, limits, self.num_frames)
        result = score_input(stills, self.runtime, self.batch_size, is_burst=clip is None)
        if not isinstance(result, str):
            result = Burst(*result) if clip is None else Attempt(*result)
        return self._decide(_path_of(clip), result)

    def stream(
        self,
        inputs: Iterable[PictureSource],
        box: CallersBox = None,
        *,
        cropped: bool = False,
        box_format: BoxFormat = "xywh",
        channel_order: ChannelOrder = "rgb",
    ) -> Iterator[Prediction]:
        """Yield a prediction for each input, in order, holding only a few in memory. `box` holds for all.

        An iterator may be a camera, so each of its frames is answered before the next is asked for.
        """
        framing, inputs = Framing(box, cropped, box_format, channel_order), as_many(inputs)
        if isinstance(inputs, Sized):
            return self._stream(inputs, repeat(box), framing)
        return (self._predict_one(source, framing) for source in inputs)

    def explain(
        self,
        picture: PictureSource,
        box: CallersBox = None,
        *,
        cropped: bool = False,
        box_format: BoxFormat = "xywh",
        channel_order: ChannelOrder = "rgb",
    ) -> Explanation:
        """Judge one picture as `predict` does, and show where in it each branch's evidence lies.

        Raises:
            MediaError: It cannot be read or scored, or is a video.
        """
        if isinstance(picture, str | os.PathLike) and is_video(picture):
            raise MediaError("the file is a video, and explain takes a picture; give it one frame")
        stills = list(self._examine(picture, Framing(box, cropped, box_format, channel_order)))
        prediction = self._decide(_path_of(picture), score_input(stills, self.runtime, self.batch_size))
        if prediction.error:
            raise MediaError(prediction.error)
        shown = next((each for each in stills if each[0].number == prediction.frame), stills[0])
        return explain(prediction, *shown, self.runtime)

    def _predict_one(self, source: Any, framing: Framing) -> Prediction:
        result = score_input(self._examine(source, framing), self.runtime, self.batch_size)
        return self._decide(_path_of(source), result)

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
        return examine_input(undecoded(source), framing, self.finder, self.num_frames)

    def _decide(self, path: str | None, result: Result) -> Prediction:
        if isinstance(result, str):
            return Prediction(path, "error", error=result, model_id=self.model_id)
        prediction = decide(result, self.runtime.fusion, self.video_score)
        return replace(prediction, path=path, face_detector=self.finder.name, model_id=self.model_id)


def _identify(runtime: Runtime) -> str:
    weights, folder = runtime.fusion.weights_digest, getattr(runtime, "folder", None)
    # An export's threshold is tied to its graph. In float32, that holds the very weights that its record names.
    if folder and read_config(folder)[EXPORT_KEY].get("precision") == "fp32":
        weights = (read_record(folder) or {}).get("weights_digest", weights)
    numbers = np.array([*np.ravel(runtime.fusion.terms()), *astuple(runtime.quality)], "<f8")
    return hashlib.sha256(str(weights).encode() + numbers.tobytes()).hexdigest()[:12]


def _path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) and not is_base64(source) else None
