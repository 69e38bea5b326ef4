import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.media import videos
from spl_uad_hf.media.videos import read_frames

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".avi": "MJPG", ".mkv": "mp4v", ".webm": "VP80"}


def write_video(path, frames=40):
    """Each frame has a red bottom and, on top, its own number in black and white bars."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*CODECS[path.suffix]), 25, (96, 64))
    for index in range(frames):
        frame = np.full((64, 96, 3), (0, 0, 255), np.uint8)
        frame[:32] = np.repeat((index >> np.arange(12) & 1) * 255, 8)[:, None]
        writer.write(frame)
    writer.release()
    return path


def numbers(path, count):
    return [int((frame[16, 4::8, 1] > 127) @ (1 << np.arange(12))) for frame in read_frames(path, count)]


@pytest.mark.parametrize("suffix", CODECS)
def test_frames_are_evenly_spaced_distinct_and_rgb(tmp_path, suffix):
    path = write_video(tmp_path / f"clip{suffix}")
    assert numbers(path, 4) == [5, 15, 25, 35]
    assert numbers(path, 100) == list(range(40))
    assert next(read_frames(path, 1))[50, 50].argmax() == 0


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_a_long_video_is_not_decoded_whole(tmp_path, monkeypatch, suffix):
    path = write_video(tmp_path / f"long{suffix}", 1200)
    count, passes = videos._count, []
    monkeypatch.setattr(videos, "_count", lambda capture: passes.append(1) or count(capture))
    assert numbers(path, 4) == [150, 450, 750, 1050]
    assert len(passes) == 1


@pytest.mark.parametrize("suffix", CODECS)
def test_a_cut_video_is_an_error(tmp_path, suffix):
    path = write_video(tmp_path / f"clip{suffix}")
    content = path.read_bytes()
    for cut in (content[:30], content[: len(content) * 3 // 4], content[:-10]):
        path.write_bytes(cut)
        with pytest.raises(MediaError, match="truncated"):
            next(read_frames(path, 4))


def test_the_decoder_prints_nothing(tmp_path, monkeypatch):
    path = write_video(tmp_path / "clip.mp4")
    path.write_bytes(path.read_bytes().replace(b"moov", b"junk"))
    monkeypatch.delenv("OPENCV_FFMPEG_LOGLEVEL", raising=False)
    # A new process, because FFmpeg's log level is fixed at its first use.
    script = f"import sys, {videos.__name__} as v\n"
    script += "try: next(v.read_frames(sys.argv[1], 1))\nexcept v.MediaError: print(1)"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.parametrize("suffix", CODECS)
def test_an_unfinished_download_is_an_error(tmp_path, suffix):
    path = write_video(tmp_path / f"clip{suffix}", 100)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3].ljust(len(content), b"\0"))
    with pytest.raises(MediaError, match="truncated"):
        next(read_frames(path, 4))


def test_a_browser_recording_has_no_length_or_duration(tmp_path):
    path = write_video(tmp_path / "clip.webm")
    content = bytearray(path.read_bytes())
    segment, duration = content.index(b"\x18\x53\x80\x67"), content.index(b"\x44\x89\x88")
    content[segment + 4 : segment + 12] = b"\x01" + b"\xff" * 7
    content[duration : duration + 11] = b"\xec\x89" + bytes(9)
    path.write_bytes(content)
    assert numbers(path, 4) == [5, 15, 25, 35]
    path.write_bytes(content[:-300])
    with pytest.raises(MediaError, match="truncated"):
        numbers(path, 4)


def test_a_phone_clip_is_turned_upright(tmp_path):
    path = write_video(tmp_path / "clip.mp4")
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
    flat = next(read_frames(path, 1))
    path.write_bytes(content)
    np.testing.assert_array_equal(next(read_frames(path, 1)), np.rot90(flat, -1))


def test_a_trimmed_clip_gives_only_the_frames_it_shows(tmp_path):
    path = write_video(tmp_path / "clip.mp4")
    content = bytearray(path.read_bytes())
    edit = content.index(b"elst") + 12
    struct.pack_into(">I", content, edit, struct.unpack_from(">I", content, edit)[0] // 2)
    path.write_bytes(content)
    assert numbers(path, 2) == [5, 15]


def test_names_and_playlists_are_not_followed(tmp_path):
    clip = write_video(tmp_path / "clip.mp4")
    playlist = tmp_path / "list.mp4"
    playlist.write_text("ffconcat version 1.0\nfile clip.mp4\n")
    with pytest.raises(MediaError, match="not an MP4"):
        numbers(playlist, 1)
    with pytest.raises(MediaError, match="no such file"):
        numbers(f"concat:{clip}", 1)
    assert numbers(clip.rename(tmp_path / "Zoë %03d.JPG"), 1) == [20]


@pytest.mark.parametrize("limit", ["MAX_VIDEO_FRAMES", "MAX_FRAME_PIXELS", "MAX_VIDEO_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(videos, limit, 39)
    with pytest.raises(MediaError, match=r"limit|more than"):
        numbers(write_video(tmp_path / "clip.mp4"), 1)


def test_no_frames_is_a_mistake(tmp_path):
    with pytest.raises(SettingsError):
        numbers(write_video(tmp_path / "clip.mp4"), 0)
