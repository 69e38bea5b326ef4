"""Every kind of simulated cue. Each is an attack type of its own in its family's branch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.labels import DIGITAL, PHYSICAL
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.training.caa import digital, physical
from spl_uad_hf.training.caa.canvas import Canvas, Pixels, Scene, to_bytes


@dataclass(frozen=True)
class Cue:
    """One kind of simulated attack: its type, its family, how and how often it is drawn, and its descriptions."""

    name: str
    family: str
    draw: Callable[[Canvas], Pixels]
    share: float
    sentences: tuple[str, ...]
    takes_donor: bool = False
    is_local: bool = False  # It leaves most of the crop alone, so it teaches the evidence map where to peak.

    def apply(
        self,
        crop: NDArray[np.uint8],
        face: Box,
        intensity: float,
        rng: np.random.Generator,
        donor: Scene | None = None,
    ) -> NDArray[np.uint8]:
        """Turn a square crop of a live face into a simulated attack. With no donor, its mirror image stands in."""
        donor = donor or Scene(crop[:, ::-1], face._replace(x=len(crop) - face.x - face.width))
        return to_bytes(self.draw(Canvas(crop.astype(np.float32), face, intensity, rng, donor)))


CUES = (
    Cue(
        "simulated_print",
        PHYSICAL,
        physical.printed,
        0.08,
        ("faded ink and halftone dots", "grainy paper with a narrow gamut"),
    ),
    Cue(
        "simulated_screen",
        PHYSICAL,
        physical.on_screen,
        0.26,
        ("moire bands under cold light", "glare on a bright display"),
        takes_donor=True,
    ),
    Cue(
        "simulated_edges",
        PHYSICAL,
        physical.held_up,
        0.18,
        ("the border of a sheet or a device", "a bezel around a portrait"),
        takes_donor=True,
    ),
    Cue(
        "simulated_blend",
        DIGITAL,
        digital.self_blended,
        0.14,
        ("a soft copy blended over the face", "a feathered blending seam"),
        is_local=True,
    ),
    Cue(
        "simulated_edit",
        DIGITAL,
        digital.locally_edited,
        0.1,
        ("a warped eye, nose or mouth", "one part pasted out of place"),
        takes_donor=True,
        is_local=True,
    ),
    Cue(
        "simulated_generation",
        DIGITAL,
        digital.generated,
        0.32,
        ("waxy skin without sensor noise", "an upsampling grid"),
    ),
)
