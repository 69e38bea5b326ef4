"""What paper and screens do to a face."""

import cv2
import numpy as np

from spl_uad_hf.training.caa.canvas import Canvas, Pixels, blur, centred_region, cut_scene, mix, resize


def printed(canvas: Canvas) -> Pixels:
    """A printer's narrow gamut, its halftone, and the paper's grain."""
    rng = canvas.rng
    faded = mix(canvas.pixels, canvas.pixels.mean(-1, keepdims=True), 0.6 * canvas.strength())
    ink, paper = 60 * canvas.strength(), 255 - 50 * canvas.strength()
    pixels = canvas.tinted(ink + faded * ((paper - ink) / 255), 0.12)
    period, angle = rng.uniform(2.5, 5), rng.uniform(0, np.pi)
    dots = canvas.wave(period, angle) * canvas.wave(period, angle + np.pi / 2)
    grain = canvas.smooth_noise(max(2, canvas.side // 2)) + canvas.smooth_noise(5)
    return blur(pixels, rng.uniform(0.3, 0.9)) + 14 * rng.random() * canvas.strength() * dots + 4 * grain


def on_screen(canvas: Canvas) -> Pixels:
    """A screen's cold, clipped light as a second camera sees it, with moire, banding and glare."""
    rng = canvas.rng
    cold = 1 + canvas.strength() * np.array([-0.15, 0, 0.2], dtype=np.float32)
    recaptured = (canvas.pixels - 110) * (1 + 0.5 * canvas.strength()) + 110 + 30 * canvas.signed_strength()
    pixels = blur(np.clip(recaptured * cold, 0, 255), rng.uniform(0.3, 0.9))
    if canvas.chance(0.6):
        bent = canvas.wave(rng.uniform(3, 14), rng.uniform(0, np.pi)) * (1 + 0.5 * canvas.smooth_noise(3))
        pixels = pixels + 14 * canvas.strength() * bent * rng.uniform(0.3, 1, 3).astype(np.float32)
    if canvas.chance(0.4):
        pixels = pixels * (1 + 0.12 * canvas.strength() * canvas.wave(rng.uniform(0.1, 0.4) * canvas.side, np.pi / 2))
    glare = np.clip(canvas.smooth_noise(3) * 0.5, 0, 1)
    return mix(pixels, np.full_like(pixels, 255), 0.6 * canvas.strength() * glare)


def held_up(canvas: Canvas) -> Pixels:
    """The face on a sheet or a device whose edges show."""
    rng = canvas.rng
    is_device = canvas.chance(0.6)
    corners = _sheet_corners(canvas)
    border = np.clip(rng.uniform(5, 50) if is_device else rng.uniform(190, 250), 0, 255)
    scene = _surroundings(canvas)
    thickness = max(2, round(canvas.face.width * rng.uniform(0.06, 0.25)))
    cv2.polylines(scene, [corners], True, (float(border),) * 3, thickness)
    inside = np.zeros((canvas.side, canvas.side, 1), dtype=np.float32)
    cv2.fillConvexPoly(inside, corners, (1.0,))
    shown = mix(canvas.pixels, on_screen(canvas) if is_device else printed(canvas), rng.uniform(0.2, 1))
    return mix(blur(scene, 0.8), shown, blur(inside, 0.8))


def _sheet_corners(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    # One side always shows, also in a crop that the face fills.
    half_width = min(canvas.face.width * rng.uniform(0.6, 1.1), canvas.side * 0.44)
    half_height = half_width * rng.uniform(1.15, 1.9)
    angle = rng.normal(0, 0.1)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    corners = (
        np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [half_width, half_height] * rng.uniform(0.94, 1.06, (4, 2))
    )
    return np.rint(corners @ turn + canvas.on_face(0.5, 0.5)).astype(np.int32)


def _surroundings(canvas: Canvas) -> Pixels:
    """Someone else, who holds the sheet; or a corner of the crop, enlarged, which has this camera's colours."""
    rng = canvas.rng
    if canvas.chance(0.5):
        picture, box = canvas.donor
        across, down = (rng.uniform(-1, 1, 2) * (1, 0.7) * box.width).astype(int).tolist()
        region = centred_region(box._replace(x=box.x + across, y=box.y + down), rng.uniform(2, 3.5))
        return canvas.tinted(cut_scene(picture, box, region, canvas.side).pixels.astype(np.float32), 0.3)
    patch = max(2, canvas.side // 4)
    top, left = rng.integers(2, size=2) * (canvas.side - patch)
    corner = canvas.pixels[top : top + patch, left : left + patch]
    return canvas.tinted(resize(corner, canvas.side, cv2.INTER_CUBIC), 0.3)
