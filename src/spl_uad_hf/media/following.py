"""Following faces from frame to frame, which costs a fraction of searching for them.

A face that was not searched for is not judged, so a frame is followed only while it shows nothing new.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Detection
from spl_uad_hf.media.faces import MIN_FACE_SHARE, FaceFinder
from spl_uad_hf.media.gate import Examination, Framing, Still, admit, examine
from spl_uad_hf.media.quality import QualityLimits
from spl_uad_hf.media.scaling import Pyramid

_MOST_IN_A_ROW = 3
_SHARPER = 1.05  # Only a searched frame can be the best, so one that is clearly sharper is searched.
_UPRIGHT = 15  # Degrees. A face is followed as an upright one.
_SIDE, _MAX_ASPECT = 96, 4  # Frames are compared with this shorter side.
_CHANGED = 12  # Levels, on average over a square of the smallest face's size.


@dataclass
class _Searched:
    thumbnail: NDArray[np.uint8]
    examination: Examination
    num_followed: int = 0


class Follower:
    """Examines the frames of one attempt, in order.

    Attributes:
        has_followed: Whether the last frame was spared a search.
    """

    def __init__(self, limits: QualityLimits) -> None:
        self._limits, self._most_faces, self.has_followed = limits, 0, False
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        # By size, since a large JPEG may be read at two.
        self._searched: dict[tuple[int, ...], _Searched] = {}

    def examine(self, still: Still, framing: Framing, finder: FaceFinder) -> Examination:
        """Like the gate's `examine`."""
        size, self.has_followed = still.picture.shape[:2], False
        if min(size) < _SIDE or max(size) > _MAX_ASPECT * min(size) or still.is_attachment:
            return examine(still, framing, finder)
        thumbnail, last = Pyramid(still.picture).scaled(_SIDE / min(size)).copy(), self._searched.pop(size, None)
        if last and last.num_followed < _MOST_IN_A_ROW and not self._shows_more(thumbnail, last.thumbnail):
            places = [Detection(x + w / 2, y + h / 2, max(w, h), 1) for (x, y, w, h), _ in last.examination.faces]
            examination = examine(still, framing, finder, places)
            if _stands_for(last.examination, examination):
                last.num_followed += 1
                self._searched[size], self.has_followed = last, True
                return examination
        examination = examine(still, framing, finder)
        is_upright = all(quality.tilt <= _UPRIGHT for _, quality in examination.faces)
        # A search that lost a face may have overlooked it, and following would repeat that.
        self._most_faces = max(self._most_faces, len(examination.faces))
        if is_upright and len(examination.faces) == self._most_faces and not admit(examination, self._limits)[1]:
            self._searched[size] = _Searched(thumbnail, examination)
        return examination

    def _shows_more(self, now: NDArray[np.uint8], before: NDArray[np.uint8]) -> bool:
        """Tell whether any place differs by more than the motion of the camera and the person explains."""
        greys = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (now, before))
        flow = self._flow.calc(*greys, flow=None)  # type: ignore[call-overload]
        moved = cv2.remap(before, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, None, cv2.BORDER_REPLICATE)
        # Edges never meet exactly, so both are softened.
        difference = cv2.absdiff(*(cv2.GaussianBlur(each, (3, 3), 0) for each in (now, moved)))
        return bool(cv2.blur(difference, (round(_SIDE * MIN_FACE_SHARE),) * 2).max() > _CHANGED)


def _stands_for(searched: Examination, followed: Examination) -> bool:
    if followed.scene != searched.scene or len(followed.faces) != len(searched.faces):
        return False
    return followed.faces[0][1].sharpness <= _SHARPER * searched.faces[0][1].sharpness
