"""Small videos in which every frame shows its own number."""

import io
from fractions import Fraction

import av
import numpy as np

# The container, the codec and their options.
KINDS = {
    "h264.mp4": ("mp4", "libx264", {"preset": "veryfast"}, {}),
    "h264_fragments.mp4": ("mp4", "libx264", {"preset": "veryfast"}, {"movflags": "frag_keyframe+empty_moov"}),
    "hevc.mov": ("mov", "libx265", {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}, {}),
    "mpeg4.mp4": ("mp4", "mpeg4", {}, {"movflags": "faststart"}),
    "mjpeg.avi": ("avi", "mjpeg", {}, {}),
    "mpeg4.avi": ("avi", "mpeg4", {}, {}),
    "h264.avi": ("avi", "libx264", {"preset": "veryfast"}, {}),
    "h264.mkv": ("matroska", "libx264", {"preset": "veryfast"}, {}),
    "mpeg4.mkv": ("matroska", "mpeg4", {}, {}),
    "vp8.webm": ("webm", "libvpx", {"cpu-used": "16"}, {}),
    "vp9_browser.webm": ("webm", "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}, {"live": "1"}),
}
_TEXTURE = np.random.default_rng(0).integers(0, 90, (16, 96, 1), np.uint8)


def numbered(index):
    """A red bottom, a moving texture and, on top, the number in black and white bars."""
    frame = np.full((64, 96, 3), (255, 0, 0), np.uint8)
    frame[:32] = np.repeat((index >> np.arange(12) & 1) * 255, 8)[:, None]
    frame[32:48] = np.roll(_TEXTURE, index, 1)
    return frame


def number_of(picture):
    return int((picture[16, 4::8, 1] > 127) @ (1 << np.arange(12)))


def write_clip(folder, kind="h264.mp4", frames=40, rate=25, *, stamps=None, sound=0, prepare=None, gop=12):
    """`stamps` are the frames' times in units of 1 / rate. `sound` is the length of a sound track in seconds."""
    container, codec, codec_options, options = KINDS[kind]
    with av.open(str(folder / kind), "w", container, options=options) as file:
        track = file.add_stream(codec, rate, codec_options, width=96, height=64, gop_size=gop, thread_count=1)
        track.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if prepare:
            prepare(track)
        if sound:
            audio = file.add_stream({"webm": "libopus", "avi": "mp2"}.get(container, "aac"), 48000, layout="mono")
            noise = np.random.default_rng(0).integers(-99, 99, (1, round(48000 * sound)), np.int16)
            samples = av.AudioFrame.from_ndarray(noise, "s16", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            file.mux(audio.encode(samples) + audio.encode())
        for index, stamp in enumerate(range(frames) if stamps is None else stamps):
            frame = av.VideoFrame.from_ndarray(numbered(index), "rgb24")
            frame.pts, frame.time_base = int(stamp), 1 / Fraction(rate)
            file.mux(track.encode(frame))
        file.mux(track.encode())
    return folder / kind


def packet_spans(content):
    """Where each packet of the picture track starts and ends, in the order of the file."""
    with av.open(io.BytesIO(content)) as file:
        header = 4 if "matroska" in file.format.name else 0
        return [(each.pos + header, each.pos + header + each.size) for each in file.demux(video=0) if each.size]


def overwritten(content, spans, noise=False):
    damaged = bytearray(content)
    for start, end in spans:
        damaged[start:end] = np.random.default_rng(start).bytes(end - start) if noise else bytes(end - start)
    return bytes(damaged)


def restamped(folder, milliseconds):
    """An MKV with any time stamps, which a muxer would refuse. Each frame is a key frame in one cluster."""
    path = folder / "restamped.mkv"
    with av.open(str(path), "w", options={"cluster_time_limit": "30000", "write_crc32": "0"}) as file:
        track = file.add_stream("mjpeg", 1000, width=96, height=64, pix_fmt="yuvj420p")
        for index in range(len(milliseconds)):
            for packet in track.encode(av.VideoFrame.from_ndarray(numbered(index), "rgb24")):
                packet.is_keyframe = index == 0
                file.mux(packet)
    content = bytearray(path.read_bytes())
    for (start, _), stamp in zip(packet_spans(content), milliseconds, strict=True):
        content[start - 3 : start - 1] = int(stamp).to_bytes(2)
    return bytes(content)
