"""The astronaut's face in the toy task's colours: a red or a yellow cast is an attack."""

import io

import av
import numpy as np
from PIL import Image
from skimage.data import astronaut

from tests.tiny import CASTS


def toy_faces(*labels):
    """Return a picture with one face for each label, side by side."""
    face = astronaut()[:256, 96:352]
    pale = 120 + 0.45 * (face - face.mean((0, 1)))
    return Image.fromarray(np.hstack([pale + CASTS[label] for label in labels]).clip(0, 255).astype(np.uint8))


def encoded(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def filmed(frames, rate=10):
    """Return an MP4 of these arrays."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as file:
        height, width = frames[0].shape[:2]
        track = file.add_stream("libx264", rate, {"preset": "ultrafast"}, width=width, height=height, thread_count=1)
        for frame in frames:
            file.mux(track.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(track.encode())
    return buffer.getvalue()


def sideways_jpeg(picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(picture.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)
