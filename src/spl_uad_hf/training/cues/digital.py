"""What swapping, editing and generating do to a face."""

import cv2
import numpy as np

from spl_uad_hf.training.cues.canvas import Canvas, Pixels, blur, mix, resample, resize

# Centre and half axes, in shares of the face's box.
_Ellipse = tuple[float, float, float, float]
_FACE_AREAS: list[_Ellipse] = [
    (0.5, 0.58, 0.3, 0.36),
    (0.5, 0.56, 0.36, 0.45),
    (0.5, 0.52, 0.42, 0.52),
    (0.5, 0.53, 0.55, 0.58),  # Some swappers paste back all that they were given, hair and background too.
]
_FACE_PARTS: list[_Ellipse] = [
    (0.31, 0.38, 0.15, 0.12),  # One eye, with its brow.
    (0.69, 0.38, 0.15, 0.12),
    (0.5, 0.38, 0.36, 0.13),  # Both eyes.
    (0.5, 0.57, 0.14, 0.15),  # The nose.
    (0.5, 0.79, 0.22, 0.12),  # The mouth.
]
SEAMLESS_SHARE = 0.4  # Of swaps, those that match the face's colour and place, as good swappers do.
VISIBLE_CHANGE = 1.5  # The mean change of a face's values below which a cue would be lost.


def self_blended(canvas: Canvas) -> Pixels:
    """A face swap's traces: a copy of other sharpness, and often of other colour and place, under a feathered mask."""
    rng = canvas.rng
    area = _FACE_AREAS[rng.integers(len(_FACE_AREAS))]
    copy, mask = _other_sharpness(canvas), _mask(canvas, area, feather=rng.uniform(0.015, 0.07))
    # A face that is soft already shows no loss of detail.
    shows = np.sum(np.abs(copy - canvas.pixels) * mask) > VISIBLE_CHANGE * 3 * mask.sum()
    if not (canvas.chance(SEAMLESS_SHARE) and shows):
        copy = canvas.tinted(copy, 0.12 * rng.random())
        copy = _moved(canvas, copy, canvas.on_face(*area[:2]), shift=0.025, zoom=0.05, degrees=2)
    return mix(canvas.pixels, copy, mask)


def locally_edited(canvas: Canvas) -> Pixels:
    """An editor's traces: one or two parts of the face, warped, tinted and pasted back."""
    rng, pixels = canvas.rng, canvas.pixels
    for index in rng.choice(len(_FACE_PARTS), size=rng.integers(1, 3), replace=False):
        part = _FACE_PARTS[index]
        copy = canvas.tinted(_other_sharpness(canvas) if canvas.chance(0.5) else canvas.pixels, 0.14)
        copy = _moved(canvas, copy, canvas.on_face(*part[:2]), shift=0.03, zoom=0.22, degrees=9)
        pixels = mix(pixels, copy, _mask(canvas, part, feather=rng.uniform(0.01, 0.035)))
    return pixels


def generated(canvas: Canvas) -> Pixels:
    """A generator's traces: no sensor noise, crisp edges on waxy skin, and the grid that upsampling leaves."""
    pixels = resample(canvas.pixels, 1 - 0.4 * canvas.strength())
    waxy = np.asarray(cv2.bilateralFilter(pixels, 7, 10 + 30 * canvas.strength(), 3), dtype=np.float32)
    # Sharpened, because a cue that only softened would teach that soft live faces are attacks.
    crisp = waxy + (0.5 + canvas.strength()) * (waxy - blur(waxy, 1.5))
    period = canvas.rng.uniform(2.2, 4)
    return crisp + 4 * canvas.strength() * canvas.wave(period, 0) * canvas.wave(period, np.pi / 2)


def _other_sharpness(canvas: Canvas) -> Pixels:
    """A copy as a generator gives it, small and smooth; or as a face restorer then does; or just sharpened."""
    pixels, choice = canvas.pixels, canvas.rng.random()
    if choice < 0.85:
        small = resize(pixels, max(4, round(canvas.side * (0.85 - 0.6 * canvas.strength()))), cv2.INTER_AREA)
        if canvas.chance(0.5):
            small = np.asarray(cv2.bilateralFilter(small, 5, 25 * canvas.strength(), 2), dtype=np.float32)
        pixels = resize(small, canvas.side, cv2.INTER_CUBIC if canvas.chance(0.6) else cv2.INTER_LINEAR)
    if choice > 0.7:
        pixels = pixels + 1.5 * canvas.strength() * (pixels - blur(pixels, 1.2))
    return pixels


def _moved(
    canvas: Canvas, pixels: Pixels, centre: tuple[float, float], *, shift: float, zoom: float, degrees: float
) -> Pixels:
    matrix = cv2.getRotationMatrix2D(centre, degrees * canvas.signed_strength(), 1 + zoom * canvas.signed_strength())
    offset = np.array([[0, 0, canvas.signed_strength()], [0, 0, canvas.signed_strength()]]) * shift * canvas.face.width
    size = (canvas.side, canvas.side)
    moved = cv2.warpAffine(pixels, matrix + offset, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return np.asarray(moved, dtype=np.float32)


def _mask(canvas: Canvas, ellipse: _Ellipse, feather: float) -> Pixels:
    """An ellipse on the face with an uneven, feathered outline."""
    centre_x, centre_y = canvas.on_face(*ellipse[:2])
    half_width, half_height = np.multiply(ellipse[2:], canvas.face[2:]) * canvas.rng.uniform(0.9, 1.15, 2)
    down, across = np.ogrid[: canvas.side, : canvas.side]
    radius = np.hypot((across - centre_x) / half_width, (down - centre_y) / half_height)[..., None]
    inside = radius < 1 + 0.08 * canvas.smooth_noise(10)
    return blur(inside.astype(np.float32), max(0.5, feather * canvas.face.width))
