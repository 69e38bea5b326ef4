"""From a picture, however it was saved, to upright RGB pixels."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pi_heif import HeifImageFile
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.opening import check_length, open_raw
from spl_uad_hf.media.pixels import upright_pixels, upright_size
from spl_uad_hf.media.signatures import SIGNATURE_BYTES, picture_format, video_format

PictureSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PICTURE_PIXELS = 210_000_000
MAX_PICTURE_SIDE = 65_535
MAX_PICTURE_BYTES = 1 << 30

# Not `Image.open`: its pixel limit and its list of decoders are settings of the whole process.
_DECODERS: dict[str, Any] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "HEIF": HeifImageFile,
}

# A caller may give one lazily opened image to several threads.
_loading_callers_image = threading.Lock()


class PictureHeader(NamedTuple):
    """A picture's real format (JPEG, PNG, WEBP, BMP, TIFF or HEIF) and its upright size."""

    format: str
    width: int
    height: int


def read_picture(source: PictureSource) -> NDArray[np.uint8]:
    """Return the upright (height, width, 3) RGB pixels of a file, its bytes, a Pillow image or a uint8 RGB array.

    Raises:
        MediaError: The picture cannot be used. The message gives the cause, and leaves the path to the caller.
    """
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
            raise MediaError(
                f"an array must be uint8 RGB of shape (height, width, 3), not {source.dtype} of shape {source.shape}"
            )
        _check_size(source.shape[1], source.shape[0])
        return np.ascontiguousarray(source)
    if isinstance(source, Image.Image):
        _check_size(*source.size)
        with _decoder_errors():
            with _loading_callers_image:
                source.load()
                upright_size(source)  # Pillow parses EXIF lazily too.
            return upright_pixels(source)
    with _open(source) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            # Left to allocate, this decoder applies Pillow's pixel limit after all.
            stored = image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
            image.im = Image.new(image.mode, stored).im
        image.load()
        return upright_pixels(image)


def describe_picture(source: str | os.PathLike[str] | bytes) -> PictureHeader:
    """Return a picture's format and size from its header alone, or raise MediaError."""
    with _open(source) as image:
        return PictureHeader(str(image.format), *upright_size(image))


class _WholeFile(io.BufferedReader):
    """Refuses to read past the end, even where the program has set Pillow's LOAD_TRUNCATED_IMAGES."""

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        if not content and size is not None and size > 0:
            raise MediaError("the picture is truncated; copy or save it again")
        return content


@contextmanager
def _open(source: object) -> Iterator[Image.Image]:
    raw: Any
    if isinstance(source, bytes | bytearray):
        check_length(len(source), MAX_PICTURE_BYTES)
        raw = io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        raw = open_raw(source, MAX_PICTURE_BYTES)
    else:
        raise MediaError(f"a picture must be a path, bytes, a Pillow image or an array, not {type(source).__name__}")
    with _WholeFile(raw) as file, _decoder_errors():
        start = file.peek()[:SIGNATURE_BYTES]
        if not (name := picture_format(start)):
            found = "a video, not a" if video_format(start) else "not a"
            raise MediaError(f"the file is {found} JPEG, PNG, WebP, BMP, TIFF or HEIC picture")
        image = _DECODERS[name](file)
        _check_size(*image.size)
        yield image


@contextmanager
def _decoder_errors() -> Iterator[None]:
    try:
        yield
    except MediaError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise MediaError("the picture is too large to decode here; scale it down") from error
    except Exception as error:  # Decoders raise a dozen unrelated types on a damaged file.
        raise MediaError(f"the picture is damaged or truncated ({str(error).strip()})") from error


def _check_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise MediaError("the picture is empty")
    if width * height > MAX_PICTURE_PIXELS or max(width, height) > MAX_PICTURE_SIDE:
        raise MediaError(
            f"the picture is {width} x {height}, and the limit is {MAX_PICTURE_PIXELS // 10**6} megapixels "
            f"and {MAX_PICTURE_SIDE} a side; scale it down"
        )
