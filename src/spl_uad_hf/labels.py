"""What a face can be, and the words that people use for it."""

import re

LIVE = "live"
PHYSICAL = "physical"
DIGITAL = "digital"
ATTACK = "attack"  # An attack whose family is unknown.

LABELS = (LIVE, PHYSICAL, DIGITAL, ATTACK)
FAMILIES = (PHYSICAL, DIGITAL)  # Also the order of the model's branches.
UNKNOWN_FAMILY = -1
SIMULATED = "simulated_"  # The names of simulated attack types begin so.

_WORDS = {
    LIVE: "live real genuine bonafide authentic",
    PHYSICAL: "physical print printed replay screen mask cutout",
    DIGITAL: "digital deepfake faceswap swap generated",
    ATTACK: "attack spoof fake imposter impostor",
}

# The taxonomy of UniAttackData+. Other datasets reuse these names where they mean the same.
FAMILY_OF_TYPE = {
    "print": PHYSICAL,
    "replay": PHYSICAL,
    "cutout": PHYSICAL,
    "transparent_mask": PHYSICAL,
    "plaster_mask": PHYSICAL,
    "resin_mask": PHYSICAL,
    "attribute_edit": DIGITAL,
    "face_swap": DIGITAL,
    "video_driven": DIGITAL,
    "pixel_adversarial": DIGITAL,
    "semantic_adversarial": DIGITAL,
    "id_consistent_generation": DIGITAL,
    "style_generation": DIGITAL,
    "prompt_generation": DIGITAL,
}
_TYPE_OF_WORD = {name.replace("_", ""): name for name in FAMILY_OF_TYPE} | {
    "printed": "print",
    "screen": "replay",
    "mask": "mask",
    "deepfake": "deepfake",
    "swap": "face_swap",
    "generated": "generated",
}
_LABEL_OF_WORD = {word: label for label, words in _WORDS.items() for word in words.split()} | {
    name.replace("_", ""): family for name, family in FAMILY_OF_TYPE.items()
}

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
_SPLIT_WORDS = {
    TRAIN: "train training",
    VALIDATION: "validation val valid dev devel development",
    TEST: "test testing",
}
_SPLIT_OF_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}


def parse_label(text: str) -> str | None:
    """Return the one of `LABELS` that `text` means, or None. Case, spacing and a plural do not matter."""
    return _look_up(text, _LABEL_OF_WORD)


def parse_attack_type(text: str) -> str | None:
    """Return the attack type that a label word such as "print" names, or None for one such as "spoof"."""
    return _look_up(text, _TYPE_OF_WORD)


def parse_split(text: str) -> str | None:
    """Return `TRAIN`, `VALIDATION` or `TEST` for the words that mean them, and None for any other."""
    return _look_up(text, _SPLIT_OF_WORD)


def split_name(text: str) -> str:
    """Return the name under which a split is loaded: "Dev" is "validation", and "Unseen" is "unseen"."""
    return parse_split(text) or text.strip().casefold()


def _look_up(text: str, meanings: dict[str, str]) -> str | None:
    word = re.sub(r"[\s_-]+", "", text.casefold())
    return meanings.get(word) or meanings.get(word.removesuffix("s"))
