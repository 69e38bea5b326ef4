import base64
import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from pi_heif import HeifImageFile
from PIL import Image, ImageFile, ImageFilter, ImageOps

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media import pictures
from spl_uad_hf.media.pictures import MAX_PICTURE_BYTES, MAX_PICTURES, describe_picture, read_picture, read_pictures

PLAIN = skimage.data.astronaut()[:240, 130:330].copy()
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF"]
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
    path.write_bytes(saved(PLAIN, format, quality=98) if format in {"JPEG", "WEBP", "AVIF"} else saved(PLAIN, format))
    assert distance(read_picture(path), PLAIN) < 3
    assert describe_picture(str(path)) == (format, 200, 240)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_by_bytes_and_by_image(monkeypatch, format, orientation):
    monkeypatch.setattr(pictures, "_STRIP_PIXELS", 7000)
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


OTHER = skimage.data.coffee()[:240, 200:400].copy()
MIRRORED = PLAIN[:, ::-1].copy()


def several(format, first, *others, **options):
    images = [Image.fromarray(each) if isinstance(each, np.ndarray) else each for each in others]
    quality = {} if format in {"PNG", "TIFF"} else {"quality": 95}
    return saved(first, format, save_all=True, append_images=images, **quality, **options)


@pytest.mark.parametrize("format", ["WEBP", "PNG", "AVIF", "TIFF", "MPO"])
def test_every_picture_of_a_file_is_read(tmp_path, format):
    expected = [PLAIN, OTHER, MIRRORED]
    (tmp_path / "file").write_bytes(content := several(format, *expected))
    for source in (tmp_path / "file", content, Image.open(io.BytesIO(content))):
        found = list(read_pictures(source))
        assert all(distance(each.pixels, picture) < 5 for each, picture in zip(found, expected, strict=True))
        assert [each.is_attachment for each in found] == [False, format == "MPO", format == "MPO"]
        np.testing.assert_array_equal(found[0].pixels, read_picture(source))
    header = describe_picture(content)
    assert (header.num_pictures, header.total_pixels) == (3, 3 * 240 * 200)


@pytest.mark.parametrize("format", ["WEBP", "PNG", "AVIF", "TIFF", "MPO"])
def test_a_callers_image_starts_and_stays_on_its_frame(format):
    image = Image.open(io.BytesIO(several(format, PLAIN, OTHER, MIRRORED)))
    image.seek(1)
    found = zip(read_pictures(image), [OTHER, PLAIN, MIRRORED], strict=True)
    assert all(distance(each.pixels, picture) < 5 for each, picture in found)
    assert image.tell() == 1
    assert distance(read_picture(image), OTHER) < 5


@pytest.mark.parametrize("format", ["PNG", "TIFF", "MPO"])
def test_an_image_whose_file_is_closed_has_one_picture_left(tmp_path, format):
    (tmp_path / "file").write_bytes(several(format, PLAIN, OTHER))
    with Image.open(tmp_path / "file") as image:
        image.load()
    (found,) = read_pictures(image)
    assert distance(found.pixels, PLAIN) < 5


def test_the_default_picture_of_an_apng_and_its_only_frame_are_both_read():
    found = [each.pixels for each in read_pictures(several("PNG", PLAIN, OTHER, default_image=True))]
    np.testing.assert_array_equal(found, [PLAIN, OTHER])


def test_pages_differ_in_size_and_mode():
    grey = OTHER[:50, :70, 1]
    first, second = read_pictures(several("TIFF", PLAIN, grey))
    np.testing.assert_array_equal(first.pixels, PLAIN)
    np.testing.assert_array_equal(second.pixels, np.dstack([grey] * 3))


@pytest.mark.parametrize("source", [PLAIN, Image.fromarray(PLAIN), saved(PLAIN), HEIC], ids=type)
def test_a_single_picture_comes_alone(source):
    (found,) = read_pictures(source)
    np.testing.assert_array_equal(found.pixels, read_picture(source))


def grey_and_small(picture):
    return Image.fromarray(picture).convert("L").reduce(2)


