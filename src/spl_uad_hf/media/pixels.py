"""From a decoded Pillow image, in any mode and orientation, to upright RGB."""

import io
import struct

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.faces import FaceFinder

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {5, 6, 7, 8}
_TOP_GOES_LAST = {3, 4, 6, 7}

# Converting by strips spares a 200-megapixel picture several whole copies.
_STRIP_PIXELS = 1 << 22


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height after the EXIF orientation, without decoding."""
    return (image.height, image.width) if _orientation(image) in _SIDEWAYS else image.size


def upright_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """Return the (height, width, 3) pixels of a loaded image, as a viewer shows them."""
    orientation = _orientation(image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    width, height = upright_size(image)
    pixels = np.empty((height, width, len(mode)), np.uint8)
    image = _eight_bits(image)
    rows = _STRIP_PIXELS // image.width
    for top in range(0, image.height, rows):
        bottom = min(top + rows, image.height)
        strip = image.crop((0, top, image.width, bottom)).convert(mode)
        if orientation in _TURNS:
            strip = strip.transpose(_TURNS[orientation])
        span = (
            slice(image.height - bottom, image.height - top) if orientation in _TOP_GOES_LAST else slice(top, bottom)
        )
        pixels[(slice(None), span) if orientation in _SIDEWAYS else span] = np.asarray(strip)
    return _flatten(pixels) if mode == "RGBA" else pixels


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 1  # Pillow turns a TIFF itself.
    try:
        # The base method, because PNG's own decodes the whole picture.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1  # Viewers also show a picture with broken EXIF as it is stored.


def _eight_bits(image: Image.Image) -> Image.Image:
    """Convert the modes that Pillow's `convert` would clip or miscolour."""
    if image.mode in {"I", "F"} or image.mode.startswith("I;16"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise MediaError(
                "the picture has floating-point or 32-bit values of unknown range; save it in 8 or 16 bits"
            )
        holds_bytes = image.mode == "I" and values.max() <= 0xFF
        grey = Image.fromarray((values if holds_bytes else values >> 8).astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        return grey
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile", b""))[16:20] == b"CMYK":
        from PIL import ImageCms

        inks = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
        return inks.apply(image)
    return image


def _flatten(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Lay a picture on white.

    Most programs drop the alpha channel instead. A face matcher among them would see a face that was never
    judged, so a picture with a face under its transparency is refused.
    """
    colours, alpha = np.ascontiguousarray(pixels[..., :3]), pixels[..., 3]
    if alpha.min() == alpha.max() >= 128:
        return colours
    for x, y, width, height in FaceFinder().find(colours):
        if alpha[y + height // 4 : y + height * 3 // 4, x + width // 4 : x + width * 3 // 4].min() < 128:
            raise MediaError("the picture hides a face under transparency; save it without an alpha channel")
    white = Image.new("RGB", alpha.shape[::-1], "white")
    white.paste(Image.fromarray(colours), mask=Image.fromarray(alpha))
    return np.array(white)
