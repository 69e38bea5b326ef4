"""What swapping, editing and generating do to a face."""

import cv2
import numpy as np

from spl_uad_hf.media.boxes import Box
from spl_uad_hf.training.caa.canvas import Canvas, Pixels, blur, cut_scene, mix, resample, resize

# Centre and half axes, in shares of the face's box.
_Ellipse = tuple[float, float, float, float]
_FACE_AREAS: list[_Ellipse] = [
    (0.5, 0.58, 0.3, 0.36),
    (0.5, 0.56, 0.36, 0.45),
    (0.5, 0.52, 0.42, 0.52),
]
_FACE_PARTS: list[_Ellipse] = [
    (0.31, 0.38, 0.15, 0.12),  # One eye, with its brow.
    (0.69, 0.38, 0.15, 0.12),
    (0.5, 0.38, 0.36, 0.13),  # Both eyes.
    (0.5, 0.57, 0.14, 0.15),  # The nose.
    (0.5, 0.79, 0.22, 0.12),  # The mouth.
]
GRID_SHARE = 0.25  # Of generated faces. A grid on all would give them away, and nothing else would be learnt.
FACE_SHARE = 0.25  # Of them, those whose face alone is drawn, as a talking head's is.
SQUARE_SHARE = 0.4  # Of swaps, those that paste back all that they were given, hair and background too.
GRAFT_SHARE = 0.8  # Of edits, those that take their parts from another face.
SEAMLESS_SHARE = 0.55  # Of swaps, those that match the face's colour and place, as good swappers do.
VISIBLE_CHANGE = 1.2  # The mean change of a face's values below which a cue would be lost.


def self_blended(canvas: Canvas) -> Pixels:
    """A face swap's traces: a copy of other sharpness, and often of other colour and place, under a feathered mask."""
    rng = canvas.rng
    area = _FACE_AREAS[rng.integers(len(_FACE_AREAS))]
    copy = _other_sharpness(canvas)
    mask = _square_mask(canvas) if canvas.chance(SQUARE_SHARE) else _mask(canvas, area, rng.uniform(0.015, 0.07))
    # A face that is soft already shows no loss of detail.
    shows = np.sum(np.abs(copy - canvas.pixels) * mask) > VISIBLE_CHANGE * 3 * mask.sum()
    if not (canvas.chance(SEAMLESS_SHARE) and shows):
        copy = canvas.tinted(copy, 0.12 * rng.random())
        copy = _moved(canvas, copy, canvas.on_face(*area[:2]), shift=0.025, zoom=0.05, degrees=2)
    return mix(canvas.pixels, copy, mask)


def locally_edited(canvas: Canvas) -> Pixels:
    """An editor's traces: up to three parts of the face, taken from another face or warped, and pasted in."""
    rng, pixels = canvas.rng, canvas.pixels
    make_copy = _grafted if canvas.chance(GRAFT_SHARE) else _warped
    for index in rng.choice(len(_FACE_PARTS), size=rng.integers(1, 4), replace=False):
        mask = _mask(canvas, _FACE_PARTS[index], feather=rng.uniform(0.012, 0.035))
        pixels = mix(pixels, make_copy(canvas, _FACE_PARTS[index], mask), mask)
    return pixels


def generated(canvas: Canvas) -> Pixels:
    """A generator's traces: no sensor noise, crisp edges on waxy skin, and the grid that upsampling leaves."""
    pixels = resample(canvas.pixels, 1 - 0.4 * canvas.strength())
    waxy = np.asarray(cv2.bilateralFilter(pixels, 7, 10 + 30 * canvas.strength(), 3), dtype=np.float32)
    # Sharpened, because a cue that only softened would teach that soft live faces are attacks.
    crisp: Pixels = waxy + (0.3 + canvas.strength()) * (waxy - blur(waxy, canvas.rng.uniform(1.2, 2.6)))
    if canvas.chance(0.3):
        grey = crisp.mean(-1, keepdims=True)
        crisp = grey + blur(crisp - grey, 2 + 4 * canvas.strength())  # Skin of one even colour.
    if canvas.chance(FACE_SHARE):
        crisp = mix(canvas.pixels, crisp, _mask(canvas, _FACE_AREAS[-1], feather=0.05))
    period, grid = canvas.rng.uniform(2.2, 4), 4 * canvas.strength() * canvas.chance(GRID_SHARE)
    return crisp + grid * canvas.wave(period, 0) * canvas.wave(period, np.pi / 2)


def _warped(canvas: Canvas, part: _Ellipse, _: Pixels) -> Pixels:
    copy = canvas.tinted(_other_sharpness(canvas) if canvas.chance(0.5) else canvas.pixels, 0.14)
    return _moved(canvas, copy, canvas.on_face(*part[:2]), shift=0.03, zoom=0.22, degrees=9)


def _grafted(canvas: Canvas, part: _Ellipse, mask: Pixels) -> Pixels:
    """The donor, with its part laid over this face's, and its colours matched as an editor would."""
    own, copy = canvas.pixels, _aligned_donor(canvas, part)
    if canvas.chance(0.5):
        seam = mask * (1 - mask)
        return copy * ((own * seam).sum((0, 1)) + 1) / ((copy * seam).sum((0, 1)) + 1)
    sigma = canvas.face.width * canvas.rng.uniform(0.05, 0.12)
    return copy * (blur(own, sigma) + 5) / (blur(copy, sigma) + 5)


def _aligned_donor(canvas: Canvas, part: _Ellipse) -> Pixels:
    """Put the donor's box on the face's, and slide it until this part looks most alike."""
    face, slack = canvas.face, max(1, canvas.face.width // 9)
    pixels, box = canvas.donor
    scale = box.width / face.width
    x, y = np.rint(np.add(box[:2], np.subtract(-slack, face[:2]) * scale)).astype(int).tolist()
    side = canvas.side + 2 * slack
    span = max(1, round(side * scale))
    donor = cut_scene(pixels, box, Box(x, y, span, span), side).pixels.astype(np.float32)

    centre, half = np.array(canvas.on_face(*part[:2])), np.multiply(part[2:], face[2:])
    left, top = np.clip(centre - half, 0, canvas.side - 1).astype(int)
    right, bottom = np.clip(centre + half, (left + 1, top + 1), canvas.side).astype(int)
    searched = donor[top : bottom + 2 * slack, left : right + 2 * slack].mean(-1)
    likeness = cv2.matchTemplate(searched, canvas.pixels[top:bottom, left:right].mean(-1), cv2.TM_CCOEFF_NORMED)
    x, y = cv2.minMaxLoc(likeness)[3]
    return donor[y : y + canvas.side, x : x + canvas.side]


def _other_sharpness(canvas: Canvas) -> Pixels:
    """A copy as a generator gives it, small and smooth; or as a face restorer then does; or just sharpened."""
    pixels, choice = canvas.pixels, canvas.rng.random()
    if choice < 0.93:
        small = resize(pixels, max(4, round(canvas.side * 0.14 ** (canvas.strength() - 0.19))), cv2.INTER_AREA)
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


def _square_mask(canvas: Canvas) -> Pixels:
    rng, mask = canvas.rng, np.zeros((canvas.side, canvas.side, 1), dtype=np.float32)
    side = rng.uniform(0.9, 1.2) * canvas.face.width
    corners = cv2.boxPoints((canvas.on_face(0.5, 0.53), (side, side), rng.normal(0, 5)))
    cv2.fillConvexPoly(mask, np.rint(corners).astype(np.int32), (1.0,))
    return blur(mask, max(0.5, rng.uniform(0.01, 0.04) * canvas.face.width))
