"""How much the service takes on."""

from dataclasses import asdict, dataclass

from spl_uad_hf.errors import SettingsError


@dataclass(frozen=True)
class Limits:
    """Limits of the service.

    Attributes:
        max_upload_mb: The largest request, in megabytes.
        max_megapixels: The largest picture. A small file can hold a huge one.
        upload_timeout: The seconds within which a whole upload must arrive.
        concurrency: How many pictures are judged at once.
        queue_size: How many more may wait. The next request gets a 503.
    """

    max_upload_mb: float = 20
    max_megapixels: float = 52
    upload_timeout: float = 30
    concurrency: int = 2
    queue_size: int = 16

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < float("inf"):
                raise SettingsError(f"--{name} is {value}. Give a number above 0.")

    @property
    def max_upload_bytes(self) -> int:
        return int(self.max_upload_mb * 1e6)

    @property
    def num_places(self) -> int:
        return self.concurrency + self.queue_size
