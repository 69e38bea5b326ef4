import io
import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from spl_uad_hf.errors import MediaError, SettingsError
from spl_uad_hf.media import videos
from spl_uad_hf.media.videos import read_frames, sample_clip
from tests.media.clips import KINDS, number_of, numbered, overwritten, packet_spans, restamped, write_clip


def numbers(path, count):
    return [number_of(frame) for frame in read_frames(path, count)]


def sampled(source, least=8):
    """The number that is on the screen at each sample time."""
    return [number_of(frame.picture) for frame in sample_clip(source, least) for _ in range(frame.repeats)]


@pytest.fixture(scope="module", params=KINDS)
def clip(request, tmp_path_factory):
    """Six seconds at 25 frames a second."""
    return write_clip(tmp_path_factory.mktemp("clip"), request.param, 150)


def test_frames_are_evenly_spaced_distinct_and_rgb(clip):
    assert numbers(clip, 5) == [15, 45, 75, 105, 135]
    assert numbers(clip, 200) == list(range(150))
    assert np.abs(next(read_frames(clip, 1))[58, 50] - np.array([255, 0, 0])).max() < 12


def test_bytes_are_sampled_like_their_file(clip):
    frames = list(sample_clip(clip.read_bytes()))
    assert [frame.index for frame in frames] == sampled(clip)
    assert {5, 6, 7, 8, 9} >= set(np.diff(sampled(clip))) != {8}
    assert {(frame.repeats, frame.step) for frame in frames} == {(1, 1 / 3)}


@pytest.mark.parametrize("kind", ["h264.mp4", "h264.avi", "mpeg4.mkv"])
def test_a_long_video_is_not_decoded_whole(tmp_path, monkeypatch, kind):
    path = write_clip(tmp_path, kind, 900)
    check, decoded = videos.check_frame_size, []
    monkeypatch.setattr(videos, "check_frame_size", lambda *size: decoded.append(check(*size)))
    assert numbers(path, 3) == [150, 450, 750]
    assert len(decoded) < 120


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_every_second_holds_three_samples_of_what_a_player_shows(tmp_path, seed):
    random = np.random.default_rng(seed)
    kind = list(KINDS)[seed % len(KINDS)]
    rate = [5, 12, 24, Fraction(30000, 1001), 30, 60][random.integers(6)]
    lengths = np.ones(random.integers(rate + 1, 4 * rate), int)
    if seed >= len(KINDS):
        lengths[:-4] = random.choice([1, 2, round(1.2 * rate)], len(lengths) - 4, p=[0.8, 0.18, 0.02])
    starts = np.cumsum(lengths) - lengths
    sound = float(lengths.sum() / rate) + 1.5 if seed % 2 else 0
    frames = list(sample_clip(write_clip(tmp_path, kind, rate=rate, stamps=starts, sound=sound)))
    assert [frame.index for frame in frames] == sorted({number_of(frame.picture) for frame in frames})
    assert sum(frame.repeats for frame in frames) >= 8
    if kind != "h264.avi":  # An AVI cannot time frames that are stored out of order.
        for first, start in enumerate(starts[starts + rate <= lengths.sum()]):
            last = np.searchsorted(starts, float(start + rate))
            assert sum(frame.repeats for frame in frames if first <= frame.index < last) >= 3
        for frame in frames:
            assert -1.05 < frame.repeats - (steps := lengths[frame.index] / rate / frame.step) < 1.05 + steps / 2


def test_a_short_clip_gives_the_least_number_of_samples(tmp_path):
    assert 8 <= len(set(sampled(write_clip(tmp_path, frames=16), 8))) <= 12
    (frame,) = sample_clip(write_clip(tmp_path, frames=1))
    assert frame[1:] == (0, 8, 1 / 25 / 8)


@pytest.mark.parametrize(
    "milliseconds",
    [
        np.zeros(200),
        np.arange(200)[::-1] * 33,
        np.arange(200) % 100 * 33,
        np.random.default_rng(0).permutation(200) * 33,
        np.r_[np.arange(50) * 33, np.full(100, 1650), 1683 + np.arange(50) * 33],
        np.r_[np.arange(50) * 33, 1650 + np.arange(100), 1750 + np.arange(50) * 33],
        np.r_[np.arange(50) * 33, 1650 + np.arange(100) * 3, 1950 + np.arange(50) * 33],
        np.r_[9000, np.arange(199) * 33],
    ],
    ids=["equal", "backward", "restarting", "shuffled", "frozen", "squeezed", "hurried", "late_first"],
)
def test_false_time_stamps_hide_no_frames(tmp_path, milliseconds):
    try:
        seen = sampled(restamped(tmp_path, milliseconds))
    except MediaError as error:
        assert "time stamps" in str(error)
    else:
        assert np.diff([-1, *seen, 200]).max() <= 30


