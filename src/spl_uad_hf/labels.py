"""What a face can be, and the words that people use for it."""

import re

LIVE = "live"
PHYSICAL = "physical"
DIGITAL = "digital"
ATTACK = "attack"  # An attack whose family is unknown.

LABELS = (LIVE, PHYSICAL, DIGITAL, ATTACK)
FAMILIES = (PHYSICAL, DIGITAL)  # Also the order of the model's branches.
UNKNOWN_FAMILY = -1

_WORDS = {
    LIVE: "live real genuine bonafide authentic",
    PHYSICAL: "physical print printed replay screen mask cutout",
    DIGITAL: "digital deepfake faceswap swap generated",
    ATTACK: "attack spoof fake imposter impostor",
}
_LABEL_OF_WORD = {word: label for label, words in _WORDS.items() for word in words.split()}


def parse_label(text: str) -> str | None:
    """Return the one of `LABELS` that `text` means, or None. Case, spacing and a plural do not matter."""
    word = re.sub(r"[\s_-]+", "", text.casefold())
    return _LABEL_OF_WORD.get(word) or _LABEL_OF_WORD.get(word.removesuffix("s"))
