"""The rules that turn the logits of an input's faces into its verdict, for prediction and measurement alike."""

import math
from collections import Counter
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.quality import Reason

VideoScore = Literal["mean", "max"]

MIN_GOOD_FRAMES = 3  # Of an attempt.


class ScoredFrame(NamedTuple):
    """A picture, or a sampled frame of a clip.

    Attributes:
        boxes: The judged faces, in the upright picture.
        logits: Their raw (faces, 2) logits.
        reason: Why the frame cannot be live, whatever they are.
        number: Its number in the clip or the file.
        repeats: At how many sample times it shows.
        sharpness: That of its first judged face.
        is_blank: It shows nothing, so it hides no attack.
        is_followed: It was not searched for further faces, so it is not for a matcher.
    """

    boxes: list[Box]
    logits: NDArray[np.float32]
    reason: Reason | None = None
    number: int = 0
    repeats: int = 1
    sharpness: float = 0
    is_blank: bool = False
    is_followed: bool = False


class Presentation(NamedTuple):
    """One input: its frames, and how many sample times make a second. In a file of pictures, each is a second."""

    frames: list[ScoredFrame]
    per_second: int = 1

    @property
    def reason(self) -> Reason | None:
        """Why it cannot be live: a whole second was not judged, and may be an attack; or most of it was not."""
        if not (reasons := Counter(frame.reason for frame in self.frames if frame.reason)):
            return None
        unseen = [bool(frame.reason) and not frame.is_blank for frame in self.frames]
        is_mostly_judged = self._in_time([not frame.reason for frame in self.frames]).mean() >= 0.5
        return None if is_mostly_judged and not self._seconds(unseen).all(-1).any() else reasons.most_common(1)[0][0]

    def log_odds(self, fusion: Fusion, video_score: VideoScore = "mean") -> float:
        """Above 0 is an attack. NaN if a logit that counts is not finite, and -inf where no face was judged.

        The worst face decides a frame: otherwise a live person could hold up the victim's photo and pass. The worst
        second decides a clip, by the mean of the worst third of its frames, less the very worst, which may be odd.
        """
        worst = self.frame_log_odds(fusion)
        if len(worst) == 1 or video_score == "max" or np.isnan(worst).any():
            return float(worst.max())
        if self.reason:
            return self._worst_second(worst)
        # In a frame with a further face that was not judged, an attack counts, but a live face outweighs none.
        whole = np.where([bool(frame.reason) for frame in self.frames], -np.inf, worst)
        return max(self._worst_second(worst), self._worst_second(whole))

    def _worst_second(self, worst: NDArray[np.float64]) -> float:
        seconds, means = self._seconds(worst), []
        for second in seconds:
            ranked = np.sort(second[second > -np.inf])[::-1]
            odd = int(len(ranked) > 1 and seconds.shape[1] > 2)
            means += [float(ranked[odd : max(odd + 1, math.ceil(len(ranked) / 3))].mean())] if len(ranked) else []
        return max(means, default=-math.inf)

    def frame_log_odds(self, fusion: Fusion) -> NDArray[np.float64]:
        """Return the log-odds of each frame's worst face."""
        return np.array([fusion.log_odds(frame.logits).max(initial=-np.inf) for frame in self.frames])

    def refusal(self, fusion: Fusion, video_score: VideoScore = "mean") -> Reason | None:
        """Return the reason for `no_face`. An attack in what was judged outweighs whatever was not."""
        return self.reason if self.reason and self.log_odds(fusion, video_score) <= 0 else None

    @property
    def has_best_frame(self) -> bool:
        """Whether a live verdict names a frame. In a file of pictures, all are live."""
        return self.per_second > 1

    def _in_time(self, values: list[bool] | NDArray[np.float64]) -> NDArray[np.float64]:
        return np.repeat(values, [frame.repeats for frame in self.frames])

    def _seconds(self, values: list[bool] | NDArray[np.float64]) -> NDArray[np.float64]:
        samples = self._in_time(values)
        return np.lib.stride_tricks.sliding_window_view(samples, min(self.per_second, len(samples)))


class Attempt(Presentation):
    """A clip that stands for one try at a login."""

    @property
    def reason(self) -> Reason | None:
        return "too_few_frames" if 0 < self._num_good < MIN_GOOD_FRAMES else super().reason

    @property
    def _num_good(self) -> int:
        return sum(not frame.reason for frame in self.frames)


class Burst(Attempt):
    """An attempt whose frames have no times, so that their shares decide."""

    @property
    def reason(self) -> Reason | None:
        """Why it cannot be live: too few frames are good, or a third hold a further face that was not judged."""
        reasons = Counter(frame.reason for frame in self.frames if frame.reason)
        if reasons and not self._num_good:
            return reasons.most_common(1)[0][0]
        beside = [frame.reason for frame in self.frames if frame.reason and frame.boxes]
        if beside and 3 * len(beside) >= self._num_good + len(beside):
            return beside[0]
        return "too_few_frames" if self._num_good < max(MIN_GOOD_FRAMES, len(self.frames) / 2) else None

    def log_odds(self, fusion: Fusion, video_score: VideoScore = "mean") -> float:
        """Those that a third of the judged frames reach. Unlike a mean, no one frame can pull them either way."""
        worst = self.frame_log_odds(fusion)
        if video_score == "max" or np.isnan(worst).any():
            return float(worst.max(initial=-np.inf))
        ranked = np.sort(worst[worst > -np.inf])
        return float(ranked[-math.ceil(len(ranked) / 3)]) if len(ranked) else -math.inf

    @property
    def has_best_frame(self) -> bool:
        return True
