"""Find the faces of many files as prediction does, on every core, and never twice for the same content."""

import functools
import hashlib
import json
import sqlite3
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict

import datasets
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from tqdm.auto import tqdm

from spl_uad_hf.cores import count_cores
from spl_uad_hf.data.listing import Entry, Listing, Region
from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.data.regions import face_in
from spl_uad_hf.data.rows import Search
from spl_uad_hf.errors import DataError, MediaError
from spl_uad_hf.media.boxes import Box, clamp_box, outline, whole_picture
from spl_uad_hf.media.crops import crop_region
from spl_uad_hf.media.faces import FaceFinder, choose_detector
from spl_uad_hf.media.files import is_video
from spl_uad_hf.media.gate import Examination, Framing, Still, examine, examine_reduced
from spl_uad_hf.media.pictures import PictureHeader, describe_picture, read_reduced
from spl_uad_hf.media.videos import MAX_VIDEO_BYTES, read_frames
from spl_uad_hf.storage import atomic_file, private_folder
from spl_uad_hf.text import seconds_between_updates

FORMAT_VERSION = 1  # Of the folder. Findings are retired by their key, so that no folder is left behind unclosed.
_SECONDS_BETWEEN_WRITES = 1.0
_SECONDS_TO_WAIT_FOR_OTHERS = 120.0
VIDEO = "video"
CLAMPED = "clamped"
DISCARDED = "discarded"
FACELESS = "faceless"
KEPT_FACE_WIDTHS = 9  # Of a video's frame: the face, and four widths on each side.
_QUEUED_PER_WORKER = 8


def cache_folder(options: DataOptions) -> Path:
    """Return the folder of frames, embedded files and rows, which its owner alone can enter."""
    base = Path(options.cache_dir or Path(datasets.config.HF_DATASETS_CACHE) / "spl_uad_hf")
    return private_folder(base.expanduser().absolute() / f"v{FORMAT_VERSION}")


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class FileCache:
    """Strings by key, in an SQLite file that threads and processes may share."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()
        self._unwritten: dict[str, str] = {}
        self._written_at = time.monotonic()

    def get(self, key: str) -> str | None:
        with self._lock:
            if key in self._unwritten:
                return self._unwritten[key]
            found = self._connection.execute("SELECT value FROM known WHERE key = ?", (key,)).fetchall()
        return found[0][0] if found else None

    def put(self, key: str, value: str) -> None:
        with self._lock:
            self._unwritten[key] = value
            if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
                self.flush()

    def flush(self) -> None:
        with self._lock, self._connection:
            self._connection.executemany("REPLACE INTO known VALUES (?, ?)", self._unwritten.items())
            self._unwritten.clear()
            self._written_at = time.monotonic()


@contextmanager
def open_cache(folder: Path) -> Iterator[FileCache]:
    """Open the cache, and keep what was learnt even when the block is interrupted."""
    path = folder / "files.sqlite"
    try:
        with closing(
            sqlite3.connect(path, timeout=_SECONDS_TO_WAIT_FOR_OTHERS, check_same_thread=False)
        ) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS known (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
            cache = FileCache(connection)
            try:
                yield cache
            finally:
                cache.flush()
    except sqlite3.Error as error:
        raise DataError(
            f"The cache {path} cannot be used: {error}. Delete it, or choose another --cache_dir."
        ) from error


class StoredFrame(TypedDict):
    """Where a frame's pixels are (None for the listed file itself), the scene in them, and its faces in that."""

    file: str | None
    scene: Box
    boxes: list[Box]


class Findings(TypedDict, total=False):
    """The columns of a row that come from its file's content."""

    face_found: bool
    box_listed: bool
    examination: str
    error: str
    box_repair: str | None
    format: str
    width: int
    height: int
    frames: list[StoredFrame]


def examine_file(file: Path, search: Search, finder: FaceFinder, frames_folder: Path) -> Findings:
    """Find a file's faces, and keep a video's frames in `frames_folder`. `search.box` is as listed."""
    header = None if is_video(file) else describe_picture(file)
    with_face, without = list[StoredFrame](), list[StoredFrame]()
    for number, (still, found, box) in enumerate(_examined(file, header, search, finder)):
        scene, pixels = found.scene, found.scene.cut(still.picture)
        listed = box and clamp_box(still.from_input(box).shifted(-scene.x, -scene.y), pixels)
        boxes = [face for face, _ in found.faces] or [listed or whole_picture(pixels)]
        frame = StoredFrame(file=None, scene=still.to_input(scene), boxes=list(map(still.to_input, boxes)))
        if not header and (found.faces or not with_face):
            frame = _keep_frame(pixels, boxes, frames_folder / f"{number}.png")
        (with_face if found.faces else without).append(frame)
    is_moved = box and search.box and any(abs(kept - given) > 1 for kept, given in zip(box, search.box, strict=True))
    is_one_picture = header and header.num_pictures == 1
    examination: dict[str, object] = {"found": found} if is_one_picture else {"search": search._replace(box=box)}
    return Findings(
        face_found=len(with_face) >= len(without),
        box_listed=bool(box),
        box_repair=CLAMPED if is_moved else None if box or search.box is None else DISCARDED,
        format=header.format if header else VIDEO,
        width=still.outline.shape[1],
        height=still.outline.shape[0],
        examination=json.dumps(examination | ({"reduction": still.reduction.factor} if still.reduction else {})),
        frames=with_face or without,
    )