@pytest.mark.parametrize("milliseconds", [500.0, 3_600_000.0])
def test_a_false_duration_changes_nothing(tmp_path, milliseconds):
    content = bytearray(write_clip(tmp_path, "mpeg4.mkv", 100).read_bytes())
    expected = sampled(content)
    struct.pack_into(">d", content, content.index(b"\x44\x89\x88") + 3, milliseconds)
    assert sampled(content) == expected


@pytest.mark.parametrize("kind", ["h264.mp4", "mpeg4.mkv"])
def test_a_clip_may_start_late(tmp_path, kind):
    numbers = sampled(write_clip(tmp_path, kind, stamps=range(250, 266)))
    assert set(np.diff([0, *numbers, 15])) <= {0, 1, 2}


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("first", [0, 61, 123])
def test_a_damaged_second_is_an_error(clip, first, noise):
    content = clip.read_bytes()
    spans = packet_spans(content)[first : first + 27]
    for damage in (spans, [(spans[0][0], spans[-1][1])], [(spans[0][0] - 9, spans[-1][1])]):
        with pytest.raises(MediaError, match="damaged"):
            sampled(overwritten(content, damage, noise))


def test_a_second_in_small_pieces_is_an_error(clip):
    content = clip.read_bytes()
    with pytest.raises(MediaError, match="damaged"):
        sampled(overwritten(content, packet_spans(content)[50:104:2]))


