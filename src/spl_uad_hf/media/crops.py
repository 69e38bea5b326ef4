"""From a picture and a box to the model's input."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.media.boxes import Box

# Blocks of pixels are averaged first, down to this many times a crop's size. That is quicker, and looks the same.
_REDUCING_GAP = 4


@dataclass(frozen=True)
class CropSettings:
    """How a model wants its faces. Saved with it, under these names, in `preprocessor_config.json`.

    Attributes:
        image_size: The side of a crop, in pixels.
        crop_width: The side of the square that is cut around a face, in face widths.
        image_mean: Subtracted from the RGB values, once they run from 0 to 1.
        image_std: Divides them after that.
        close_up_width: The side of a second square, in face widths, which stands to the right of the first.
        close_up_size: Its side in pixels. By default, `image_size`. Below the smaller of the two squares is black.
    """

    image_size: int = 224
    crop_width: float = 2.5
    image_mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    image_std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)
    close_up_width: float | None = None
    close_up_size: int | None = None

    @property
    def widths(self) -> tuple[float, ...]:
        """The side of each square, from left to right, in face widths."""
        return (self.crop_width, self.close_up_width) if self.close_up_width else (self.crop_width,)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The same in pixels."""
        return (self.image_size, self.close_up_size or self.image_size)[: len(self.widths)]

    @property
    def squares(self) -> list[tuple[int, int]]:
        """The first column and the side of each square. All begin in the top row."""
        return list(zip((0, self.image_size), self.sizes, strict=False))

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The channels, the height and the width of one face's pixel values."""
        return 3, max(self.sizes), sum(self.sizes)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        mean, std = tuple(stored["image_mean"]), tuple(stored["image_std"])
        close_up = stored.get("close_up_width"), stored.get("close_up_size")
        return cls(stored["image_size"], stored["crop_width"], mean, std, *close_up)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"image_mean": list(self.image_mean), "image_std": list(self.image_std)}


def crop_region(picture: NDArray[np.uint8], box: Box, crop_width: float) -> Box:
    """Return the square around a face, moved or shrunk to stay inside: padding would look like a sheet's edge."""
    height, width = picture.shape[:2]
    side = max(1, min(round(max(crop_width * box.width, box.height)), width, height))
    left = min(max(box.x + (box.width - side) // 2, 0), width - side)
    top = min(max(box.y + (box.height - side) // 2, 0), height - side)
    return Box(left, top, side, side)


def crop_face(picture: NDArray[np.uint8], box: Box, settings: CropSettings) -> NDArray[np.uint8]:
    """Return one face's squares side by side, as (height, width, 3)."""
    regions = (crop_region(picture, box, width) for width in settings.widths)
    return side_by_side([cut_square(picture, *each) for each in zip(regions, settings.sizes, strict=True)])


def side_by_side(squares: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    height = max(map(len, squares))
    return np.hstack([np.pad(square, ((0, height - len(square)), (0, 0), (0, 0))) for square in squares])


def cut_square(picture: NDArray[np.uint8], region: Box, size: int) -> NDArray[np.uint8]:
    left, top, side, _ = region
    square = Image.fromarray(picture[top : top + side, left : left + side])
    return np.asarray(square.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=_REDUCING_GAP))


def to_pixel_values(crops: Sequence[NDArray[np.uint8]], settings: CropSettings) -> NDArray[np.float32]:
    """Normalise crops into a (faces, 3, height, width) array."""
    mean, std = np.array([settings.image_mean, settings.image_std], dtype=np.float32)[..., None, None]
    planes = np.ascontiguousarray(np.stack(crops).transpose(0, 3, 1, 2))
    return (planes.astype(np.float32) / 255 - mean) / std
