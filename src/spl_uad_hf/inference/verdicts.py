"""The rules that turn the scores of an input's faces into its verdict."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.fusion import THRESHOLD, Fusion, sigmoid
from spl_uad_hf.inference.prediction import Face, Prediction
from spl_uad_hf.labels import FAMILIES
from spl_uad_hf.media.boxes import Box

VideoScore = Literal["mean", "max"]


class ScoredFrame(NamedTuple):
    """A frame's faces, and their raw (faces, 2) logits."""

    boxes: list[Box]
    logits: NDArray[np.float32]


def decide(path: str | None, frames: Sequence[ScoredFrame], fusion: Fusion, video_score: VideoScore) -> Prediction:
    """The worst face decides a frame: otherwise a live person could hold up the victim's photo and pass."""
    judged = [frame for frame in frames if frame.boxes]
    if not judged or len(judged) < len(frames) / 2:
        return Prediction(path, "no_face", frames_judged=len(judged))
    log_odds = [fusion.log_odds(frame.logits) for frame in judged]
    worst = np.array([faces.max() for faces in log_odds])
    if not np.isfinite(worst).all():
        return Prediction(path, "error", error="the model gave no finite score; its weights are damaged or overflow")

    score = float(sigmoid(worst).max() if video_score == "max" else sigmoid(worst).mean())
    shown = int(worst.argmax())
    frame, face = judged[shown], int(log_odds[shown].argmax())
    is_attack = score > THRESHOLD
    return Prediction(
        path,
        "attack" if is_attack else "live",
        family=FAMILIES[int(fusion.branch_log_odds(frame.logits[face]).argmax())] if is_attack else None,
        attack_score=score,
        box=frame.boxes[face],
        faces=tuple(_face(box, logits, fusion) for box, logits in zip(*frame, strict=True)),
        frames_judged=len(judged),
    )


def _face(box: Box, logits: NDArray[np.float32], fusion: Fusion) -> Face:
    scores = zip(FAMILIES, sigmoid(fusion.branch_log_odds(logits)).tolist(), strict=True)
    physical, digital = (score if family in fusion.branches else None for family, score in scores)
    return Face(box, float(fusion.attack_scores(logits)), physical, digital)
