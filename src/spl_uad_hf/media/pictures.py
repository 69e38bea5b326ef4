"""From a picture, however it was saved, to upright RGB pixels."""

import io
import os
import re
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from pi_heif import HeifImageFile
from PIL import ExifTags, Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.boxes import Box
from spl_uad_hf.media.faces import WORKING_SIDE, FaceFinder
from spl_uad_hf.media.files import SIGNATURE_BYTES, open_file, picture_format, video_format
from spl_uad_hf.media.scaling import Pyramid, Reduction

PictureSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Find = Callable[[NDArray[np.uint8]], list[Box]]  # For faces under transparency, and in an attachment.

MAX_PICTURES = 64
MAX_PICTURE_PIXELS = 210_000_000
MAX_PICTURE_SIDE = 65_535
MAX_PICTURE_BYTES = 1 << 30

# Not `Image.open`: its pixel limit and its list of decoders are settings of the whole process.
_DECODERS: dict[str, Any] = {
    "JPEG": JpegImageFile,
    "PNG": PngImageFile,
    "WEBP": WebPImageFile,
    "BMP": BmpImageFile,
    "TIFF": TiffImageFile,
    "AVIF": AvifImageFile,
    "HEIF": HeifImageFile,
}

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

# Converting by strips, unlike `ImageOps.exif_transpose`, spares a 200-megapixel picture several whole copies.
_STRIP_PIXELS = 1 << 22

_JPEG_START = re.compile(rb"\xff\xd8\xff[\xdb\xe0-\xef]")

# A preview is a copy of the main picture, perhaps softer. A gain map follows it more loosely.
_COMPARED_SIDE = 96
_COPY_CORRELATION = 0.9
_MAP_CORRELATION = 0.6
_BLURS = (0.3, 1, 2, 4, 8)

# A caller may give one lazily opened image to several threads.
_using_callers_image = threading.Lock()


class _FirstPicture(NamedTuple):
    format: str
    width: int
    height: int


class PictureHeader(_FirstPicture):
    """A file's real format (JPEG, PNG, WEBP, BMP, TIFF, AVIF or HEIF) and its first picture's upright size.

    Attributes:
        num_pictures: How many pictures the file holds. Counting stops at one more than `MAX_PICTURES`.
        total_pixels: The pixels of all those.
    """

    num_pictures: int
    total_pixels: int


class StoredPicture(NamedTuple):
    """One of a file's pictures. An attachment is a further picture of a JPEG, which need not show anyone."""

    pixels: NDArray[np.uint8]
    is_attachment: bool
    reduction: Reduction | None = None


def is_one(inputs: object) -> bool:
    """Tell one input, usable or not, from a collection of them."""
    is_array = hasattr(inputs, "shape") and len(inputs.shape) > 1
    return (
        is_array
        or isinstance(inputs, str | bytes | bytearray | Mapping | Image.Image)
        or not hasattr(inputs, "__iter__")
        or hasattr(inputs, "read")
    )


def as_many(inputs: Any) -> Iterable[Any]:
    """Return a collection of inputs, or a stack of frames, as it is, and one input in a list."""
    is_stack = isinstance(inputs, np.ndarray) and inputs.ndim == 4
    return [inputs] if is_one(inputs) and not is_stack else inputs


def undecoded(source: Any) -> Any:
    """Return the file of an undecoded `datasets.Image`, and anything else as it is."""
    is_stored = isinstance(source, Mapping) and source.keys() == {"bytes", "path"}
    return source["bytes"] or source["path"] if is_stored else source


def find_by_default(picture: NDArray[np.uint8]) -> list[Box]:
    return FaceFinder().find(picture)


def read_picture(source: PictureSource, find: Find = find_by_default) -> NDArray[np.uint8]:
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
        with _using_callers_image, _decoder_errors():
            return _decode(source, find)
    with _open(source) as image:
        return _decode(image, find)


def read_reduced(source: str | os.PathLike[str] | bytes, find: Find, max_reduction: int) -> StoredPicture:
    """Return the first picture of `read_pictures`, and look at no other."""
    with _open(source) as image:
        reduction = _reduce(image, max_reduction)
        return StoredPicture(_decode(image, find), False, reduction)


