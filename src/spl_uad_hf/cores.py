"""The one policy for threads. A lone input spreads the model over every core. Many inputs get a core each."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
MAX_WORKERS = 16  # Each holds a decoded picture, and more would only wait for Python's lock.

_busy: set[int] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_busy.clear)


def count_cores() -> int:
    """Return `OMP_NUM_THREADS`, or else how many cores this process may use, within its container's CPU limit."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """The limit in cores of each control group above this process. A container sees its own as the root."""
    try:
        groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for group in {above for own in groups for above in (own, *own.parents)}:
        version_1 = [CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([CGROUPS / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # No limit is written "max" or -1.
                quota, period = (int(word) for file in files for word in file.read_text().split())
                if quota > 0:
                    yield quota / period


@contextmanager
def working() -> Iterator[None]:
    """Count this thread as busy with an input."""
    thread = threading.get_ident()
    is_outermost = thread not in _busy
    _busy.add(thread)
    try:
        yield
    finally:
        if is_outermost:
            _busy.discard(thread)


def count_busy() -> int:
    return len(_busy)


def in_parallel(job: Callable[[Item], Outcome], items: Iterable[Item], ahead: int = 0) -> Iterator[Outcome]:
    """Like `map`, on a thread a core. It takes two items a thread in advance, or `ahead` if that is more.

    If `items` raises, the outcomes of what it gave before still come first.
    """

    def work(item: Item) -> Outcome:
        with working():
            return job(item)

    workers, remaining, failure = min(count_cores(), MAX_WORKERS), iter(items), None
    pool, pending = ThreadPoolExecutor(workers, "spl-uad"), deque[Future[Outcome]]()
    try:
        while True:
            try:
                with working():
                    item = next(remaining)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append(pool.submit(work, item))
            while pending and (pending[0].done() or len(pending) > max(2 * workers, ahead)):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure
