"""An explanation as a picture that can be read by itself: the overlay, what each branch saw, and a caption."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from spl_uad_hf.inference.evidence import COLOURS, Explanation

SIDES = (560, 1120)  # The least and the most for the picture's longer side.
_FONT_SIZE, _LINE, _MARGIN, _LETTERS = 16, 23, 12, 68
_INK = (30, 30, 30)
_Line = tuple[str, tuple[int, int, int] | None]  # A text, and the colour that it is the key to.


def draw_figure(explanation: Explanation) -> Image.Image:
    overlay, lines = explanation.overlay, _caption(explanation)
    scale = float(np.clip(max(overlay.size), *SIDES)) / max(overlay.size)
    width, height = (max(1, round(side * scale)) for side in overlay.size)
    figure = Image.new("RGB", (max(width, SIDES[0]), height + 2 * _MARGIN + _LINE * len(lines)), "white")
    figure.paste(overlay.resize((width, height), Image.Resampling.BICUBIC))
    draw, font = ImageDraw.Draw(figure), ImageFont.load_default(_FONT_SIZE)
    for each in explanation.maps:
        x, y, across, down = (value * scale for value in explanation.still.from_input(each.region))
        draw.rectangle((x, y, x + across - 1, y + down - 1), outline=COLOURS[each.family], width=2)
    for number, (text, colour) in enumerate(lines):
        x, y = _MARGIN, height + _MARGIN + _LINE * number
        if colour:
            draw.rectangle((x, y + 3, x + _FONT_SIZE - 2, y + _FONT_SIZE + 1), colour)
        draw.text((x + _LINE * bool(colour), y), text, _INK, font)
    return figure


def _caption(explanation: Explanation) -> list[_Line]:
    row = explanation.prediction
    if row.attack_score is None:
        sentences = [f"Not judged: {row.reason}."]
    else:
        verdict = f"{row.family} attack" if row.family else row.verdict
        sentences = [f"{verdict.capitalize()}: score {row.attack_score:.3f}, threshold {row.threshold}."]
    if explanation.attack_type:
        sentences.append(f"The type that fits best, as a hint: {explanation.attack_type}.")
    sentences.append(explanation.note or "")
    lines: list[_Line] = [(line, None) for sentence in sentences for line in textwrap.wrap(sentence, _LETTERS)]
    for family in dict.fromkeys(each.family for each in explanation.maps):
        score = max(getattr(face, f"{family}_score") for face in row.faces)
        lines.append((f"{family.capitalize()} evidence, within its square: score {score:.3f}", COLOURS[family]))
    return lines
