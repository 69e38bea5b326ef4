"""What paper and screens do to a face."""

import cv2
import numpy as np

from spl_uad_hf.training.caa.canvas import Canvas, Pixels, blur, centred_region, cut_scene, mix, resize

# Cold, violet and greenish: a camera balances its white for the room, and not for the screen.
SCREEN_TINTS = np.array([[-0.15, 0, 0.2], [0.05, -0.08, 0.2], [-0.12, 0.03, 0.08]], dtype=np.float32)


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
    """A screen's tinted, clipped light as a second camera sees it, with moire, banding and the room's reflection."""
    rng = canvas.rng
    tint = 1 + canvas.strength() * SCREEN_TINTS[rng.integers(len(SCREEN_TINTS))]
    recaptured = (canvas.pixels - 110) * (1 + 0.5 * canvas.strength()) + 110 + 30 * canvas.signed_strength()
    # A camera that exposes for the room burns the screen out.
    exposure = 1 + 0.7 * canvas.strength() * canvas.chance(0.4)
    pixels = blur(np.clip(recaptured * tint * exposure, 0, 255), rng.uniform(0.3, 0.9))
    if canvas.chance(0.45):
        bent = canvas.wave(rng.uniform(3, 14), rng.uniform(0, np.pi)) * (1 + 0.5 * canvas.smooth_noise(3))
        pixels = pixels + 14 * canvas.strength() * bent * rng.uniform(0.3, 1, 3).astype(np.float32)
    if canvas.chance(0.3):
        pixels = pixels * (1 + 0.12 * canvas.strength() * canvas.wave(rng.uniform(0.1, 0.4) * canvas.side, np.pi / 2))
    return _behind_glass(canvas, pixels)


def held_up(canvas: Canvas) -> Pixels:
    """The picture on a sheet or a device, in perspective, with the fingers that hold it."""
    rng, face, is_device = canvas.rng, canvas.face, canvas.chance(0.7)
    zoom = rng.uniform(0.72, 1)
    places = _places_on_plane(canvas, zoom, bend=0 if is_device else rng.normal(0, 0.25))
    # One side always shows, also in a crop that the face fills.
    narrow = min(face.width * rng.uniform(0.62, 1.25), 0.46 * canvas.side / zoom)
    long = narrow * (rng.uniform(1.3, 2.1) if is_device else rng.uniform(1.2, 1.5))
    halves = np.array((long, narrow) if canvas.chance(0.2) else (narrow, long))
    centre = np.add(canvas.on_face(0.5, 0.55), rng.uniform(-0.5, 0.5, 2) * np.maximum(0, halves - 0.7 * face.width))
    offsets = places - centre.astype(np.float32)

    shown = mix(canvas.pixels, on_screen(canvas) if is_device else printed(canvas), rng.uniform(0.2, 1))
    blank = rng.uniform(5, 40) if is_device and canvas.chance(0.7) else rng.uniform(190, 250)
    shown = np.asarray(cv2.remap(shown, places, None, cv2.INTER_LINEAR, borderValue=(blank,) * 3), dtype=np.float32)
    border, radius = narrow * rng.uniform(0.03, 0.2), narrow * rng.uniform(0.05, 0.3) * is_device
    margins = np.array([1, rng.uniform(1, 2.5)]) * border * (is_device or canvas.chance(0.6))
    frame = np.full_like(shown, rng.uniform(5, 45) if is_device and canvas.chance(0.85) else rng.uniform(180, 250))
    front = mix(frame, shown, _within(_from_rectangle(offsets, halves, max(0, radius - border))))
    outline = _from_rectangle(offsets, halves + margins, radius)
    if is_device:
        front = _behind_glass(canvas, front + rng.uniform(0, 110) * _within(np.abs(outline + 1)))
    scene = mix(blur(_surroundings(canvas), rng.uniform(0.4, 1.5)), front, _within(outline))
    return _with_fingers(canvas, scene, offsets, halves + margins) if canvas.chance(0.7) else scene


