"""A large JPEG is judged at a smaller scale, and as it would be at its full one."""

import io
import struct

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from spl_uad_hf import Detector, load_faces
from spl_uad_hf.data.rows import examined_stills, read_frame
from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.crops import CropSettings, crop_face
from spl_uad_hf.media.faces import FaceFinder
from spl_uad_hf.media.gate import Framing, examine_input, without_bars
from spl_uad_hf.media.pictures import read_picture, read_pictures
from tests.inference.colour_model import TintRuntime

HEAD = skimage.data.astronaut()[15:215, 125:325]  # The face is centred, and half as wide.
SELFIE = cv2.resize(HEAD, (1443, 1501), interpolation=cv2.INTER_CUBIC)


def jpeg(picture, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, format, quality=92, **options)
    return file.getvalue()


def with_head(picture, side):
    """Put a second head in the corner."""
    picture = picture.copy()
    picture[-side:, -side:] = cv2.resize(HEAD, (side, side))
    return picture


def examined(source, **framing):
    return list(examine_input(source, Framing(**framing), FaceFinder()))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1)])
def test_the_box_the_measures_and_the_crop_are_those_of_the_full_picture(orientation, turns):
    exif = Image.Exif()
    exif[274] = orientation
    content = jpeg(np.rot90(SELFIE, turns), exif=exif)
    (still, found), (full, expected) = examined(content) + examined(read_picture(content))
    ((box, quality),), ((full_box, full_quality),) = found.faces, expected.faces
    assert (still.picture.shape, still.reduction) == ((751, 722, 3), (2, 1443, 1501))
    assert still.to_input(box) == pytest.approx(full_box, abs=0.04 * full_box.width)
    assert quality == pytest.approx(full_quality, rel=0.08)
    crops = crop_face(still.picture, box, CropSettings()), crop_face(full.picture, still.to_input(box), CropSettings())
    assert np.abs(np.subtract(*crops, dtype=int)).mean() < 1.5


def test_boxes_go_in_and_come_out_in_pixels_of_the_full_picture():
    detector, content = Detector(TintRuntime()), jpeg(SELFIE)
    row = detector.predict(content)
    assert row.box == pytest.approx(detector.predict(read_picture(content)).box, abs=30)
    assert detector.predict(content, row.box) == row
    assert "1443 x 1501" in detector.predict(content, (1400, 0, 400, 400)).error
    crop = cv2.resize(HEAD[35:165, 35:165], (1443, 1501))
    assert detector.predict(jpeg(crop), cropped=True).box == (0, 0, 1443, 1501)


def test_a_smaller_face_has_the_picture_read_in_full():
    ((still, found),) = examined(jpeg(with_head(SELFIE, 400)))
    assert (still.picture.shape, len(found.faces)) == (SELFIE.shape, 2)


def test_a_box_finds_a_face_that_reduction_would_lose():
    ((still, found),) = examined(
        jpeg(with_head(np.full((3000, 3000, 3), 128, np.uint8), 100)), box=(2925, 2925, 50, 50)
    )
    assert (still.reduction, len(found.faces)) == (None, 1)


def test_a_tiny_face_that_was_enlarged_is_still_too_small():
    blocks = cv2.resize(HEAD, (90, 90), interpolation=cv2.INTER_AREA).repeat(33, 0).repeat(33, 1)
    assert Detector(TintRuntime()).predict(jpeg(blocks)).reason == "too_small"


def test_reduction_does_not_smooth_a_bezel_into_a_bar():
    bezel = np.pad(SELFIE[:1500, :1440], ((0, 0), (304, 304), (0, 0)))
    grain = (5 + 8 * (np.indices(bezel.shape[:2]).sum(0) % 2)).astype(np.uint8)
    content = jpeg(np.maximum(bezel, grain[..., None]))
    assert without_bars(next(read_pictures(content, max_reduction=2)).pixels).x > 0
    ((_, found),) = examined(content)
    assert found.scene == (0, 0, 2048, 1500)


def test_attachments_are_told_apart_as_at_full_size():
    other = Image.fromarray(with_head(SELFIE, 700)).resize((1440, 1498))
    derived = [Image.fromarray(SELFIE).convert("L"), Image.fromarray(SELFIE).resize((1000, 1040))]
    content = jpeg(SELFIE, "MPO", save_all=True, append_images=[*derived, other])
    found = [(each.pixels.shape, each.is_attachment) for each in read_pictures(content, max_reduction=8)]
    assert found == [((751, 722, 3), False), ((1498, 1440, 3), True)]


@pytest.mark.parametrize("progressive", [False, True])
def test_truncation_is_an_error_at_any_scale(progressive):
    content = jpeg(SELFIE, progressive=progressive)
    assert next(read_pictures(content, max_reduction=8)).reduction.factor == 2
    with pytest.raises(MediaError, match="truncated"):
        next(read_pictures(content[:-3000], max_reduction=8))


def test_a_lossless_jpeg_is_read_in_full():
    def segment(marker, content):
        return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content

    frame, table = struct.pack(">BHHB", 8, 1600, 1600, 1) + b"\1\x11\0", b"\0\1" + bytes(16)
    header = b"\xff\xd8" + segment(0xC3, frame) + segment(0xC4, table) + segment(0xDA, b"\1\1\0\1\0\0")
    (found,) = read_pictures(header + bytes(1600 * 200) + b"\xff\xd9", max_reduction=8)
    assert (found.pixels.shape, found.pixels.min(), found.pixels.max()) == ((1600, 1600, 3), 128, 128)


@pytest.mark.parametrize("attachments", [[], [Image.radial_gradient("L")]])
def test_training_and_evaluation_see_what_prediction_sees(tmp_path, attachments):
    content = jpeg(SELFIE, "MPO", save_all=True, append_images=attachments)
    (tmp_path / "live").mkdir()
    (tmp_path / "live" / "selfie.jpg").write_bytes(content)
    (row,) = load_faces(tmp_path / "live", cache_dir=tmp_path / "cache")["train"]
    ((still, found),), ((evaluated, its_faces),) = examined(content), examined_stills(row)
    picture, boxes = read_frame(row, 0)
    assert (its_faces, evaluated.reduction, boxes) == (found, still.reduction, [found.faces[0][0]])
    assert np.array_equal(picture, still.picture) and np.array_equal(evaluated.picture, still.picture)
    assert (row["width"], row["height"], row["frames"][0]["boxes"]) == (1443, 1501, [list(still.to_input(boxes[0]))])
