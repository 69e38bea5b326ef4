"""Judge uploads off the event loop, a few at a time, from a bounded queue."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fastapi import HTTPException, Request

from spl_uad_hf.errors import LimitError, MediaError
from spl_uad_hf.inference.detector import Detector
from spl_uad_hf.inference.prediction import NO_FINITE_SCORE, Prediction
from spl_uad_hf.inference.runtimes import OnnxRuntime
from spl_uad_hf.media.attempts import check_attempt
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.pictures import describe_picture
from spl_uad_hf.serving.settings import Limits
from spl_uad_hf.serving.showing import Shown, show
from spl_uad_hf.serving.uploads import Upload, overloaded


class Judge:
    """Gives each upload a turn with the detector."""

    def __init__(self, detector: Detector, limits: Limits) -> None:
        self._detector, self._limits = detector, limits
        if isinstance(detector.runtime, OnnxRuntime):
            detector.runtime.settle()
        self._turns = asyncio.Semaphore(limits.concurrency)
        # Always the same few threads, since each keeps its own face finder and its own heap.
        self._threads = ThreadPoolExecutor(limits.concurrency, "judge")
        self._checkers = ThreadPoolExecutor(limits.concurrency, "check")
        self.num_admitted = 0

    def require_room(self) -> None:
        if self.num_admitted >= self._limits.num_places:
            raise overloaded()

    async def judge(self, upload: Upload, request: Request) -> tuple[Prediction, Shown | None]:
        self.require_room()
        self.num_admitted += 1
        # The body has been read, so the only message left is that the caller is gone.
        leaving = asyncio.ensure_future(request.receive())
        try:
            # What is past a limit waits for no turn.
            await asyncio.wrap_future(self._checkers.submit(_check_headers, upload, self._limits))
            async with self._turns:
                # Under overload, work for callers who gave up would keep the queue full.
                if leaving.done():
                    raise overloaded()
                return await asyncio.wrap_future(self._threads.submit(self._predict, upload))
        except MediaError as error:
            raise HTTPException(413 if isinstance(error, LimitError) else 422, str(error)) from error
        finally:
            leaving.cancel()
            self.num_admitted -= 1

    def _predict(self, upload: Upload) -> tuple[Prediction, Shown | None]:
        detector, box = self._detector, upload.framing.box
        if upload.is_attempt:
            prediction = detector.predict_attempt(upload.files, box, limits=self._limits.of_attempt, **upload.options)
        else:
            prediction = detector.predict(upload.files[0], box, **upload.options)
        if prediction.error:
            raise HTTPException(500 if prediction.error == NO_FINITE_SCORE else 422, prediction.error)
        return replace(prediction, path=upload.name), show(upload, prediction, detector) if upload.show else None


def _check_headers(upload: Upload, limits: Limits) -> None:
    """Raise `MediaError` for what can be refused without decoding."""
    if upload.is_attempt:
        return check_attempt(upload.files, limits.of_attempt)
    if is_video(upload.files[0]):
        raise MediaError("the file is a video; send it to /v1/attempt")
    header = describe_picture(upload.files[0])
    if header.total_pixels > limits.max_megapixels * 1e6:
        pictures = (
            "the picture is" if header.num_pictures == 1 else f"the file holds {header.num_pictures} pictures of"
        )
        raise LimitError(
            f"{pictures} {header.width} x {header.height}, over the limit of {limits.max_megapixels:g} megapixels"
        )
