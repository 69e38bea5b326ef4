"""Examine many files on every core, each at most once."""

import hashlib
import json
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from tqdm.auto import tqdm

from spl_uad_hf.data.cache import FileCache, cache_folder, open_cache, short_hash
from spl_uad_hf.data.examining import Findings, examine_file
from spl_uad_hf.data.listing import Entry, ListedBox, Listing
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.rows import Search
from spl_uad_hf.errors import MediaError
from spl_uad_hf.media.faces import FaceFinder, choose_detector
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.pictures import describe_picture
from spl_uad_hf.media.videos import MAX_VIDEO_BYTES, read_frames
from spl_uad_hf.progress import seconds_between_updates

_QUEUED_PER_WORKER = 8


class Sample(NamedTuple):
    """An entry and what its file holds. `findings` stays JSON, which takes far less memory than dicts."""

    listing: Listing
    entry: Entry
    digest: str | None  # None where the file is unreadable.
    findings: str


def prepare(listing: Listing, entries: Sequence[Entry], options: DataOptions) -> list[Sample]:
    """Return a sample for each entry, in order. An unreadable file gives a sample with an error."""
    folder = cache_folder(options)
    (folder / "locks").mkdir(parents=True, exist_ok=True)
    workers = options.preprocessing_num_workers or _count_cores()
    turn = _Turn(folder / "locks" / short_hash(listing.root, listing.name))
    with closing(turn), open_cache(folder) as cache:
        pool = ThreadPoolExecutor(workers)
        try:
            samples = _map_in_order(pool, _Examiner(listing, options, cache, turn).sample, entries, workers)
            return list(_with_progress(samples, f"Finding faces in {listing.name!r}", len(entries)))
        finally:
            pool.shutdown(cancel_futures=True)


def file_signature(file: Path) -> str:
    """Return a key that changes whenever the file does. Unlike the time of modification, ctime cannot be set back."""
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise MediaError("it is not a file")
    return short_hash(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class _Turn:
    """Taken at the first miss of the cache. Other processes wait for it only if they miss too, and then hit."""

    def __init__(self, path: Path) -> None:
        self._lock, self._threads = FileLock(path, thread_local=False), threading.Lock()

    def look_up(self, find: Callable[[], str | None]) -> str | None:
        if (known := find()) is not None:
            return known
        with self._threads:
            if not self._lock.is_locked:
                self._lock.acquire()
        return find()

    def close(self) -> None:
        self._lock.release()


class _Examiner:
    """Answers from the cache where it can: first a file's digest, then the findings for that content."""

    def __init__(self, listing: Listing, options: DataOptions, cache: FileCache, turn: _Turn) -> None:
        self.listing, self.cache, self.turn = listing, cache, turn
        self.search = Search(choose_detector(options.face_detector), None, options.cropped, options.num_frames)
        self.finder, self.frames_folder = FaceFinder(self.search.detector), cache_folder(options) / "frames"
        self.settings = self.finder.identity, self.search, str(self.frames_folder)

    def sample(self, entry: Entry) -> Sample:
        if entry.examined:
            return Sample(self.listing, entry, *entry.examined)
        entry = self.listing.complete(entry) if self.listing.complete else entry
        file = self.listing.locate(entry)
        try:
            digest = self._digest(file)
            return Sample(self.listing, entry, digest, self._findings(file, digest, entry.box))
        except MediaError as error:
            # Not cached: the cause may pass.
            return Sample(self.listing, entry, None, _failure(str(error)))

    def _digest(self, file: Path) -> str:
        try:
            signature = file_signature(file)
            if (digest := self.turn.look_up(lambda: self.cache.get(signature))) is None:
                _refuse_oversized(file)
                with file.open("rb") as content:
                    digest = hashlib.file_digest(content, "sha256").hexdigest()[:32]
                self.cache.put(signature, digest)
        except FileNotFoundError as error:
            raise MediaError("the file does not exist") from error
        except (OSError, ValueError) as error:
            raise MediaError(getattr(error, "strerror", None) or str(error)) from error
        return digest

    def _findings(self, file: Path, digest: str, box: ListedBox | None) -> str:
        key = short_hash(digest, box, self.settings)
        known = self.turn.look_up(lambda: self.cache.get(key))
        if known and all(Path(frame["file"]).exists() for frame in json.loads(known)["frames"] if frame["file"]):
            return known
        findings = json.dumps(
            examine_file(file, self.search._replace(box=box), self.finder, self.frames_folder / key[:2] / key)
        )
        self.cache.put(key, findings)
        return findings


def _refuse_oversized(file: Path) -> None:
    """Let the decoders refuse a file that is past their limits, before all of it is read for its digest."""
    if not is_video(file):
        describe_picture(file)
    elif file.stat().st_size > MAX_VIDEO_BYTES:
        next(read_frames(file, 1))


def _map_in_order(
    pool: ThreadPoolExecutor, function: Callable[[Entry], Sample], entries: Sequence[Entry], workers: int
) -> Iterator[Sample]:
    """Like `pool.map`, which would hold a future for every entry at once."""
    queue: deque[Future[Sample]] = deque()
    for entry in entries:
        queue.append(pool.submit(function, entry))
        if len(queue) > workers * _QUEUED_PER_WORKER:
            yield queue.popleft().result()
    yield from (future.result() for future in queue)


def _with_progress(samples: Iterator[Sample], description: str, total: int) -> Iterable[Sample]:
    return tqdm(samples, description, total, unit=" files", mininterval=seconds_between_updates(), delay=1)


def _failure(cause: str) -> str:
    return json.dumps(Findings(face_found=False, error=cause, frames=[]))


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