def read_pictures(
    source: PictureSource, find: Find = find_by_default, max_reduction: int = 1
) -> Iterator[StoredPicture]:
    """Yield every picture that another program may take from a file, starting with that of `read_picture`.

    These are an animation's frames, a TIFF's pages, an MPO's views and a HEIC's top-level images. An attachment that
    is only a map or a preview of the main picture is left out.

    A JPEG file's main picture is decoded 2, 4 or 8 times smaller, up to `max_reduction`, as far as that leaves the
    face finder all the pixels that it uses.

    Raises:
        MediaError: While iterating, for a picture that cannot be used, or for too many pictures or pixels.
    """
    if isinstance(source, np.ndarray):
        yield StoredPicture(read_picture(source), False)
    elif isinstance(source, Image.Image):
        _check_size(*source.size)
        # All at once, so that the image is as it was before its owner sees it again.
        with _using_callers_image, _decoder_errors():
            pictures = _decode_callers(source, find)
        yield from pictures
    else:
        with _open(source) as image:
            yield from (picture for _, picture in _decode_all(image, find, max_reduction))


def describe_picture(source: str | os.PathLike[str] | bytes) -> PictureHeader:
    """Return a file's format and sizes from its headers alone, or raise MediaError."""
    with _open(source) as image:
        header = PictureHeader(str(image.format), *_upright_size(image))
        sizes = [*_frame_sizes(image).values(), *(each.size for each in _attachments(image))]
        header.num_pictures, header.total_pixels = len(sizes), sum(width * height for width, height in sizes)
        return header


class _WholeFile(io.BufferedReader):
    """Refuses to read past the end, even where the program has set Pillow's LOAD_TRUNCATED_IMAGES."""

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        if not content and size is not None and size > 0:
            raise MediaError("the picture is truncated; copy or save it again")
        return content


@contextmanager
def _open(source: object) -> Iterator[Image.Image]:
    if not isinstance(source, str | os.PathLike | bytes | bytearray):
        raise MediaError(f"a picture must be a path, bytes, a Pillow image or an array, not {type(source).__name__}")
    raw: Any = open_file(bytes(source) if isinstance(source, bytearray) else source, MAX_PICTURE_BYTES)
    with _WholeFile(raw) as file, _decoder_errors():
        start = file.peek()[:SIGNATURE_BYTES]
        if not (name := picture_format(start)):
            found = "a video, not a" if video_format(start) else "not a"
            raise MediaError(f"the file is {found} JPEG, PNG, WebP, BMP, TIFF, AVIF or HEIC picture")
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


def _frame_sizes(image: Image.Image) -> dict[int, tuple[int, int]]:
    """Return the size of each frame by its number, the current one first, without decoding."""
    current = image.tell()
    sizes = {current: image.size}
    if not getattr(image, "is_animated", False):
        return sizes
    if image.format in {"PNG", "WEBP", "AVIF", "GIF"}:
        # The frames share one canvas, and seeking may decode them.
        return sizes | dict.fromkeys(range(min(getattr(image, "n_frames", 1), MAX_PICTURES + 1)), image.size)
    for frame in range(MAX_PICTURES + 1):
        try:
            image.seek(frame)
        except EOFError:
            break
        sizes[frame] = image.size
    image.seek(current)
    return sizes


def _attachments(image: Image.Image) -> list[Image.Image]:
    """Open the further pictures of a JPEG that has an index of them, as an MPO has. The JPEG must not be loaded."""
    try:
        entries = image._getmp()[0xB002][1 : MAX_PICTURES + 1] if "mp" in image.info else []  # type: ignore[attr-defined]
    except SyntaxError:
        return []  # With a broken index, no program finds them.
    if not entries:
        return []
    file = cast(Any, image).fp
    header_end = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(header_end)
    # Editors drop the pictures and keep the index, or get its offsets wrong. So the next in the file count too.
    starts = [entry["DataOffset"] + image.info["mpoffset"] for entry in entries]
    stream = io.BytesIO(content)
    for _ in entries:
        if not (found := _JPEG_START.search(content, header_end)):
            break
        header_end = stream.seek(found.start()) + 1
        with suppress(SyntaxError, OSError):
            JpegImageFile(stream)
            starts.append(found.start())
            header_end = stream.tell()
    starts = [start for start in dict.fromkeys(starts) if content.startswith(b"\xff\xd8\xff", start)]
    ends = dict(pairwise([*sorted(starts), len(content)]))
    return [JpegImageFile(_WholeFile(cast(Any, io.BytesIO(content[start : ends[start]])))) for start in starts]


