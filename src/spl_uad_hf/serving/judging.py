"""Judge uploads off the event loop, a few at a time, from a bounded queue."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fastapi import HTTPException, Request

from spl_uad_hf.errors import MediaError
from spl_uad_hf.inference.detector import Detector
from spl_uad_hf.inference.prediction import NO_FINITE_SCORE, Prediction
from spl_uad_hf.inference.runtimes import OnnxRuntime
from spl_uad_hf.media.pictures import describe_picture
from spl_uad_hf.serving.settings import Limits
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
        self.num_admitted = 0

    def require_room(self) -> None:
        if self.num_admitted >= self._limits.num_places:
            raise overloaded()

    async def judge(self, upload: Upload, request: Request) -> Prediction:
        self.require_room()
        self.num_admitted += 1
        try:
            await request.is_disconnected()  # After a large upload, the server reads on only once it is asked.
            async with self._turns:
                # Under overload, work for callers who gave up would keep the queue full.
                if await request.is_disconnected():
                    raise overloaded()
                prediction = await asyncio.wrap_future(self._threads.submit(self._predict, upload))
        finally:
            self.num_admitted -= 1
        return replace(prediction, path=upload.name)

    def _predict(self, upload: Upload) -> Prediction:
        try:
            header, limit = describe_picture(upload.content), self._limits.max_megapixels
        except MediaError as error:
            raise HTTPException(422, str(error)) from error
        if header.total_pixels > limit * 1e6:
            pictures = (
                "the picture is" if header.num_pictures == 1 else f"the file holds {header.num_pictures} pictures of"
            )
            raise HTTPException(
                413, f"{pictures} {header.width} x {header.height}, over the limit of {limit:g} megapixels"
            )
        framing = upload.framing
        prediction = self._detector.predict(
            upload.content, framing.box, cropped=framing.cropped, box_format=framing.box_format
        )
        if prediction.error:
            raise HTTPException(500 if prediction.error == NO_FINITE_SCORE else 422, prediction.error)
        return prediction
