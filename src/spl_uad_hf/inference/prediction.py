"""What a `Detector` says about one input."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.fusion import THRESHOLD, Fusion, sigmoid
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.quality import Reason
from spl_uad_hf.verdicts import Presentation, VideoScore

Verdict = Literal["live", "attack", "no_face", "error"]

NO_FINITE_SCORE = "the model gave no finite score; its weights are damaged or overflow"


@dataclass(frozen=True)
class Face:
    """One judged face. Each score runs from 0 to 1, and higher means attack. A branch that is off has None."""

    box: Box
    attack_score: float
    physical_score: float | None
    digital_score: float | None


@dataclass(frozen=True)
class Prediction:
    """A verdict and its grounds. Let someone in on `is_live` alone.

    Attributes:
        path: The input's path, or None where it came from memory.
        verdict: "attack" when `attack_score > threshold`, otherwise "live"; or "no_face", or "error".
        family: For an attack, "physical" or "digital": the branch that scored higher.
        attack_score: The worst face's score. For a video, that of its worst second. For a burst, the score that a
            third of its frames reach.
        threshold: Always 0.5: calibration moves the scores, not the threshold.
        box: The worst face, as (x, y, width, height) in the upright picture.
        faces: Every judged face. For a video or an attempt, those of `frame`.
        frames_judged: How many frames held a face that was judged. A picture is one frame.
        error: Why the input could not be read.
        reason: For "no_face", what to tell the person, such as "too_small" or "too_dark".
        face_detector: "yunet" or "haar", or None where none ran.
        best_frame: For a live attempt or video, the number of the sharpest frame that was itself judged live.
        frame: The number of the frame that `box` and `faces` lie in: `best_frame`, or else the worst one.
        model_id: A short digest of the weights and the threshold that gave the verdict.
    """

    path: str | None
    verdict: Verdict
    family: str | None = None
    attack_score: float | None = None
    threshold: float = THRESHOLD
    box: Box | None = None
    faces: tuple[Face, ...] = ()
    frames_judged: int = 0
    error: str | None = None
    reason: Reason | None = None
    face_detector: str | None = None
    best_frame: int | None = None
    frame: int | None = None
    model_id: str | None = None

    @property
    def is_live(self) -> bool:
        return self.verdict == "live"

    def __bool__(self) -> NoReturn:
        raise TypeError("A Prediction is neither true nor false. Use `prediction.is_live`.")

    def to_dict(self) -> dict[str, Any]:
        """Return the row that `spl-uad predict --format jsonl` prints."""
        faces = [vars(face) | {"box": list(face.box)} for face in self.faces]
        return vars(self) | {"box": self.box and list(self.box), "faces": faces}


class Predictions(list[Prediction]):
    """The predictions for a list of inputs, in order. Like each of them, it refuses to pass for true."""

    def __bool__(self) -> NoReturn:
        raise TypeError("Predictions are neither true nor false. Use each one's `is_live`.")


def decide(presentation: Presentation, fusion: Fusion, video_score: VideoScore) -> Prediction:
    """Return an input's verdict with its grounds, but not its path."""
    frames, log_odds = presentation.frames, presentation.log_odds(fusion, video_score)
    num_judged = sum(bool(frame.boxes) for frame in frames)
    if math.isnan(log_odds):
        return Prediction(None, "error", error=NO_FINITE_SCORE)
    if reason := presentation.refusal(fusion, video_score):
        return Prediction(None, "no_face", frames_judged=num_judged, reason=reason)

    worst, score = presentation.frame_log_odds(fusion), float(sigmoid(np.array(log_odds)))
    is_attack, best = score > THRESHOLD, None
    if presentation.has_best_frame and not is_attack:
        live = (frame for frame, own in zip(frames, worst, strict=True) if own <= 0 and not frame.reason)
        best = max((frame for frame in live if not frame.is_followed), key=lambda frame: frame.sharpness, default=None)
        if not best:
            return Prediction(None, "no_face", frames_judged=num_judged, reason="too_few_frames")
    shown = best or frames[int(worst.argmax())]
    face = int(fusion.log_odds(shown.logits).argmax())
    return Prediction(
        None,
        "attack" if is_attack else "live",
        family=FAMILIES[int(fusion.branch_log_odds(shown.logits[face]).argmax())] if is_attack else None,
        attack_score=score,
        box=shown.boxes[face],
        faces=tuple(_face(box, logits, fusion) for box, logits in zip(shown.boxes, shown.logits, strict=True)),
        frames_judged=num_judged,
        best_frame=best.number if best else None,
        frame=shown.number,
    )


def _face(box: Box, logits: NDArray[np.float32], fusion: Fusion) -> Face:
    scores = zip(FAMILIES, sigmoid(fusion.branch_log_odds(logits)).tolist(), strict=True)
    physical, digital = (score if family in fusion.branches else None for family, score in scores)
    return Face(box, float(fusion.attack_scores(logits)), physical, digital)