def _examine_region(file: Path, region: Region, search: Search, finder: FaceFinder, frames_folder: Path) -> Findings:
    pixels = read_reduced(file, finder.find, 1).pixels
    if box := face_in(region, pixels, finder):
        return examine_file(file, search._replace(box=box), finder, frames_folder)
    # Neither the region itself, which may be a dark phone, nor another face of the picture may get its label.
    scene = whole_picture(pixels)
    return Findings(
        face_found=False,
        box_listed=False,
        box_repair=FACELESS,
        format=describe_picture(file).format,
        width=scene.width,
        height=scene.height,
        examination=json.dumps({"found": Examination(scene, [])}),
        frames=[StoredFrame(file=None, scene=scene, boxes=[scene])],
    )


def _examined(
    file: Path, header: PictureHeader | None, search: Search, finder: FaceFinder
) -> Iterator[tuple[Still, Examination, Box | None]]:
    """Yield a video's kept frames or a file's first picture, each with what is usable of the listed box."""
    if not header:
        for picture in read_frames(file, search.num_frames):
            box = clamp_box(search.box, picture) if search.box else None
            yield Still(picture), examine(Still(picture), Framing(box, search.cropped), finder), box
        return

    def read(max_reduction: int) -> list[Still]:
        pixels, _, reduction = read_reduced(file, finder.find, max_reduction)
        return [Still(pixels, reduction=reduction)]

    box = clamp_box(search.box, outline(header.width, header.height)) if search.box else None
    for still, found in examine_reduced(read, Framing(box, search.cropped), finder):
        yield still, found, box


def _keep_frame(picture: NDArray[np.uint8], faces: list[Box], target: Path) -> StoredFrame:
    regions = faces + [crop_region(picture, face, KEPT_FACE_WIDTHS) for face in faces]
    left, top = min(region.x for region in regions), min(region.y for region in regions)
    right = max(region.x + region.width for region in regions)
    bottom = max(region.y + region.height for region in regions)
    with atomic_file(target) as partial:
        Image.fromarray(picture[top:bottom, left:right]).save(partial, "PNG", compress_level=1)
    scene = Box(0, 0, right - left, bottom - top)
    return StoredFrame(file=str(target), scene=scene, boxes=[face.shifted(-left, -top) for face in faces])


class Sample(NamedTuple):
    """An entry and what its file holds. `findings` stays JSON, which takes far less memory than dicts."""

    listing: Listing
    entry: Entry
    digest: str | None = None  # None where the file is unreadable.
    findings: str = ""  # Empty until its faces are looked for.


def prepare(
    listing: Listing, entries: Sequence[Entry], options: DataOptions, *, find_faces: bool = True
) -> list[Sample]:
    """Return a sample for each entry, in order. An unreadable file gives a sample with an error.

    Without `find_faces`, a sample may have its digest alone.
    """
    folder = cache_folder(options)
    (folder / "locks").mkdir(parents=True, exist_ok=True)
    workers = options.preprocessing_num_workers or count_cores()
    turn = _Turn(folder / "locks" / short_hash(listing.root, listing.name))
    with closing(turn), open_cache(folder) as cache:
        pool = ThreadPoolExecutor(workers)
        try:
            sample = functools.partial(_Examiner(listing, options, cache, turn).sample, find_faces=find_faces)
            description = f"{'Finding faces in' if find_faces else 'Reading'} {listing.name!r}"
            return list(_with_progress(_map_in_order(pool, sample, entries, workers), description, len(entries)))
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

    def sample(self, entry: Entry, find_faces: bool) -> Sample:
        if entry.examined:
            return Sample(self.listing, entry, *entry.examined)
        entry = self.listing.complete(entry) if self.listing.complete else entry
        file = self.listing.locate(entry)
        try:
            digest = self._digest(file)
            return Sample(self.listing, entry, digest, self._findings(file, digest, entry) if find_faces else "")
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

    def _findings(self, file: Path, digest: str, entry: Entry) -> str:
        key = short_hash(digest, entry.region or entry.box, self.settings)
        known = self.turn.look_up(lambda: self.cache.get(key))
        if known and all(Path(frame["file"]).exists() for frame in json.loads(known)["frames"] if frame["file"]):
            return known
        how = self.search._replace(box=entry.box), self.finder, self.frames_folder / key[:2] / key
        findings = json.dumps(_examine_region(file, entry.region, *how) if entry.region else examine_file(file, *how))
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
