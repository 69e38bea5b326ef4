"""The astronaut's face in the toy task's colours: a red or a yellow cast is an attack."""

import io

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


def sideways_jpeg(picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(picture.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)
