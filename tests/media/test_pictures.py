import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageFile, ImageOps

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media import pixels
from spl_uad_hf.media.pictures import MAX_PICTURE_BYTES, describe_picture, read_picture

PLAIN = skimage.data.astronaut()[:240, 130:330].copy()
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF"]
HEIC = Path(__file__).with_name("quarters_sideways.heic")


def saved(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def distance(one, other):
    return np.abs(one.astype(int) - other).mean()


@pytest.mark.parametrize("format", FORMATS)
def test_content_chooses_the_decoder(tmp_path, format):
    path = tmp_path / "Zoë's selfie.GIF"
    path.write_bytes(saved(PLAIN, format, quality=98) if format in {"JPEG", "WEBP"} else saved(PLAIN, format))
    assert distance(read_picture(path), PLAIN) < 3
    assert describe_picture(str(path)) == (format, 200, 240)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_by_bytes_and_by_image(monkeypatch, format, orientation):
    monkeypatch.setattr(pixels, "_STRIP_PIXELS", 7000)
    exif = Image.Exif()
    exif[274] = orientation
    content = saved(PLAIN, format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    image = Image.open(io.BytesIO(content))
    for source in (content, image, image):
        np.testing.assert_array_equal(read_picture(source), expected)
    assert describe_picture(content)[1:] == ((240, 200) if orientation > 4 else (200, 240))


def test_heic_is_turned_once():
    picture = read_picture(HEIC)
    assert describe_picture(HEIC) == ("HEIF", 96, 64)
    assert distance(picture[16::32, 24::48], [[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (128,) * 3]]) < 4
    with pytest.raises(MediaError):
        read_picture(HEIC.read_bytes()[:-40])


def test_mpo_gives_its_first_picture():
    content = saved(PLAIN, "MPO", save_all=True, append_images=[Image.new("RGB", (50, 50))], quality=98)
    assert distance(read_picture(content), PLAIN) < 3


def test_broken_exif_is_ignored():
    np.testing.assert_array_equal(read_picture(saved(PLAIN, exif=b"Exif\0\0nonsense")), PLAIN)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("P", "PNG")])
def test_colour_modes_read_like_their_twin(mode, format):
    image = Image.fromarray(PLAIN).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert distance(read_picture(saved(image, format)), PLAIN) < 5


def test_grey_of_any_depth_reads_like_its_twin():
    grey = PLAIN[..., 1]
    deep = grey.astype(np.uint16) * 257
    sources = [saved(grey), saved(Image.fromarray(grey).convert("LA")), saved(deep), saved(deep.astype(">u2"), "TIFF")]
    for source in [*sources, Image.fromarray(deep.astype(np.int32)), Image.fromarray(grey).convert("I")]:
        np.testing.assert_array_equal(read_picture(source), np.dstack([grey] * 3))


def test_a_cut_out_lies_on_white():
    alpha = np.full(PLAIN.shape[:2], 255, np.uint8)
    alpha[:, :20] = 0
    picture = read_picture(saved(np.dstack([PLAIN, alpha])))
    assert (picture[:, :20] == 255).all()
    np.testing.assert_array_equal(picture[:, 20:], PLAIN[:, 20:])


def test_a_face_under_transparency_is_refused():
    alpha = np.hstack([np.full(PLAIN.shape[:2], level, np.uint8) for level in (255, 0)])
    with pytest.raises(MediaError, match="hides a face"):
        read_picture(saved(np.dstack([np.hstack([PLAIN, PLAIN]), alpha])))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("lenient_pillow", [False, True])
def test_truncation_is_an_error(monkeypatch, format, lenient_pillow):
    content = saved(PLAIN, format)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    for length in (20, len(content) // 2, len(content) - 200):
        with pytest.raises(MediaError, match="truncated"):
            read_picture(content[:length])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (saved(PLAIN, "GIF"), "not a JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not a JPEG"),
        (b"\0\0\0\x18ftypisom\0\0\0\0", "a video"),
        ("absent.jpg", "no such file"),
        ("a\0b.jpg", "cannot open"),
        (Path(__file__).parent, "folder"),
        (None, "NoneType"),
        (PLAIN / 255, "float64"),
        (PLAIN.transpose(2, 0, 1), "shape"),
        (PLAIN[:0], "empty"),
        (Image.new("F", (9, 9)), "floating-point"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else type(value).__name__,
)
def test_bad_input_names_its_cause(source, cause):
    with pytest.raises(MediaError, match=cause):
        read_picture(source)


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(MediaError, match="pipe"):
        read_picture(tmp_path / "pipe.jpg")


def test_limits_are_checked_before_decoding(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    content = saved(PLAIN)
    with pytest.raises(MediaError, match="30000 x 30000"):
        read_picture(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(MAX_PICTURE_BYTES + 1)
    with pytest.raises(MediaError, match="the limit"):
        read_picture(tmp_path / "huge.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("format", "options"), [("JPEG", {}), ("TIFF", {"compression": "packbits"})])
def test_108_megapixels_need_no_change_to_pillow(format, options):
    picture = read_picture(saved(Image.new("L", (12_000, 9_000), 90), format, **options))
    assert picture.shape == (9_000, 12_000, 3)
    assert (picture[::500, ::500] == 90).all()
    assert Image.MAX_IMAGE_PIXELS < 108_000_000


def test_threads_share_one_lazy_image():
    image = Image.open(io.BytesIO(saved(PLAIN)))
    with ThreadPoolExecutor(4) as pool:
        assert all((picture == PLAIN).all() for picture in pool.map(read_picture, [image] * 8))
