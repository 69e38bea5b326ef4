"""Text for a terminal, a log file and a spreadsheet: users' text stays plain, and progress stays short."""

import re
import sys

# A spreadsheet runs a cell that starts with one of the first four, unless an apostrophe stands before it.
FORMULA_START = "[=+@'-]"
# The last range holds the bytes of a file name that is not valid Unicode, which cannot be printed.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")


def plain_text(text: str) -> str:
    """Spell out control characters, which could steer a terminal or start a row in a spreadsheet."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text).strip()


def spreadsheet_cell(text: str) -> str:
    """Return text that a spreadsheet shows and does not run."""
    return re.sub(f"^({FORMULA_START})", r"'\1", plain_text(text))


def seconds_between_updates() -> float:
    return 0.1 if sys.stderr.isatty() else 10  # A log file gains a line with each update of a progress bar.
