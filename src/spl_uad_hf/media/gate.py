"""The one gate before the model: which faces of an input are judged, and why the others cannot be.

`examine` finds and measures a picture's faces, and `admit` holds them to a model's limits. Only the second step
depends on the model, so a dataset keeps what the first one finds.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.media.boxes import (
    MAX_FACES,
    Box,
    BoxFormat,
    Detection,
    check_box,
    check_box_format,
    outline,
    whole_picture,
)
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.pictures import PictureSource, read_pictures
from spl_uad_hf.media.quality import Quality, QualityLimits, Reason, measure_quality
from spl_uad_hf.media.scaling import MAX_REDUCTION, Reduction
from spl_uad_hf.media.videos import DEFAULT_FRAMES, ClipFrame, sample_clip

ChannelOrder = Literal["rgb", "bgr"]

MIN_REDUCED_FACE = 172
"""A picture is reduced only as far as leaves each face this wide: 224 pixels for a crop of 1.3 face widths."""

_BLACK = 18  # Video's own black is 16.
_FLAT = 8  # The most that the levels of a blank picture, or of a bar's outer line, differ by.
_FILLS_A_CROP, _OFF_CENTRE = 0.4, 0.2  # Of the crop's longer side, and of the face's.
_BOX_SIZES = (0.5, 2.3)  # From a box of the eyes and the mouth to one of the whole head, in sides of our own.


@dataclass(frozen=True)
class Framing:
    """What a caller says of an input.

    Attributes:
        box: Picks the face to judge.
        cropped: The pictures are face crops already.
        box_format: "xywh" is x, y, width and height, and "xyxy" two corners.
        channel_order: Of an array. OpenCV's are "bgr". A file or a Pillow image states its own.
    """

    box: Sequence[float] | None = None
    cropped: bool = False
    box_format: BoxFormat = "xywh"
    channel_order: ChannelOrder = "rgb"

    def __post_init__(self) -> None:
        check_box_format(self.box_format)
        if self.channel_order not in get_args(ChannelOrder):
            raise SettingsError(f'channel_order is {self.channel_order!r}. Choose "rgb" or "bgr".')


class Still(NamedTuple):
    """One picture of an input.

    Attributes:
        picture: Upright RGB pixels.
        number: Its number in the clip or the file.
        repeats: At how many of a clip's sample times it shows.
        per_second: How many sample times make a second. 1 in a file of pictures, where each counts by itself.
        is_attachment: A phone added it to a photo, so it need not show a face.
        reduction: How much smaller than the input `picture` is, if it is.
        is_followed: It was not searched: its faces were followed from an earlier frame.
    """

    picture: NDArray[np.uint8]
    number: int = 0
    repeats: int = 1
    per_second: int = 1
    is_attachment: bool = False
    reduction: Reduction | None = None
    is_followed: bool = False

    @classmethod
    def of_clip(cls, frame: ClipFrame) -> Self:
        return cls(frame.picture, frame.index, frame.repeats, math.floor(1 / frame.step + 1e-6))

    @property
    def outline(self) -> NDArray[np.uint8]:
        """An array of the input's full shape."""
        return outline(self.reduction.width, self.reduction.height) if self.reduction else self.picture

    def to_input(self, box: Box) -> Box:
        """Return a box of `picture` in pixels of the input."""
        return self.reduction.enlarge(box) if self.reduction else box

    def from_input(self, box: Box) -> Box:
        return self.reduction.reduce(box) if self.reduction else box


class Examination(NamedTuple):
    """What a `Still`'s picture shows.

    Attributes:
        scene: The picture without its black bars.
        faces: Those that the verdict rests on, each with its box in the scene. The picked or largest one is first.
        is_blank: It shows nothing at all, as while a camera starts.
    """

    scene: Box
    faces: list[tuple[Box, Quality]]
    is_blank: bool = False

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Self:
        scene, faces, is_blank = stored
        return cls(Box(*scene), [(Box(*box), Quality(*quality)) for box, quality in faces], is_blank)


