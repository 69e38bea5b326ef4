"""Pool the patches around the parts of a face. An edit covers few patches, and vanishes in the mean over all."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spl_uad_hf.model.architecture import Architecture


class Window(NamedTuple):
    """A Gaussian and its mirror image: how far it lies beside and below the centre, and its spreads."""

    aside: float
    below: float
    wide: float
    tall: float


# A saved model's weights mean nothing without these.
# In crop widths: where the eyes, the nose and the mouth tend to be when the face's size varies.
CROP_WINDOWS = (Window(0, -0.06, 0.14, 0.06), Window(0, 0.03, 0.08, 0.08), Window(0, 0.16, 0.1, 0.08))
# In face widths, where a close-up fixes the face's size: the eyes, the nose, the mouth and the whole face.
CLOSE_UP_WINDOWS = (
    Window(0.19, -0.11, 0.085, 0.075),
    Window(0, 0.1, 0.085, 0.08),
    Window(0, 0.29, 0.12, 0.07),
    Window(0, 0.05, 0.25, 0.3),
)


def face_windows(architecture: Architecture) -> Sequence[Window]:
    """Return a model's windows, in crop widths. Those of a close-up serve its wide crop too, as broad regions."""
    if not (width := architecture.close_up_width):
        return CROP_WINDOWS
    return [Window(*(value / width for value in window)) for window in CLOSE_UP_WINDOWS]


def pool_windows(patches: Tensor, windows: Sequence[Window]) -> Tensor:
    """(batch, patches, width) gives (batch, windows * width)."""
    side = round(int(patches.shape[1]) ** 0.5)
    centres = (torch.arange(side, device=patches.device) + 0.5) / side - 0.5
    down, across = centres.repeat_interleave(side), centres.repeat(side).abs()
    distances = [((across - aside) / wide) ** 2 + ((down - below) / tall) ** 2 for aside, below, wide, tall in windows]
    return ((torch.stack(distances) / -2).softmax(-1).to(patches.dtype) @ patches).flatten(1)
