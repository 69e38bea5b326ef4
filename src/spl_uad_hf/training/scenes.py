"""A crop before its border is squeezed. Cues and damage are drawn here, where a sheet's edge is still straight."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import CropSettings, crop_regions


class Scene(NamedTuple):
    """A square of a picture, at the scale that its face has in the model's input.

    Attributes:
        pixels: The square.
        focus: The part of it that is in focus, as large as the model's input, so that it is not resampled again.
        corner: The square's top left corner in the picture.
        scale: Its pixels to one of the picture's.
    """

    pixels: NDArray[np.uint8]
    focus: Box
    corner: tuple[float, float]
    scale: float

    def locate(self, box: Box) -> Box:
        """Return where a box of the picture lies in the scene."""
        x, y = round((box.x - self.corner[0]) * self.scale), round((box.y - self.corner[1]) * self.scale)
        return Box(x, y, max(1, round(box.width * self.scale)), max(1, round(box.height * self.scale)))


def cut_scene(picture: NDArray[np.uint8], box: Box, crop: CropSettings) -> Scene:
    """Return the square that prediction would crop."""
    whole, focus = crop_regions(picture, box, crop)
    size, scale = crop.image_size, crop.image_size / focus.width
    before = np.subtract(focus[:2], whole[:2])
    before, after = (np.array([before, whole.width - focus.width - before]) * scale).astype(int)
    side = size + int(min(before + after))
    x, y = np.minimum(before, side - size).tolist()
    left, top = focus.x - x / scale, focus.y - y / scale
    region = np.clip([left, top, left + side / scale, top + side / scale], 0, picture.shape[1::-1] * 2)
    pixels = Image.fromarray(picture).resize((side, side), Image.Resampling.BICUBIC, tuple(region))
    return Scene(np.asarray(pixels), Box(x, y, size, size), (left, top), scale)


def widened_scene(picture: NDArray[np.uint8], box: Box, crop: CropSettings) -> Scene:
    """Return a square that reaches past the picture, mirrored there: an edge would look like a sheet."""
    size = crop.image_size
    scale, margin = size / (crop.inner_width * box.width), round(size * (crop.crop_width / crop.inner_width - 1) / 2)
    side, shape = size + 2 * margin, np.maximum(1, np.rint(np.multiply(picture.shape[1::-1], scale))).astype(int)
    scaled = np.asarray(Image.fromarray(picture).resize(tuple(shape), Image.Resampling.BICUBIC))
    corner = np.rint(np.add(box[:2], np.divide(box[2:], 2)) * scale - side / 2)
    shift = np.column_stack([np.eye(2), -corner])
    pixels = cv2.warpAffine(scaled, shift, (side, side), borderMode=cv2.BORDER_REFLECT)
    return Scene(np.asarray(pixels, dtype=np.uint8), Box(margin, margin, size, size), tuple(corner / scale), scale)