Examiner = Callable[[Still, Framing, FaceFinder], Examination]


def examine_input(
    source: PictureSource, framing: Framing, finder: FaceFinder, num_frames: int = DEFAULT_FRAMES
) -> Iterator[tuple[Still, Examination]]:
    """Examine a video's sampled frames, or every picture that a file holds. Raises `MediaError`, also at the end."""
    if isinstance(source, str | os.PathLike) and is_video(source):
        for still in map(Still.of_clip, sample_clip(source, num_frames)):
            yield still, examine(still, framing, finder)
    else:
        yield from examine_pictures(source, framing, finder)


def examine_pictures(
    source: PictureSource, framing: Framing, finder: FaceFinder, examiner: Examiner | None = None
) -> Iterator[tuple[Still, Examination]]:
    """Examine every picture that a file holds. `examiner` takes the place of `examine`."""
    is_reversed = isinstance(source, np.ndarray) and framing.channel_order == "bgr"

    def read(max_reduction: int) -> Iterator[Still]:
        for number, stored in enumerate(read_pictures(source, finder.find, max_reduction)):
            pixels = (
                np.asarray(cv2.cvtColor(stored.pixels, cv2.COLOR_BGR2RGB), np.uint8) if is_reversed else stored.pixels
            )
            yield Still(pixels, number, is_attachment=stored.is_attachment, reduction=stored.reduction)

    for still, examination in examine_reduced(read, framing, finder, examiner=examiner):
        if examination.faces or not still.is_attachment:
            yield still, examination


def examine_reduced(
    read: Callable[[int], Iterable[Still]],
    framing: Framing,
    finder: FaceFinder,
    most: int = MAX_REDUCTION,
    examiner: Examiner | None = None,
) -> Iterator[tuple[Still, Examination]]:
    """Examine the pictures of `read(max_reduction)`, and read again where the first is too coarse for its faces."""
    for still in read(most):
        examination = (examiner or examine)(still, framing, finder)
        if still.reduction and (allowed := _allowed_reduction(still, examination, framing)) < still.reduction.factor:
            break
        yield still, examination
    else:
        return
    yield from examine_reduced(read, framing, finder, allowed, examiner)


