"""From a picture and a box to the model's input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.media.boxes import Box

BORDERS_ACROSS = 8  # With a focus, each border takes an eighth of the crop.


@dataclass(frozen=True)
class CropSettings:
    """How a model wants its faces. Saved with it, under these names, in `preprocessor_config.json`.

    Attributes:
        image_size: The side of the model's input, in pixels.
        crop_width: The side of the square that is cut around a face, in face widths.
        image_mean: Subtracted from the RGB values, once they run from 0 to 1.
        image_std: Divides them after that.
        focus_width: The middle of the input shows the face as large as a crop of this width would, and the rest of
            the square is squeezed into its border. None scales the whole square alike.
    """

    image_size: int = 224
    crop_width: float = 2.5
    image_mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    image_std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)
    focus_width: float | None = None

    @property
    def inner_width(self) -> float:
        """The side of the square that is in focus, in face widths. With no focus, that is the whole crop."""
        return min(self.focus_width or self.crop_width, self.crop_width)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        mean, std = tuple(stored["image_mean"]), tuple(stored["image_std"])
        return cls(stored["image_size"], stored["crop_width"], mean, std, stored.get("focus_width"))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"image_mean": list(self.image_mean), "image_std": list(self.image_std)}


def crop_region(picture: NDArray[np.uint8], box: Box, crop_width: float) -> Box:
    """Return the square around a face, moved or shrunk to stay inside: padding would look like a sheet's edge."""
    height, width = picture.shape[:2]
    side = max(1, min(round(max(crop_width * box.width, box.height)), width, height))
    left = min(max(box.x + (box.width - side) // 2, 0), width - side)
    top = min(max(box.y + (box.height - side) // 2, 0), height - side)
    return Box(left, top, side, side)


def crop_regions(picture: NDArray[np.uint8], box: Box, settings: CropSettings) -> tuple[Box, Box]:
    """Return the square that a crop holds, and the square within it that is in focus."""
    return crop_region(picture, box, settings.crop_width), crop_region(picture, box, settings.inner_width)


def crop_face(picture: NDArray[np.uint8], box: Box, settings: CropSettings) -> NDArray[np.uint8]:
    """Return the (size, size, 3) crop of one face."""
    (left, top, side, _), focus = crop_regions(picture, box, settings)
    focus = focus._replace(x=focus.x - left, y=focus.y - top)
    return squeeze(picture[top : top + side, left : left + side], focus, settings.image_size)


def squeeze(square: NDArray[np.uint8], focus: Box, size: int) -> NDArray[np.uint8]:
    """Resize `focus` to `size`, but with all the rest of `square` pressed into the result's border."""
    image, side, bicubic = Image.fromarray(square), len(square), Image.Resampling.BICUBIC
    if focus.width == side:
        return np.asarray(image.resize((size, size), bicubic))
    border = max(1, size // BORDERS_ACROSS)
    inset = focus.width * border / size

    def strips(start: int) -> Iterator[tuple[int, tuple[float, float]]]:
        cuts = (0, start + inset, start + focus.width - inset, side)
        return zip((border, size - 2 * border, border), pairwise(cuts), strict=True)

    columns = (image.resize((wide, side), bicubic, (left, 0, right, side)) for wide, (left, right) in strips(focus.x))
    narrow = Image.fromarray(np.hstack([np.asarray(column) for column in columns]))
    rows = (narrow.resize((size, tall), bicubic, (0, top, size, bottom)) for tall, (top, bottom) in strips(focus.y))
    return np.vstack([np.asarray(row) for row in rows])


def to_pixel_values(crops: Sequence[NDArray[np.uint8]], settings: CropSettings) -> NDArray[np.float32]:
    """Normalise crops into a (faces, 3, size, size) array."""
    mean, std = np.array([settings.image_mean, settings.image_std], dtype=np.float32)
    pixels = (np.stack(crops).astype(np.float32) / 255 - mean) / std
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), dtype=np.float32)
