"""Read an upload into memory, within limits of size and time. FastAPI's own reading has none, and spools to disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from spl_uad_hf.errors import SPLUADError
from spl_uad_hf.media.boxes import parse_box
from spl_uad_hf.media.gate import Framing
from spl_uad_hf.serving.settings import Limits

FIELDS = {
    "file": {
        "type": "string",
        "format": "binary",
        "description": "A JPEG, PNG, WebP, BMP, TIFF, HEIC or AVIF picture",
    },
    "box": {
        "type": "string",
        "description": "Your own box in the upright picture, which picks the face to judge",
        "examples": ["180,70,95,95"],
    },
    "box_format": {"type": "string", "enum": ["xywh", "xyxy"], "default": "xywh", "description": "The form of box"},
    "cropped": {"type": "boolean", "default": False, "description": "The picture is a face crop already"},
}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Upload(NamedTuple):
    name: str | None
    content: bytes
    framing: Framing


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
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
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
            yield await _read_upload(await self._read_form(request, chunks()))
        finally:
            self._free_bytes += received

    async def _read_form(self, request: Request, chunks: AsyncGenerator[bytes, None]) -> FormData:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, "send the picture as multipart/form-data, in the field file")
        if request.query_params:
            raise HTTPException(422, f"the URL takes no parameter; send {', '.join(FIELDS)} as fields of the form")
        parser = _WholeFormParser(request.headers, chunks, max_files=1, max_fields=len(FIELDS))
        parser.spool_max_size = self._limits.max_upload_bytes
        try:
            async with asyncio.timeout(self._limits.upload_timeout):
                return await parser.parse()
        except TimeoutError as error:
            cause = f"the upload took more than {self._limits.upload_timeout:g} s"
            raise HTTPException(408, cause, {"Connection": "close"}) from error
        except MultiPartException as error:
            raise HTTPException(400, f"the form cannot be read: {error.message}") from error
        except ClientDisconnect as error:
            raise HTTPException(400, "the upload was cut off") from error

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_upload_bytes:
            raise HTTPException(413, f"the upload is over the limit of {self._limits.max_upload_mb:g} MB")


async def _read_upload(form: FormData) -> Upload:
    try:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise HTTPException(422, "the field file must be an uploaded picture; a URL or a path is never opened")
        # A mistyped box that was ignored would let the matcher and the detector look at different faces.
        if strange := [name for name in form if name not in FIELDS or len(form.getlist(name)) > 1]:
            raise HTTPException(
                422, f"the field {strange[0]!r:.40} is unknown or repeated; the fields are {', '.join(FIELDS)}"
            )
        cropped = _BOOLEANS.get(str(form.get("cropped", "false")).lower())
        if cropped is None:
            raise HTTPException(422, "the field cropped must be true or false")
        box = parse_box(str(form["box"])) if "box" in form else None
        return Upload(file.filename, await file.read(), Framing(box, cropped, form.get("box_format", "xywh")))  # type: ignore[arg-type]
    except SPLUADError as error:
        raise HTTPException(422, f"{error!s:.200}") from error
    finally:
        await form.close()
