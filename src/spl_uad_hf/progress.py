"""What every progress bar shares."""

import sys


def seconds_between_updates() -> float:
    return 0.1 if sys.stderr.isatty() else 10  # A log file gains a line with each update.
