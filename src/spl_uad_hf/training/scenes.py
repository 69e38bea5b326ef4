"""The square of a picture that cues and damage are drawn on."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spl_uad_hf.data.rows import Row, read_frame
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.crops import cut_square


class Scene(NamedTuple):
    """A picture or a square of one, and where the face lies in it."""

    pixels: NDArray[np.uint8]
    face: Box


def first_scene(row: Row) -> Scene:
    """Return a row's first frame, with its largest face."""
    picture, boxes = read_frame(row, 0)
    return Scene(picture, boxes[0])


def cut_scene(picture: NDArray[np.uint8], face: Box, region: Box, side: int) -> Scene:
    """Scale a square region to `side`. Past the picture it is mirrored: an edge would look like a sheet."""
    scale, (height, width) = side / region.width, picture.shape[:2]
    x, y = round((face.x - region.x) * scale), round((face.y - region.y) * scale)
    located = Box(x, y, max(1, round(face.width * scale)), max(1, round(face.height * scale)))
    if 0 <= region.x <= width - region.width and 0 <= region.y <= height - region.height:
        return Scene(cut_square(picture, region, side), located)
    shape = max(1, round(width * scale)), max(1, round(height * scale))
    scaled = np.asarray(Image.fromarray(picture).resize(shape, Image.Resampling.BICUBIC))
    shift = np.column_stack([np.eye(2), -np.rint(np.multiply(region[:2], scale))])
    pixels = cv2.warpAffine(scaled, shift, (side, side), borderMode=cv2.BORDER_REFLECT)
    return Scene(np.asarray(pixels, dtype=np.uint8), located)


def centred_region(box: Box, crop_width: float) -> Box:
    """Return the square around a face, whether or not the picture reaches that far."""
    side = max(1, round(crop_width * box.width))
    return Box(box.x + (box.width - side) // 2, box.y + (box.height - side) // 2, side, side)
