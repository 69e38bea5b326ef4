"""Judge uploads off the event loop, a few at a time, from a bounded queue."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fastapi import HTTPException, Request

from spl_uad_hf.errors import MediaError
from spl_uad_hf.inference.detector import Detector
from spl_uad_hf.inference.prediction import Prediction
from spl_uad_hf.media.choosing import faces_to_judge
from spl_uad_hf.media.pictures import describe_picture, read_picture
from spl_uad_hf.serving.settings import Limits
from spl_uad_hf.serving.uploads import Upload, overloaded


class Judge:
    """Gives each upload a turn with the detector."""

    def __init__(self, detector: Detector, limits: Limits) -> None:
        self._detector, self._limits = detector, limits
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
            async with self._turns:
                # Under overload, work for callers who gave up would keep the queue full.
                if await request.is_disconnected():
                    raise overloaded()
                prediction = await asyncio.wrap_future(self._threads.submit(self._predict, upload))
        finally:
            self.num_admitted -= 1
        return replace(prediction, path=upload.name)

    def _predict(self, upload: Upload) -> Prediction:
        # The upload is checked here, so that an error from the detector is the service's own fault.
        try:
            _, width, height = describe_picture(upload.content)
            if width * height > (limit := self._limits.max_megapixels) * 1e6:
                raise HTTPException(413, f"the picture is {width} x {height}, over the limit of {limit:g} megapixels")
            picture = read_picture(upload.content)
            if upload.box is not None or upload.cropped:
                faces_to_judge(picture, upload.box, upload.cropped, self._detector.finder)
        except MediaError as error:
            raise HTTPException(422, str(error)) from error
        prediction = self._detector.predict(picture, upload.box, cropped=upload.cropped)
        if prediction.error:
            raise HTTPException(500, prediction.error)
        return prediction
