"""What a `Detector` says about one input."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, NoReturn

from spl_uad_hf.fusion import THRESHOLD
from spl_uad_hf.media.boxes import Box

Verdict = Literal["live", "attack", "no_face", "error"]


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
        attack_score: The worst face's score. For a video, the mean or the maximum of that over frames.
        threshold: Always 0.5: calibration moves the scores, not the threshold.
        box: The worst face, as (x, y, width, height) in the upright picture.
        faces: Every judged face. For a video, those of its worst frame.
        frames_judged: How many frames held a face. A picture is one frame.
        error: Why the input could not be judged.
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

    @property
    def is_live(self) -> bool:
        return self.verdict == "live"

    def __bool__(self) -> NoReturn:
        raise TypeError("A Prediction is neither true nor false. Use `prediction.is_live`.")

    def to_dict(self) -> dict[str, Any]:
        """Return the row that `spl-uad predict --format jsonl` prints."""
        faces = [asdict(face) | {"box": list(face.box)} for face in self.faces]
        return asdict(self) | {"box": self.box and list(self.box), "faces": faces}


class Predictions(list[Prediction]):
    """The predictions for a list of inputs, in order. Like each of them, it refuses to pass for true."""

    def __bool__(self) -> NoReturn:
        raise TypeError("Predictions are neither true nor false. Use each one's `is_live`.")
