"""Who may ask for a verdict."""

import secrets

from fastapi import HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials

from spl_uad_hf.serving.listening import TOKEN_VARIABLE, is_loopback


def require_token(credentials: HTTPAuthorizationCredentials | None, token: str) -> None:
    if credentials is None or not secrets.compare_digest(credentials.credentials.encode(), token.encode()):
        raise HTTPException(
            401,
            "the token is missing or wrong; send it as the header Authorization: Bearer TOKEN",
            {"WWW-Authenticate": "Bearer"},
        )


def require_local_caller(request: Request) -> None:
    """Loopback alone is not enough: any web site can make the user's browser post there, or point its name there."""
    host = request.headers.get("host", "")
    name = (host if host.endswith("]") else host.rsplit(":", 1)[0]).strip("[]").lower()
    if not is_loopback(name) or (request.client and not is_loopback(request.client.host)):
        raise HTTPException(403, f"without a token, the service answers on localhost alone; set {TOKEN_VARIABLE}")
    if request.headers.get("origin") not in (None, f"{request.scope['scheme']}://{host}"):
        raise HTTPException(403, "another site's page may not call this service")
