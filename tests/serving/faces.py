"""The astronaut's face in the toy task's colours: grey is live, and a red or a blue cast is an attack."""

import io

import numpy as np
from PIL import Image
from skimage.data import astronaut

CASTS = {"live": (0, 0, 0), "physical": (60, -20, -20), "digital": (-20, -20, 60)}


def toy_faces(*labels):
    """Return a picture with one face for each label, side by side."""
    grey = 70 + 0.35 * astronaut()[:256:2, 96:352:2].mean(axis=2, keepdims=True)
    return Image.fromarray(np.hstack([grey + CASTS[label] for label in labels]).astype(np.uint8))


def encoded(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def sideways_jpeg(picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(picture.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)
