import datasets
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from spl_uad_hf.data.rows import examined_stills, frame_count, read_frame
from spl_uad_hf.errors import MediaError
from spl_uad_hf.media import videos
from spl_uad_hf.media.crops import CropSettings, crop_face
from spl_uad_hf.media.faces import FaceFinder
from tests.data.made_up import write_files, write_picture, write_video

FACE = astronaut()[:256:2, 100:356:2]


def read_frames(row):
    return [read_frame(row, index) for index in range(frame_count(row))]


def scene(*lefts):
    picture = np.full((192, 960, 3), 128, np.uint8)
    for left in lefts:
        picture[32:160, left : left + 128] = FACE
    return picture


def test_a_picture_has_the_pixels_and_boxes_that_prediction_sees(tmp_path, load):
    picture = scene(40, 500)
    write_picture(tmp_path / "live/two.png", picture)
    rows = load(tmp_path, cropped=False)["train"]
    (frame,) = read_frames(rows[0])
    assert (frame.picture == picture).all()
    assert frame.boxes == FaceFinder().find(picture)
    assert len(frame.boxes) == 2
    assert isinstance(rows.cast_column("image", datasets.Image())[0]["image"], Image.Image)


def test_a_video_gives_the_crops_that_prediction_sees_without_being_decoded_again(tmp_path, load):
    file = write_video(tmp_path / "live/a.avi", [scene(0), scene(), scene(400), scene(830)])
    row = load(tmp_path, cropped=False, num_frames=4)["train"][0]
    expected = [(picture, boxes) for picture in videos.read_frames(file, 4) if (boxes := FaceFinder().find(picture))]
    file.unlink()
    assert (frame_count(row), row["face_found"]) == (3, True)
    for frame, (picture, boxes) in zip(read_frames(row), expected, strict=True):
        assert frame.picture.size < picture.size
        for settings in (CropSettings(crop_width=width) for width in (1, 2.5, 8)):
            assert (crop_face(frame.picture, frame.boxes[0], settings) == crop_face(picture, boxes[0], settings)).all()


def test_where_no_face_is_found_the_whole_is_used(tmp_path, load):
    write_files(tmp_path, "live/a.avi", "live/b.png")
    rows = load(tmp_path, cropped=False)["train"]
    assert rows["face_found"] == [False, False]
    assert [[frame.boxes for frame in read_frames(row)] for row in rows] == [
        [[(0, 0, 48, 32)]] * 2,
        [[(0, 0, 48, 32)]],
    ]


def test_an_unreadable_file_stays_as_a_row_and_gives_no_frames_silently(tmp_path, load):
    write_files(tmp_path, "live/a.png", "live/b.mp4")
    for file in (tmp_path / "live").iterdir():
        file.write_bytes(file.read_bytes()[:200])
    (tmp_path / "live/c.png").symlink_to("nowhere")
    rows = load(tmp_path)["train"]
    assert [(bool(row["error"]), frame_count(row), row["face_found"]) for row in rows] == [(True, 0, False)] * 3
    for row in rows:
        with pytest.raises(MediaError):
            list(examined_stills(row))
        with pytest.raises(MediaError, match=row["path"]):
            read_frame(row, 0)
