"""Where the service listens: on loopback, or anywhere with a token."""

import re
import socket
from ipaddress import ip_address

from spl_uad_hf.errors import SettingsError

TOKEN_VARIABLE = "SPL_UAD_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")
_MAKE_ONE = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"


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