@pytest.mark.parametrize("orientation", [1, 6])
def test_maps_and_previews_are_dropped(orientation):
    stored = np.rot90(PLAIN) if orientation == 6 else PLAIN
    grey = grey_and_small(stored)
    derived = [
        Image.fromarray(stored).reduce(3),
        Image.fromarray(stored).convert("L"),
        grey.point(lambda value: 255 * (value / 255) ** 2.2),
        ImageOps.invert(grey).filter(ImageFilter.GaussianBlur(1)),
        grey.filter(ImageFilter.GaussianBlur(3)),
    ]
    for image in derived:
        image.encoderinfo = {"exif": b""}
    exif = Image.Exif()
    exif[274] = orientation
    content = several("MPO", stored, *derived, exif=exif, xmp=b'<x hdrgm:Version="1.0"/>')
    (found,) = read_pictures(content)
    assert distance(found.pixels, PLAIN) < 3
    assert describe_picture(content).num_pictures == 6


def test_a_grey_or_small_second_view_is_kept():
    scene = skimage.data.astronaut()
    swapped = scene.copy()
    swapped[70:170, 175:275] = scene[70:170, 175:275][:, ::-1]
    for view in (scene[:, ::-1], swapped):
        for attachment in (Image.fromarray(view).convert("L"), Image.fromarray(view).reduce(2)):
            content = several("MPO", scene, attachment, xmp=b'<x hdrgm:Version="1.0"/>')
            assert [each.is_attachment for each in read_pictures(content)] == [False, True]


def test_an_index_of_attachments_that_are_gone_is_ignored():
    content = several("MPO", PLAIN, OTHER)
    second = content.rindex(b"\xff\xd8\xff")
    for edited in (content[:second], content[:second] + bytes(99), content.replace(b"MPF\0II", b"MPF\0??")):
        (found,) = read_pictures(edited)
        assert distance(found.pixels, PLAIN) < 3
        assert describe_picture(edited) == ("JPEG", 200, 240)


@pytest.mark.parametrize("format", ["WEBP", "PNG", "TIFF", "MPO"])
def test_a_cut_in_a_later_picture_is_an_error(format):
    with pytest.raises(MediaError, match="truncated"):
        list(read_pictures(several(format, PLAIN, OTHER)[:-2000]))


@pytest.mark.parametrize("format", ["WEBP", "PNG", "TIFF", "MPO"])
def test_too_many_pictures_or_pixels_are_refused_before_decoding(monkeypatch, format):
    frames = [Image.new("RGB", (16, 16), (3 * index, 255 * (index % 2), 0)) for index in range(MAX_PICTURES + 1)]
    assert len(list(read_pictures(several(format, *frames[:-1])))) == MAX_PICTURES
    monkeypatch.delattr(pictures, "_decode")
    with pytest.raises(MediaError, match="more than 64 pictures"):
        next(read_pictures(several(format, *frames)))
    monkeypatch.setattr(pictures, "MAX_PICTURE_PIXELS", 700)
    with pytest.raises(MediaError, match="in all"):
        next(read_pictures(several(format, *frames[:3])))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_base64_gets_a_short_message(format, encode):
    text = encode(saved(PLAIN, format)).decode()
    for source in (text, text.encode(), Path(text), f"data:image/png;base64,{text}", f"data:;base64,{text}".encode()):
        with pytest.raises(MediaError, match="decode it") as caught:
            read_picture(source)
        assert len(str(caught.value)) < 120


def test_a_heic_gives_its_primary_image_and_then_the_others():
    path = HEIC.with_name("three_colours.heic")
    image = HeifImageFile(path)
    for source in (path, image):
        found = [(each.pixels.shape[:2], each.pixels[9, 9].argmax()) for each in read_pictures(source)]
        assert found == [((64, 96), 1), ((64, 64), 0), ((96, 64), 2)]
    assert image.tell() == 1
    assert describe_picture(path).total_pixels == 64 * (96 + 64 + 96)
