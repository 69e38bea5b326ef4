"""Where in a picture each branch's score comes from: the log-odds that the model gives each patch of its crop."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.hub.export import PATCH_LOGITS, TYPE_LOGITS
from spl_uad_hf.inference.prediction import Prediction
from spl_uad_hf.inference.runtimes import EvidenceRuntime, Runtime
from spl_uad_hf.labels import DIGITAL, FAMILIES, PHYSICAL
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import crop_face, crop_region, to_pixel_values
from spl_uad_hf.media.gate import Examination, Still

COLOURS = {PHYSICAL: (0, 190, 255), DIGITAL: (255, 0, 200)}  # Neither is a colour of skin.
# Evidence that lies everywhere gets the lighter tint, so that the face and a peak still show.
EVEN_OPACITY, PEAK_OPACITY = 0.25, 0.75
FULL_LOG_ODDS = 2.0  # A patch or a peak that is lower stays fainter, so that slight evidence never looks strong.

NO_PATCH_SCORES = (
    "This model scores only whole faces, so it has no evidence map. One that is trained with patch_loss_weight, as "
    "the default recipe is, has one."
)
NO_FACE = "No face was judged, so there is no evidence to show."
NO_PATCH_STANDS_OUT = "No patch looks like an attack by itself."
FROM_THE_WHOLE = f"{NO_PATCH_STANDS_OUT} The score comes from the crop as a whole."


class EvidenceMap(NamedTuple):
    """What one branch makes of the patches of one face. The mean of the highest third is half of its log-odds.

    Attributes:
        family: The branch.
        box: The face, in the upright picture.
        region: The square that the branch saw there, which the patches tile.
        log_odds: (rows, columns), calibrated as the branch's own: above 0 speaks for an attack.
    """

    family: str
    box: Box
    region: Box
    log_odds: NDArray[np.float32]

    @property
    def peak(self) -> tuple[float, float]:
        """The x and the y of the highest patch's centre."""
        (row, column), (x, y, side, _) = divmod(int(self.log_odds.argmax()), len(self.log_odds)), self.region
        return x + side * (column + 0.5) / len(self.log_odds), y + side * (row + 0.5) / len(self.log_odds)


@dataclass(frozen=True, eq=False)
class Explanation:
    """A picture's verdict, and where its evidence lies.

    Attributes:
        prediction: What `predict` gives.
        still: The picture that was judged. A large JPEG is as small as it was decoded.
        maps: One for each judged face and branch.
        attack_type: For an attack, the type that fits best among those that its branch knows. It is only a hint.
        note: Why nothing is tinted, where that is so.
    """

    prediction: Prediction
    still: Still = field(repr=False)
    maps: tuple[EvidenceMap, ...] = field(repr=False)
    attack_type: str | None = None
    note: str | None = None

    def __bool__(self) -> NoReturn:
        raise TypeError("An Explanation is neither true nor false. Use `explanation.prediction.is_live`.")

    @cached_property
    def layer(self) -> Image.Image:
        """The tint alone, in RGBA: blue for physical evidence, and magenta for digital."""
        return draw_layer(self.still, self.maps)

    @cached_property
    def overlay(self) -> Image.Image:
        """The upright picture under `layer`."""
        return tinted(self.still, self.layer)


def has_maps(runtime: Runtime) -> bool:
    names = runtime.evidence_names if isinstance(runtime, EvidenceRuntime) else []
    return any(PATCH_LOGITS.format(family) in names for family in FAMILIES)


def explain(prediction: Prediction, still: Still, examination: Examination, runtime: Runtime) -> Explanation:
    """Add the evidence to the prediction for a picture."""
    maps, attack_type = [], None
    for face in prediction.faces:
        own, types = find_evidence(still, examination, face.box, runtime)
        maps += own
        if face.box == prediction.box and prediction.family:
            attack_type = types.get(prediction.family)
    note = None
    if not maps:
        note = NO_PATCH_SCORES if prediction.faces else NO_FACE
    elif not any((each.log_odds > 0).any() for each in maps):
        note = NO_PATCH_STANDS_OUT if prediction.is_live else FROM_THE_WHOLE
    return Explanation(prediction, still, tuple(maps), attack_type, note)


def find_evidence(
    still: Still, examination: Examination, box: Box, runtime: Runtime
) -> tuple[list[EvidenceMap], dict[str, str]]:
    """Return the maps of the face at `box` of the input, and for each family the type that fits it best."""
    if not (isinstance(runtime, EvidenceRuntime) and runtime.evidence_names):
        return [], {}
    scene, crop, fusion = examination.scene, runtime.crop, runtime.fusion
    pixels, face = scene.cut(still.picture), still.from_input(box).shifted(-scene.x, -scene.y)
    outputs = runtime.evidence(to_pixel_values([crop_face(pixels, face, crop)], crop))
    maps, types = [], {}
    for family, (_, scale, bias) in zip(fusion.branches, fusion.terms(), strict=True):
        if (name := PATCH_LOGITS.format(family)) in outputs:
            region = crop_region(pixels, face, crop.widths[-1 if family == DIGITAL else 0]).shifted(scene.x, scene.y)
            maps.append(EvidenceMap(family, box, still.to_input(region), scale * outputs[name][0] + bias))
        if (name := TYPE_LOGITS.format(family)) in outputs:
            types[family] = runtime.type_names[name][int(outputs[name][0].argmax())]
    return maps, types


def draw_layer(still: Still, maps: Iterable[EvidenceMap]) -> Image.Image:
    layer = Image.new("RGBA", still.picture.shape[1::-1])
    for each in maps:
        x, y, *size = still.from_input(each.region)
        rise = (each.log_odds - np.median(each.log_odds)).clip(0)
        most = np.interp(rise, (0, max(rise.max(), FULL_LOG_ODDS)), (EVEN_OPACITY, PEAK_OPACITY))
        opacity = Image.fromarray((255 * most * (each.log_odds / FULL_LOG_ODDS).clip(0, 1)).astype(np.uint8))
        tint = Image.new("RGB", size, COLOURS[each.family])
        tint.putalpha(opacity.resize(size, Image.Resampling.BICUBIC))
        layer.alpha_composite(tint, (x, y))
    return layer


def tinted(still: Still, layer: Image.Image) -> Image.Image:
    picture = Image.fromarray(still.picture).copy()
    picture.paste(layer, mask=layer)
    return picture
