"""What is known about each file, kept so that no face is looked for twice."""

import hashlib
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import datasets

from spl_uad_hf.data.options import DataOptions
from spl_uad_hf.errors import DataError
from spl_uad_hf.storage import private_folder

FORMAT_VERSION = 1
_SECONDS_BETWEEN_WRITES = 1.0
_SECONDS_TO_WAIT_FOR_OTHERS = 120.0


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
