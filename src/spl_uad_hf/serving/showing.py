"""The pixels that were judged, for the page. A browser reads some files otherwise than we do, and some not at all."""

import base64
import io
from typing import NotRequired, TypedDict

from PIL import Image

from spl_uad_hf.errors import MediaError
from spl_uad_hf.inference.detector import Detector
from spl_uad_hf.inference.prediction import Prediction
from spl_uad_hf.media.attempts import read_frame
from spl_uad_hf.serving.uploads import Upload

LONGEST_SIDE = 1024


class Shown(TypedDict):
    """The frame that a row's boxes lie in: its full size, and a smaller copy as a data URL.

    `evidence` is a copy under its evidence map, or None where `note` says why nothing is tinted.
    """

    width: int
    height: int
    picture: str
    evidence: NotRequired[str | None]
    note: NotRequired[str | None]
    attack_type: NotRequired[str | None]


def show(upload: Upload, prediction: Prediction, detector: Detector) -> Shown | None:
    """Return the frame that decided, or the middle one where none did. A failure here leaves the verdict standing."""
    number = len(upload.files) // 2 if prediction.frame is None else prediction.frame
    try:
        frame = read_frame(upload.files, number, detector.finder.find)
        shown = Shown(width=frame.shape[1], height=frame.shape[0], picture=_data_url(Image.fromarray(frame)))
        if upload.show == "evidence":
            found = detector.explain(
                frame if upload.is_attempt else upload.files[0], upload.framing.box, **upload.options
            )
            shown["evidence"] = None if found.note else _data_url(found.overlay)
            shown["note"], shown["attack_type"] = found.note, found.attack_type
    except MediaError:
        return None
    return shown


def _data_url(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    picture.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
