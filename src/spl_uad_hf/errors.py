"""Mistakes that a user can fix. The command line prints their message and no traceback."""


class SPLUADError(Exception):
    """The base of every error that this package raises on purpose."""


class SettingsError(SPLUADError, ValueError):
    """An option has a value that cannot work."""


class MediaError(SPLUADError):
    """A picture, a video or a box cannot be used."""


class LimitError(MediaError):
    """An input is larger or longer than a stated limit."""


class NoFaceError(MediaError):
    """A picture holds no face that can be judged. `reason` is that of `predict`."""

    def __init__(self, message: str, reason: str = "none_found") -> None:
        super().__init__(message)
        self.reason = reason


class DataError(SPLUADError):
    """A dataset or a score file cannot be used."""


class ModelError(SPLUADError):
    """A model cannot be found, opened or trusted with a verdict."""


class TrainingError(SPLUADError):
    """A training run cannot start or go on."""
