"""From a picture, however it was saved, to upright RGB pixels."""

import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from spl_uad_hf.errors import MediaError

PictureSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PICTURE_PIXELS = 210_000_000
MAX_PICTURE_BYTES = 1 << 30


class PictureHeader(NamedTuple):
    """A picture's real format and its upright size."""

    format: str
    width: int
    height: int


def read_picture(source: PictureSource) -> NDArray[np.uint8]:
    """Return the upright (height, width, 3) RGB pixels."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise MediaError("an array must be uint8 RGB of shape (height, width, 3)")
        return source
    try:
        image = source if isinstance(source, Image.Image) else _open(source)
        return np.array(ImageOps.exif_transpose(image).convert("RGB"))
    except Exception as error:
        raise MediaError(f"cannot read the picture: {error}") from error


def describe_picture(source: str | os.PathLike[str] | bytes) -> PictureHeader:
    """Return a picture's format and size from its header alone."""
    try:
        image = _open(source)
    except Exception as error:
        raise MediaError(f"cannot read the picture: {error}") from error
    return PictureHeader(str(image.format), *image.size)


def _open(source: str | os.PathLike[str] | bytes) -> Image.Image:
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    return Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
