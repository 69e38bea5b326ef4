"""Read an upload into memory, within limits of size and time. FastAPI's own reading has none, and spools to disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from spl_uad_hf.errors import SPLUADError
from spl_uad_hf.media.boxes import parse_box
from spl_uad_hf.media.gate import Framing
from spl_uad_hf.serving.settings import Limits

_SHOWS = ("picture", "evidence")
_BINARY = {"type": "string", "format": "binary"}
PICTURE_FIELDS = {
    "file": _BINARY | {"description": "A JPEG, PNG, WebP, BMP, TIFF, HEIC or AVIF picture"},
    "box": {
        "type": "string",
        "description": "Your own box in the upright picture, which picks the face to judge",
        "examples": ["180,70,95,95"],
    },
    "box_format": {"type": "string", "enum": ["xywh", "xyxy"], "default": "xywh", "description": "The form of box"},
    "cropped": {"type": "boolean", "default": False, "description": "The picture is a face crop already"},
    "show": {
        "type": "string",
        "enum": _SHOWS,
        "description": "Add `shown` to the row: a small copy of the judged frame, or that and its evidence map",
    },
}
ATTEMPT_FIELDS = PICTURE_FIELDS | {
    "file": {
        "type": "array",
        "items": _BINARY,
        "description": "Three or more pictures in the order taken, or one MP4, MOV, WebM, MKV or AVI clip",
    }
}
_NAMES = ", ".join(PICTURE_FIELDS)
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Upload(NamedTuple):
    """What a request holds. A burst has no `name`."""

    name: str | None
    files: list[bytes]
    framing: Framing
    show: str | None
    is_attempt: bool

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that go with the box in each of a `Detector`'s methods."""
        return {"cropped": self.framing.cropped, "box_format": self.framing.box_format}


def overloaded() -> HTTPException:
    return HTTPException(503, "the service is busy; try again shortly", {"Retry-After": "1"})


class _WholeFormParser(MultiPartParser):
    """Starlette's own drops a last field that no boundary closes, and that may be the box."""

    is_whole = False

    def on_end(self) -> None:
        self.is_whole = True

    async def parse(self) -> FormData:
        form = await super().parse()
        if not self.is_whole:
            await form.close()
            raise MultiPartException("it has no closing boundary")
        return form


class Receiver:
    """Bounds the memory of all uploads by the bytes that have arrived, so that a slow caller keeps nobody out."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._free_bytes = limits.num_places * limits.max_upload_bytes

    @asynccontextmanager
    async def receive(self, request: Request, is_attempt: bool) -> AsyncIterator[Upload]:
        """Yield a request's upload. Its bytes count against the bound until the block ends."""
        received = 0

        async def chunks() -> AsyncGenerator[bytes, None]:
            nonlocal received
            async for chunk in request.stream():
                received += len(chunk)
                self._free_bytes -= len(chunk)
                self._check_size(received)
                if self._free_bytes < 0:
                    raise overloaded()
                yield chunk

        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            yield await _read_upload(await self._read_form(request, chunks(), is_attempt), is_attempt)
        finally:
            self._free_bytes += received

    async def _read_form(self, request: Request, chunks: AsyncGenerator[bytes, None], is_attempt: bool) -> FormData:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, "send the picture as multipart/form-data, in the field file")
        if request.query_params:
            raise HTTPException(422, f"the URL takes no parameter; send {_NAMES} as fields of the form")
        max_files = self._limits.max_frames if is_attempt else 1
        parser = _WholeFormParser(request.headers, chunks, max_files=max_files, max_fields=len(PICTURE_FIELDS))
        parser.spool_max_size = self._limits.max_upload_bytes
        try:
            async with asyncio.timeout(self._limits.upload_timeout):
                return await parser.parse()
        except TimeoutError as error:
            cause = f"the upload took more than {self._limits.upload_timeout:g} s"
            raise HTTPException(408, cause, {"Connection": "close"}) from error
        except MultiPartException as error:
            if error.message.startswith("Too many files"):
                if is_attempt:
                    raise HTTPException(413, f"the attempt has more than {max_files} frames; give fewer") from error
                raise HTTPException(400, "the form holds several files; send frames to /v1/attempt") from error
            raise HTTPException(400, f"the form cannot be read: {error.message}") from error
        except ClientDisconnect as error:
            raise HTTPException(400, "the upload was cut off") from error

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_upload_bytes:
            raise HTTPException(413, f"the upload is over the limit of {self._limits.max_upload_mb:g} MB")


async def _read_upload(form: FormData, is_attempt: bool) -> Upload:
    try:
        files = [each for each in form.getlist("file") if isinstance(each, UploadFile)]
        if not files or len(files) < len(form.getlist("file")):
            raise HTTPException(422, "the field file must be an uploaded picture; a URL or a path is never opened")
        # A mistyped box that was ignored would let the matcher and the detector look at different faces.
        for name in form:
            if name != "file" and (name not in PICTURE_FIELDS or len(form.getlist(name)) > 1):
                raise HTTPException(422, f"the field {name!r:.40} is unknown or repeated; the fields are {_NAMES}")
        if (show := form.get("show")) not in (None, *_SHOWS):
            raise HTTPException(422, "the field show must be picture or evidence")
        cropped = _BOOLEANS.get(str(form.get("cropped", "false")).lower())
        if cropped is None:
            raise HTTPException(422, "the field cropped must be true or false")
        box = parse_box(str(form["box"])) if "box" in form else None
        framing = Framing(box, cropped, form.get("box_format", "xywh"))  # type: ignore[arg-type]
        path = files[0].filename if len(files) == 1 else None
        return Upload(path, [await file.read() for file in files], framing, show and str(show), is_attempt)
    except SPLUADError as error:
        raise HTTPException(422, f"{error!s:.200}") from error
    finally:
        await form.close()