def _decode_all(image: Image.Image, find: Find, max_reduction: int = 1) -> Iterator[tuple[int, StoredPicture]]:
    """Yield the pictures with their numbers, the current one first."""
    frames, attachments = _frame_sizes(image), _attachments(image)
    sizes = [*frames.values(), *(attachment.size for attachment in attachments)]
    for size in sizes:
        _check_size(*size)
    if len(sizes) > MAX_PICTURES:
        raise MediaError(f"the file holds more than {MAX_PICTURES} pictures; save one of them, or a video")
    if sum(width * height for width, height in sizes) > MAX_PICTURE_PIXELS:
        raise MediaError(
            f"the file's {len(sizes)} pictures are over the limit of {MAX_PICTURE_PIXELS // 10**6} megapixels in all; "
            "save one of them"
        )
    full_pixels, reduction = image.width * image.height, _reduce(image, max_reduction)
    for frame in frames:
        if frame != image.tell():
            image.seek(frame)
        main = _decode(image, find)
        yield frame, StoredPicture(main, False, reduction)
    for number, attachment in enumerate(attachments, 1):
        file, is_smaller = cast(Any, attachment).fp, attachment.width * attachment.height < full_pixels
        _reduce(attachment, reduction.factor if reduction else 1)
        attachment.load()
        # It is stored the same way up as the main picture, often with no orientation of its own.
        if not _is_derived(_upright_pixels(attachment, _orientation(image), find), main, is_smaller, find):
            file.seek(0)
            yield number, StoredPicture(_decode(JpegImageFile(file), find), True)


