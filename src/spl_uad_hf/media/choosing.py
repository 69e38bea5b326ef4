"""Which faces of a picture a verdict rests on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.media.boxes import Box, check_box, whole_picture
from spl_uad_hf.media.faces import FaceFinder


def faces_to_judge(
    picture: NDArray[np.uint8], box: Sequence[float] | None, cropped: bool, finder: FaceFinder
) -> list[Box]:
    """Return the caller's box, or the whole of a crop, or else every face that is found."""
    if box is None and not cropped:
        return finder.find(picture)
    return [check_box(whole_picture(picture) if box is None else box, picture)]
