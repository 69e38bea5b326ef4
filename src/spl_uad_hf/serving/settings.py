"""How much the service takes on, and where it listens. The command reads these before it imports a web server."""

import re
import socket
from dataclasses import asdict, dataclass
from ipaddress import ip_address

from spl_uad_hf.cores import MAX_WORKERS, count_cores
from spl_uad_hf.errors import SettingsError
from spl_uad_hf.media.attempts import AttemptLimits

TOKEN_VARIABLE = "SPL_UAD_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")
_MAKE_ONE = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"


@dataclass(frozen=True)
class Limits:
    """Limits of the service.

    Attributes:
        max_upload_mb: The largest request, in megabytes.
        max_megapixels: The largest picture. A small file can hold a huge one.
        upload_timeout: The seconds within which a whole upload must arrive.
        concurrency: How many requests are judged at once. By default, one a core, from 2 to 16.
        queue_size: How many more may wait. The next request gets a 503.
        max_frames: The most pictures in an attempt.
        max_seconds: The longest clip in an attempt.
        max_clip_frames: The most frames in a clip. All are decoded, though few are judged.
        max_frame_megapixels: The largest frame of an attempt. `max_megapixels` holds for it too.
    """

    max_upload_mb: float = 20
    max_megapixels: float = 52
    upload_timeout: float = 30
    concurrency: int = max(2, min(count_cores(), MAX_WORKERS))
    queue_size: int = 16
    max_frames: int = 32
    max_seconds: float = 10
    max_clip_frames: int = 640
    max_frame_megapixels: float = 13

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

    @property
    def of_attempt(self) -> AttemptLimits:
        megapixels = min(self.max_megapixels, self.max_frame_megapixels)
        return AttemptLimits(self.max_frames, self.max_seconds, self.max_clip_frames, megapixels)


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Return a listening socket. Without a token, its address must be a loopback one."""
    check_token(token)
    if not 0 <= port <= 65535:
        raise SettingsError(f"--port is {port}. Give a number from 0 to 65535.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if token is None and not is_loopback(str(address[0])):
            raise SettingsError(f"Other machines can reach {host}, so the service needs a token: {_MAKE_ONE}")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --host or --port."
        ) from error
    # asyncio leaves this off on a socket that it did not make, and every answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def check_token(token: str | None) -> None:
    if token is not None and not _TOKEN.fullmatch(token):
        raise SettingsError(f"The token must be 16 or more ASCII characters, with no space. Make one: {_MAKE_ONE}")


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. No name is looked up."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
