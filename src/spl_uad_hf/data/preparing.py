"""Examine many files on every core, each at most once."""

import functools
import hashlib
import json
import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from tqdm.auto import tqdm

from spl_uad_hf.data.cache import FileCache, cache_folder, open_cache, short_hash
from spl_uad_hf.data.examining import Findings, examine
from spl_uad_hf.data.listing import Entry, Listing
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.faces import FINDER_VERSION, FaceFinder

_QUEUED_PER_WORKER = 8


class Sample(NamedTuple):
    """An entry and what its file holds. `findings` stays JSON, which takes a fifth of the memory."""

    listing: Listing
    entry: Entry
    digest: str | None
    findings: str

    @property
    def readable(self) -> bool:
        return "error" not in json.loads(self.findings)


def prepare(listing: Listing, entries: Sequence[Entry], options: DataOptions) -> list[Sample]:
    """Return a sample for each entry, in order. An unreadable file gives a sample with an error."""
    folder = cache_folder(options)
    (folder / "locks").mkdir(parents=True, exist_ok=True)
    workers = options.preprocessing_num_workers or _count_cores()
    # The processes of one job wait here for the first, and then find everything cached.
    with FileLock(folder / "locks" / short_hash(listing.root, listing.name)), open_cache(folder) as cache:
        pool = ThreadPoolExecutor(workers)
        try:
            samples = _Preparation(listing, options, cache, pool, workers * _QUEUED_PER_WORKER).run(entries)
            progress = tqdm(samples, f"Finding faces in {listing.name!r}", len(entries), unit=" files", delay=1)
            return list(progress)
        finally:
            pool.shutdown(cancel_futures=True)


def file_signature(file: Path) -> str:
    """Return a key that changes whenever the file does. Unlike the time of modification, ctime cannot be set back."""
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise MediaError("it is not a file")
    return short_hash(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class _Preparation:
    """The workers find faces. The calling thread hashes files and is the only one to use the cache."""

    def __init__(
        self, listing: Listing, options: DataOptions, cache: FileCache, pool: ThreadPoolExecutor, queue_length: int
    ) -> None:
        self.listing, self.options, self.cache, self.pool = listing, options, cache, pool
        self.queue_length = queue_length
        self.frames_folder = cache_folder(options) / "frames"
        detector = Path(options.face_detector)
        finder = FINDER_VERSION, file_signature(detector.absolute()) if detector.is_file() else options.face_detector
        self.settings = None if options.cropped else finder, options.num_frames, str(self.frames_folder)

    @functools.cached_property
    def finder(self) -> FaceFinder | None:
        return None if self.options.cropped else FaceFinder(self.options.face_detector)

    def run(self, entries: Sequence[Entry]) -> Iterator[Sample]:
        queue: deque[tuple[Entry, str | None, str | Future[Findings]]] = deque()
        for listed in entries:
            entry = self.listing.complete(listed) if self.listing.complete else listed
            queue.append((entry, *(entry.examined or self._start(entry))))
            while queue and (len(queue) > self.queue_length or _is_ready(queue[0][2])):
                yield self._finish(*queue.popleft())
        while queue:
            yield self._finish(*queue.popleft())

    def _start(self, entry: Entry) -> tuple[str | None, str | Future[Findings]]:
        file = self.listing.locate(entry)
        try:
            digest = self._digest(file)
        except FileNotFoundError:
            return None, _failure("the file does not exist")
        except (OSError, ValueError, MediaError) as error:
            return None, _failure(getattr(error, "strerror", None) or str(error))
        key = self._key(entry, digest)
        known = self.cache.get(key)
        if known and all(Path(frame["file"]).exists() for frame in json.loads(known)["frames"] if frame["file"]):
            return digest, known
        frames_folder = self.frames_folder / key[:2] / key
        return digest, self.pool.submit(examine, file, entry.box, self.finder, self.options.num_frames, frames_folder)

    def _finish(self, entry: Entry, digest: str | None, outcome: str | Future[Findings]) -> Sample:
        if isinstance(outcome, str):
            return Sample(self.listing, entry, digest, outcome)
        try:
            findings = json.dumps(outcome.result(), separators=(",", ":"))
        except MediaError as error:
            # Not cached: the cause may pass.
            return Sample(self.listing, entry, digest, _failure(str(error)))
        self.cache.put(self._key(entry, digest), findings)
        return Sample(self.listing, entry, digest, findings)

    def _key(self, entry: Entry, digest: str | None) -> str:
        return short_hash(digest, entry.box, self.settings)

    def _digest(self, file: Path) -> str:
        signature = file_signature(file)
        if (digest := self.cache.get(signature)) is None:
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()[:32]
            self.cache.put(signature, digest)
        return digest


def _is_ready(outcome: str | Future[Findings]) -> bool:
    return isinstance(outcome, str) or outcome.done()


def _failure(cause: str) -> str:
    return json.dumps(Findings(face_found=False, error=cause, frames=[]))


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
