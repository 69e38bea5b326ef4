"""The service's routes, who may call them, and the server that runs them."""

import logging
import secrets
import socket
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException

from spl_uad_hf.inference.detector import Detector
from spl_uad_hf.inference.prediction import Prediction
from spl_uad_hf.serving.judging import Judge
from spl_uad_hf.serving.metrics import Metrics
from spl_uad_hf.serving.settings import TOKEN_VARIABLE, Limits, check_token, is_loopback
from spl_uad_hf.serving.uploads import ATTEMPT_FIELDS, PICTURE_FIELDS, Receiver

logger = logging.getLogger(__name__)

_PREDICT, _ATTEMPT = "/v1/predict", "/v1/attempt"
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}": (name, "text/javascript") for name in ("page.js", "camera.js", "words.js")},
}
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
}
_ANSWERS = {
    200: "The verdict is live, attack or no_face",
    400: "The form is malformed",
    401: "The token is missing or wrong",
    403: "There is no token, and the caller is not local",
    408: "The upload was too slow",
    413: "The upload, a picture or a clip is past a limit",
    415: "The request is not a multipart form",
    422: "A picture, the clip, the box or another field cannot be used",
    500: "The model failed",
    503: "The queue is full",
}

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def create_app(detector: Detector, token: str | None = None, limits: Limits | None = None) -> FastAPI:
    """Return the service as an ASGI application. Without a token, it judges for callers on this machine alone."""
    check_token(token)
    limits = limits or Limits()
    receiver, judge = Receiver(limits), Judge(detector, limits)
    model = {"model_id": detector.model_id, "face_detector": detector.finder.name}
    branches = detector.runtime.fusion.branches
    metrics = Metrics(
        (_PREDICT, _ATTEMPT), _ANSWERS, model | {"branches": ",".join(branches)}, lambda: judge.num_admitted
    )
    # FastAPI's own documentation pages load their scripts from elsewhere.
    app = FastAPI(title="SPL-UAD", version=version("spl-uad-hf"), docs_url=None, redoc_url=None)

    def require_access(request: Request, credentials: Credentials) -> None:
        if token is None:
            require_local_caller(request)
        else:
            require_token(credentials, token)

    async def answer(route: str, request: Request, credentials: Credentials) -> Response:
        with metrics.counting(route) as count:
            require_access(request, credentials)
            judge.require_room()
            async with receiver.receive(request, is_attempt=route == _ATTEMPT) as upload:
                prediction, shown = await judge.judge(upload, request)
            count(prediction)
        return JSONResponse(prediction.to_dict() | ({"shown": shown} if upload.show else {}), headers=_HEADERS)

    def error_row(cause: str, status: int, headers: Mapping[str, str] | None = None) -> Response:
        row = Prediction(None, "error", error=cause, model_id=detector.model_id).to_dict()
        return JSONResponse(row, status, {**_HEADERS, **(headers or {})})

    @app.post(_PREDICT, **_describe(PICTURE_FIELDS))
    async def predict(request: Request, credentials: Credentials) -> Response:
        """Judge one picture. Let someone in on the verdict `live` alone. Every failure has the verdict `error`."""
        return await answer(_PREDICT, request, credentials)

    @app.post(_ATTEMPT, **_describe(ATTEMPT_FIELDS))
    async def attempt(request: Request, credentials: Credentials) -> Response:
        """Judge one try at a login. On `live`, give `best_frame` to the face matcher. `/healthz` has the limits."""
        return await answer(_ATTEMPT, request, credentials)

    @app.get("/v1/token", status_code=204)
    async def try_token(request: Request, credentials: Credentials) -> Response:
        """Answer 204 to a caller who may ask for verdicts."""
        require_access(request, credentials)
        return Response(status_code=204, headers=_HEADERS)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def report_metrics(request: Request, credentials: Credentials) -> Response:
        """Counts of verdicts, reasons and statuses, and latencies, in Prometheus's text format."""
        require_access(request, credentials)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4, headers=_HEADERS)

    @app.get("/healthz")
    async def healthz() -> dict[str, Any]:
        """Answer at once, however busy the model is. `in_flight` counts requests that are queued or being judged."""
        return {
            "status": "ok",
            "in_flight": judge.num_admitted,
            "needs_token": token is not None,
            "version": app.version,
            **model,
            "branches": branches,
            "has_evidence": detector.has_evidence,
            "limits": asdict(limits),
        }

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        _release_frames(error)
        return error_row(error.detail, error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return error_row("the service failed; see its log", 500)

    for route, (name, media_type) in _PAGE_FILES.items():
        app.get(route, include_in_schema=False)(_page_file(name, media_type))
    return app


def run_app(app: FastAPI, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests in flight."""
    host, port = listener.getsockname()[:2]
    logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, server_header=False)).run([listener])


def _describe(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return what OpenAPI says of a route that judges a form with these fields."""
    form = {"type": "object", "properties": fields, "required": ["file"], "additionalProperties": False}
    return {
        "responses": {status: {"model": Prediction, "description": text} for status, text in _ANSWERS.items()},
        "openapi_extra": {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}},
    }


def _release_frames(error: BaseException | None) -> None:
    """A traceback's frames hold the picture, in cycles that would last until the next full garbage collection."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _page_file(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (Path(__file__).with_name("page") / name).read_bytes()

    async def send() -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return send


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
