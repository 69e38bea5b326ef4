"""What prediction needs from a model, whichever library runs it."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.fusion import Fusion
from spl_uad_hf.media.crops import CropSettings


class Runtime(Protocol):
    """A model that is ready to score faces, and safe to share between threads."""

    @property
    def crop(self) -> CropSettings: ...

    @property
    def fusion(self) -> Fusion: ...

    def branch_logits(self, pixel_values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each face's raw (physical, digital) log-odds."""
        ...