def _reduce(image: Image.Image, most: int) -> Reduction | None:
    """Set a newly opened JPEG to decode at a smaller scale, which takes a fraction of the time and the memory."""
    most = min(most, min(image.size) // WORKING_SIDE)
    if most < 2 or not isinstance(image, JpegImageFile):
        return None
    # Pillow would try to scale a lossless JPEG too. Only that has a predictor, three bytes before the header's end.
    file = cast(Any, image).fp
    file.seek(-3, os.SEEK_CUR)
    if file.read(1) != b"\0":
        return None
    reduction = Reduction(1 << most.bit_length() - 1, *_upright_size(image))
    image.draft(None, (image.width // reduction.factor, image.height // reduction.factor))
    return reduction


def _decode_callers(image: Image.Image, find: Find) -> list[StoredPicture]:
    current, first = image.tell(), StoredPicture(_decode(image, find), False)
    if not getattr(image, "is_animated", False):
        return [first]
    if not hasattr(image, "_fp"):
        try:
            return [picture for _, picture in _decode_all(image, find)]
        finally:
            image.seek(current)
    # Pillow cannot rewind an APNG, so an image that still reads from its file is opened a second time.
    try:
        position = image._fp.tell()
    except ValueError:
        return [first]  # The file is closed, and its other frames are out of everyone's reach.
    image._fp.seek(0)
    file = io.BytesIO(image._fp.read())
    image._fp.seek(position)
    twin = JpegImageFile(file) if image.format == "MPO" else cast(Any, type(image))(file)
    return [first, *(picture for number, picture in _decode_all(twin, find) if number != current)]


def _is_derived(attachment: NDArray[np.uint8], main: NDArray[np.uint8], is_smaller: bool, find: Find) -> bool:
    """Tell a gain map or a preview, which is grey or smaller and shows what the main picture shows."""
    is_grey = bool(np.ptp(attachment[::8, ::8], axis=2).mean() < 2)
    if not (is_grey or is_smaller) or not _same_structure(attachment, main, is_grey):
        return False
    # A swapped face changes too little of the whole.
    down, across = np.divide(main.shape[:2], attachment.shape[:2])
    return all(
        _same_structure(
            attachment[y : y + height, x : x + width],
            main[round(y * down) : round((y + height) * down), round(x * across) : round((x + width) * across)],
            is_grey,
        )
        for x, y, width, height in find(attachment)
    )


def _same_structure(attachment: NDArray[np.uint8], main: NDArray[np.uint8], is_grey: bool) -> bool:
    if not main.size:
        return False
    size = (min(_COMPARED_SIDE, *attachment.shape[:2]),) * 2
    halved = (Pyramid(each).level(4 * size[0] / min(each.shape[:2]))[0] for each in (attachment, main))
    one, other = (cv2.resize(each, size, interpolation=cv2.INTER_AREA).mean(axis=2) for each in halved)
    if is_grey and _correlation(one, other) >= _MAP_CORRELATION:
        return True
    return any(_correlation(one, _blurred(other, blur)) >= _COPY_CORRELATION for blur in _BLURS)


def _correlation(one: NDArray[np.float64], other: NDArray[np.float64]) -> float:
    """Return the correlation of two grey pictures, or of their fine detail if that is lower. Its sign is ignored."""
    details = [_blurred(each, 0.7) - _blurred(each, 2) for each in (one, other)]
    if min(detail.std() for detail in details) < 0.01:
        return 0
    return min(abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) for a, b in ((one, other), details))


def _blurred(grey: NDArray[np.float64], sigma: float) -> NDArray[np.float64]:
    return np.asarray(cv2.GaussianBlur(grey, (0, 0), sigma))


def _decode(image: Image.Image, find: Find) -> NDArray[np.uint8]:
    if isinstance(image, TiffImageFile) and image.tile:
        # Left to allocate, this decoder applies Pillow's pixel limit after all.
        image.im = Image.new(image.mode, (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH])).im
    image.load()
    return _upright_pixels(image, _orientation(image), find)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height after the EXIF orientation, without decoding."""
    return (image.height, image.width) if _orientation(image) in _SIDEWAYS else image.size


def _upright_pixels(image: Image.Image, orientation: int, find: Find) -> NDArray[np.uint8]:
    """Return the (height, width, 3) pixels of a loaded image, turned by an EXIF orientation."""
    mode = "RGBA" if image.has_transparency_data else "RGB"
    width, height = image.size[::-1] if orientation in _SIDEWAYS else image.size
    pixels = np.empty((height, width, len(mode)), np.uint8)
    image = _eight_bits(image)
    rows = _STRIP_PIXELS // image.width
    for top in range(0, image.height, rows):
        bottom = min(top + rows, image.height)
        # Either call would copy the pixels even where it changes nothing.
        strip = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
        strip = strip if strip.mode == mode else strip.convert(mode)
        if orientation in _TURNS:
            strip = strip.transpose(_TURNS[orientation])
        span = (
            slice(image.height - bottom, image.height - top) if orientation in _TOP_GOES_LAST else slice(top, bottom)
        )
        pixels[(slice(None), span) if orientation in _SIDEWAYS else span] = np.asarray(strip)
    return _flatten(pixels, find) if mode == "RGBA" else pixels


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


def _flatten(pixels: NDArray[np.uint8], find: Find) -> NDArray[np.uint8]:
    """Lay a picture on white.

    Most programs drop the alpha channel instead. A face matcher among them would see a face that was never
    judged, so a picture with a face under its transparency is refused.
    """
    colours, alpha = np.ascontiguousarray(pixels[..., :3]), pixels[..., 3]
    if alpha.min() == alpha.max() >= 128:
        return colours
    for x, y, width, height in find(colours):
        if alpha[y + height // 4 : y + height * 3 // 4, x + width // 4 : x + width * 3 // 4].min() < 128:
            raise MediaError("the picture hides a face under transparency; save it without an alpha channel")
    white = Image.new("RGB", alpha.shape[::-1], "white")
    white.paste(Image.fromarray(colours), mask=Image.fromarray(alpha))
    return np.array(white)