@pytest.mark.parametrize("kind", ["h264.mp4", "mpeg4.mkv", "mjpeg.avi", "vp8.webm"])
def test_a_concealed_second_is_an_error(tmp_path, kind):
    content = write_clip(tmp_path, kind, 100, gop=1).read_bytes()
    halves = [((start + 3 * end) // 4, end) for start, end in packet_spans(content)[30:75]]
    for noise in [False] if kind == "vp8.webm" else [False, True]:  # Any bytes are valid VP8.
        with pytest.raises(MediaError, match="cannot be decoded"):
            sampled(overwritten(content, halves, noise))


@pytest.mark.parametrize("kind", ["h264.mp4", "h264.avi", "mpeg4.mkv", "vp8.webm"])
def test_a_second_built_on_lost_key_frames_is_an_error(tmp_path, kind):
    path = write_clip(tmp_path, kind, 100)
    with av.open(path) as file:
        is_key = [packet.is_keyframe for packet in file.demux() if packet.size]
    keys = np.array(packet_spans(path.read_bytes()))[is_key]
    with pytest.raises(MediaError, match="cannot be decoded"):
        sampled(overwritten(path.read_bytes(), keys[2:6]))


def test_a_second_cut_out_is_an_error(clip):
    content = clip.read_bytes()
    spans = packet_spans(content)
    with pytest.raises(MediaError, match="damaged"):
        sampled(content[: spans[50][0] + 5] + content[spans[90][0] + 5 :])


@pytest.mark.parametrize("bad", [5, 77, 147])
def test_one_bad_frame_is_passed_over(clip, bad):
    content = clip.read_bytes()
    assert len(sampled(overwritten(content, [packet_spans(content)[bad]]))) >= 18


@pytest.mark.parametrize("kind", ["h264.mp4", "mpeg4.mkv", "vp8.webm"])
def test_one_bad_frame_far_from_a_key_frame_is_passed_over(tmp_path, kind):
    content = write_clip(tmp_path, kind, 100, gop=250).read_bytes()
    assert len(sampled(overwritten(content, [packet_spans(content)[21]]))) >= 12


def test_a_cut_video_is_an_error(clip, tmp_path):
    content = clip.read_bytes()
    for cut in (content[:30], content[: len(content) * 3 // 4], content[:-10]):
        (tmp_path / "cut").write_bytes(cut)
        for frames in (read_frames(tmp_path / "cut", 4), sample_clip(cut)):
            with pytest.raises(MediaError, match="truncated"):
                next(frames)


def test_an_unfinished_download_is_an_error(clip, tmp_path):
    content = clip.read_bytes()
    (tmp_path / "part").write_bytes(content[: len(content) * 2 // 3].ljust(len(content), b"\0"))
    with pytest.raises(MediaError, match="truncated"):
        next(read_frames(tmp_path / "part", 4))


def test_random_damage_is_an_error_or_leaves_no_second_unseen(clip, capfd):
    content, random = clip.read_bytes(), np.random.default_rng(0)
    for trial in range(12):
        start = random.integers(len(content))
        end = min(len(content), start + random.choice([4, 200, len(content) // 4]))
        try:
            count = len(sampled(overwritten(content, [(start, end)], noise=trial % 2)))
        except MediaError:
            continue
        assert count >= 15
    assert capfd.readouterr() == ("", "")


def test_pyav_is_loaded_late_and_prints_nothing(tmp_path):
    path = write_clip(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"moov", b"junk"))
    script = f"import sys, {videos.__name__} as v\nprint('av' in sys.modules)\n"
    script += "try: next(v.read_frames(sys.argv[1], 1))\nexcept v.MediaError: print(1)"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("False\n1\n", "")


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phone_clip_is_turned_and_mirrored(tmp_path, turns, mirrored):
    flat = next(read_frames(write_clip(tmp_path, frames=3), 1))
    path = write_clip(tmp_path, frames=3, prepare=lambda track: track.set_display_rotation(90 * turns, mirrored))
    expected = np.rot90(flat, turns)[:, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(next(read_frames(path, 1)), expected)
    np.testing.assert_array_equal(list(sample_clip(path, 3))[1].picture, expected)


@pytest.mark.parametrize("kind", ["h264.mp4", "mpeg4.avi", "h264.mkv"])
@pytest.mark.parametrize(("aspect", "width"), [(Fraction(2), 192), (Fraction(3, 4), 72)])
def test_pixels_are_made_square(tmp_path, kind, aspect, width):
    def stretch(track):
        track.codec_context.sample_aspect_ratio = aspect

    path = write_clip(tmp_path, kind, 3, prepare=stretch)
    assert next(read_frames(path, 1)).shape == next(sample_clip(path)).picture.shape == (64, width, 3)


@pytest.mark.parametrize("is_cover", [False, True])
def test_a_second_track_is_refused_unless_it_is_cover_art(is_cover):
    content = io.BytesIO()
    with av.open(content, "w", "mp4") as file:
        main = file.add_stream("mpeg4", 25, width=96, height=64)
        other = file.add_stream("mjpeg", 25, width=96, height=64, pix_fmt="yuvj420p")
        if is_cover:
            other.disposition = av.stream.Disposition.attached_pic
        for track, count in ((main, 8), (other, 1)):
            for index in range(count):
                file.mux(track.encode(av.VideoFrame.from_ndarray(numbered(index), "rgb24")))
            file.mux(track.encode())
    if is_cover:
        assert sampled(content.getvalue()) == list(range(8))
    else:
        with pytest.raises(MediaError, match="2 video tracks"):
            sampled(content.getvalue())


def test_a_long_clip_is_refused_before_decoding(tmp_path, monkeypatch):
    assert len(sampled(write_clip(tmp_path, frames=120, rate=1))) == 360
    path = write_clip(tmp_path, frames=122, rate=1)
    assert numbers(path, 1) == [61]
    monkeypatch.setattr(videos, "_Decoder", lambda *_: pytest.fail("decoded"))
    with pytest.raises(MediaError, match="120 seconds"):
        next(sample_clip(path))


def test_a_browser_recording_has_no_length_or_duration(tmp_path):
    path = write_clip(tmp_path, "vp8.webm")
    content = bytearray(path.read_bytes())
    segment, duration = content.index(b"\x18\x53\x80\x67"), content.index(b"\x44\x89\x88")
    content[segment + 4 : segment + 12] = b"\x01" + b"\xff" * 7
    content[duration : duration + 11] = b"\xec\x89" + bytes(9)
    path.write_bytes(content)
    assert numbers(path, 4) == [5, 15, 25, 35]
    path.write_bytes(content[:-300])
    with pytest.raises(MediaError, match="truncated"):
        numbers(path, 4)


def test_a_trimmed_clip_gives_only_the_frames_it_shows(tmp_path):
    path = write_clip(tmp_path, "mpeg4.mp4")
    content = bytearray(path.read_bytes())
    edit = content.index(b"elst") + 12
    struct.pack_into(">I", content, edit, struct.unpack_from(">I", content, edit)[0] // 2)
    path.write_bytes(content)
    assert numbers(path, 2) == [5, 15]
    assert sampled(path, 20) == list(range(20))


def test_names_and_playlists_are_not_followed(tmp_path):
    clip = write_clip(tmp_path, "mpeg4.mp4")
    playlist = tmp_path / "list.mp4"
    playlist.write_text("ffconcat version 1.0\nfile mpeg4.mp4\n")
    with pytest.raises(MediaError, match="not an MP4"):
        numbers(playlist, 1)
    with pytest.raises(MediaError, match="no such file"):
        numbers(f"concat:{clip}", 1)
    assert numbers(clip.rename(tmp_path / "Zoë %03d.JPG"), 1) == [20]


@pytest.mark.parametrize("limit", ["MAX_VIDEO_FRAMES", "MAX_FRAME_PIXELS", "MAX_VIDEO_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(videos, limit, 39)
    with pytest.raises(MediaError, match=r"limit|more than"):
        numbers(write_clip(tmp_path, "mpeg4.mp4"), 1)


def test_no_frames_is_a_mistake(tmp_path):
    with pytest.raises(SettingsError):
        numbers(write_clip(tmp_path, "mpeg4.mp4"), 0)
