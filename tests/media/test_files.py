import pytest

from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.files import is_base64, is_video, list_media, scan_folder


def test_listing_skips_litter_and_survives_links(tmp_path):
    wanted = ["data/a/é 1.JPG", "data/b.MoV", "outside/c.avif"]
    litter = [".DS_Store", "Thumbs.db", "._b.MoV", "__MACOSX/a.jpg", ".cache/a.jpg", "notes.txt"]
    for name in [*wanted, *(f"data/{name}" for name in litter)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    data = tmp_path / "data"
    links = {"linked": tmp_path / "outside", "a/loop": data, "up": tmp_path, "gone.png": tmp_path / "gone"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    assert list_media(data) == [data / name for name in ["a/é 1.JPG", "b.MoV", "gone.png", "linked/c.avif"]]
    assert scan_folder(data).num_skipped == 1


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(MediaError, match="absent"):
        list_media(tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "start", "expected"),
    [
        ("a.jpg", b"\0\0\0\x18ftypqt  ", True),
        ("a.webp", b"RIFF\0\0\0\0AVI ", True),
        ("a", b"\x1a\x45\xdf\xa3", True),
        ("a.mp4", b"\0\0\0\x18ftypheic", False),
        ("a.heic", b"\0\0\0\x18ftypavif", False),
        ("a.mov", b"\xff\xd8\xff\xe0", False),
        ("a.MP4", b"", True),
        ("a.png", b"", False),
    ],
)
def test_content_outranks_the_suffix(tmp_path, name, start, expected):
    (tmp_path / name).write_bytes(start)
    assert is_video(tmp_path / name) is expected
    assert is_video(start) is (expected and bool(start))


def test_a_long_path_is_not_taken_for_base64():
    assert not is_base64("/Captures/front_door" * 20)