def _allowed_reduction(still: Still, examination: Examination, framing: Framing) -> int:
    # Reduction averages away the noise that tells a bezel from a bar, and a box may mean a face that is yet too small.
    if examination.scene != whole_picture(still.picture) or (framing.box is not None and not examination.faces):
        return 1
    smallest = min((quality.size for _, quality in examination.faces), default=MAX_REDUCTION * MIN_REDUCED_FACE)
    return max(1, int(smallest // MIN_REDUCED_FACE))


def examine(still: Still, framing: Framing, finder: FaceFinder, places: Sequence[Detection] = ()) -> Examination:
    """Find and measure the faces to judge: anywhere, or else only near `places` in the scene.

    Raises:
        MediaError: For an unusable box, or for a crowd.
    """
    box = None
    # An attachment has a size of its own, so the caller's box says nothing about it.
    if framing.box is not None and not still.is_attachment:
        box = still.from_input(check_box(framing.box, still.outline, framing.box_format))
    scene = without_bars(still.picture)
    pixels = scene.cut(still.picture)
    faces = finder.follow(pixels, places) if places else finder.detect(pixels)
    if box:
        faces = _picked(faces, box.shifted(-scene.x, -scene.y), pixels, finder)
    if len(faces) > MAX_FACES:
        raise MediaError(f"the picture shows more than {MAX_FACES} faces; give the box of the one to judge")
    boxes = [face.box_in(pixels) for face in faces]
    if framing.cropped and not box and len(faces) == 1 and _fills(faces[0], pixels):
        boxes = [whole_picture(pixels)]
    qualities = [measure_quality(pixels, face) for face in faces]
    if still.reduction:
        qualities = [quality._replace(size=quality.size * still.reduction.factor) for quality in qualities]
    return Examination(scene, list(zip(boxes, qualities, strict=True)), is_blank=not faces and _is_flat(pixels))


def _is_flat(pixels: NDArray[np.uint8]) -> bool:
    # Down the columns first, since NumPy is slow along an axis of three.
    return bool((pixels.max(0).max(0) - pixels.min(0).min(0)).max() <= _FLAT)


def admit(examination: Examination, limits: QualityLimits) -> tuple[list[tuple[Box, Quality]], Reason | None]:
    """Return the faces that can be judged, and why the picture cannot be live even if they all are."""
    reasons = [limits.refusal(quality) for _, quality in examination.faces]
    admitted = [face for face, reason in zip(examination.faces, reasons, strict=True) if not reason]
    return admitted, next(filter(None, reasons), None) if reasons else "none_found"


def without_bars(picture: NDArray[np.uint8]) -> Box:
    """Return the part of a picture between its black bars.

    Software draws bars flat, straight, and alike on both sides. A bezel or a dark room is none of that, and stays.
    """
    top, height = _between_bars(picture)
    left, width = _between_bars(picture[top : top + height].swapaxes(0, 1))
    return Box(left, top, width, height)


def _between_bars(rows: NDArray[np.uint8]) -> tuple[int, int]:
    first, last = _bar_rows(rows), _bar_rows(rows[::-1])
    are_bars = first and last and abs(first - last) <= 2 + len(rows) / 100
    return (first, len(rows) - first - last) if are_bars else (0, len(rows))


def _bar_rows(rows: NDArray[np.uint8]) -> int:
    if rows[0].max() > _BLACK or np.ptp(rows[0]) > _FLAT / 2:
        return 0
    sampled = rows[: len(rows) // 2, :: max(1, rows.shape[1] // 256)].mean(-1) - rows[0].mean()
    levels = sampled.mean(1)
    # Compression leaves faint ripples in the last rows of a bar, and scaling blends its edge.
    edge = int(np.argmax(levels > _FLAT)) if len(levels) else 0
    if not 2 <= edge < len(levels) - 2 or np.abs(levels[: max(0, edge - 16)]).max(initial=0) > 1:
        return 0
    is_straight = (sampled[edge + 1] > _FLAT).mean() > 0.4 and levels[edge - 2] < levels[edge + 1] / 4
    return edge + int(levels[edge] < 0.8 * levels[edge + 1]) if is_straight else 0


def _fills(face: Detection, crop: NDArray[np.uint8]) -> bool:
    """The model gets the middle of a crop, which must be the face."""
    rows, columns = crop.shape[:2]
    is_centred = max(abs(face.x - columns / 2), abs(face.y - rows / 2)) <= _OFF_CENTRE * face.side
    return is_centred and face.side >= _FILLS_A_CROP * max(rows, columns)


def _picked(faces: list[Detection], box: Box, picture: NDArray[np.uint8], finder: FaceFinder) -> list[Detection]:
    """Return the face that a box means, and any other within the box, since a matcher would see that too."""
    drawn = Detection(box.x + box.width / 2, box.y + box.height / 2, math.sqrt(box.width * box.height), 1)

    def fits(face: Detection) -> bool:
        is_centred = max(abs(face.x - drawn.x), abs(face.y - drawn.y)) < face.side / 2
        return is_centred and _BOX_SIZES[0] <= drawn.side / face.side <= _BOX_SIZES[1]

    if not any(map(fits, faces)):
        # A face that is small in its picture shows only from nearer.
        region = drawn.box_in(picture, 2.5)
        faces = [face.moved(1, region.x, region.y) for face in finder.detect(region.cut(picture))]
    within = [
        face for face in faces if max(abs(face.x - drawn.x) / box.width, abs(face.y - drawn.y) / box.height) < 0.5
    ]
    fitting = [face for face in faces if fits(face)]
    return fitting + [face for face in within if face not in fitting] if fitting else []