def _places_on_plane(canvas: Canvas, zoom: float, bend: float) -> Pixels:
    """Return the (side, side, 2) point of a turned, tilted and bent picture that each pixel shows."""
    rng, middle = canvas.rng, np.array(canvas.on_face(0.5, 0.5))
    points = (np.indices((canvas.side, canvas.side)).T - middle) / canvas.side
    angle = rng.normal(0, 0.1)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * rng.uniform(0.95, 1.1, 2)
    points = points @ turn / (zoom * np.maximum(0.3, 1 + points @ rng.normal(0, 0.2, (2, 1))))
    points[..., 1] += bend * points[..., 0] ** 2
    return (points * canvas.side + middle).astype(np.float32)


def _from_rectangle(offsets: Pixels, halves: Pixels, radius: float) -> Pixels:
    """Return each pixel's distance from a rectangle with round corners. Inside, it is negative."""
    across, down = np.moveaxis(np.abs(offsets) - (halves - radius).astype(np.float32), -1, 0)[..., None]
    outside = np.hypot(np.maximum(across, 0), np.maximum(down, 0))
    return outside + np.minimum(np.maximum(across, down), 0) - radius


def _within(distances: Pixels) -> Pixels:
    return np.clip(0.5 - distances / 2, 0, 1)


def _with_fingers(canvas: Canvas, scene: Pixels, offsets: Pixels, halves: Pixels) -> Pixels:
    """Fingertips over one long edge, and a thumb over the other."""
    rng, side = canvas.rng, 1 if canvas.chance(0.5) else -1
    x, y = np.clip(canvas.on_face(0.5, 0.58), 0, canvas.side - 1).astype(int)
    skin = canvas.tinted(canvas.pixels[max(0, y - 5) : y + 6, max(0, x - 5) : x + 6].mean((0, 1)), 0.15)
    radius, first = min(halves) * rng.uniform(0.13, 0.22), halves[1] * rng.uniform(-0.4, 0.3)
    tips = [(side, first + 2.1 * radius * number) for number in range(rng.integers(1, 5))]
    for edge, down in [*tips, (-side, first + radius * rng.normal(0, 2))]:
        length = radius * rng.uniform(2, 4)
        middle = np.array([edge * (halves[0] + length - radius * rng.uniform(0.3, 1.8)), down], dtype=np.float32)
        distances = _from_rectangle(offsets - middle, np.array([length, radius]), radius)
        shade = 0.45 + 0.5 * np.sqrt(np.clip(-distances / radius, 0, 1))
        scene = mix(scene, skin * shade, _within(distances))
    return scene


def _behind_glass(canvas: Canvas, pixels: Pixels) -> Pixels:
    """Glass adds the light of the room, most of all that of its lamps and windows."""
    room = blur(_surroundings(canvas), canvas.rng.uniform(0.5, 3)) / 255
    glare = np.clip(canvas.smooth_noise(3) * 0.5, 0, 1)
    light = 0.4 * canvas.strength() * canvas.rng.random() * room**2 + 0.4 * canvas.strength() * glare
    return mix(pixels, np.full_like(pixels, 255), np.clip(light, 0, 1))


def _surroundings(canvas: Canvas) -> Pixels:
    """Someone else, who holds the sheet; or a corner of the crop, enlarged, which has this camera's colours."""
    rng = canvas.rng
    if canvas.chance(0.75):
        picture, box = canvas.donor
        across, down = (rng.uniform(-1, 1, 2) * (1, 0.7) * box.width).astype(int).tolist()
        region = centred_region(box._replace(x=box.x + across, y=box.y + down), rng.uniform(2, 3.5))
        return canvas.tinted(cut_scene(picture, box, region, canvas.side).pixels.astype(np.float32), 0.3)
    patch = max(2, canvas.side // 4)
    top, left = rng.integers(2, size=2) * (canvas.side - patch)
    corner = canvas.pixels[top : top + patch, left : left + patch]
    return canvas.tinted(resize(corner, canvas.side, cv2.INTER_CUBIC), 0.3)
