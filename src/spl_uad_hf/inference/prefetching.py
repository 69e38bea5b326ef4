"""Decode the next batch while the model runs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches_ahead(items: Iterator[T], size: int) -> Iterator[list[T]]:
    """Yield batches of `items`, and draw the next one in a thread while the caller works on this one."""
    with ThreadPoolExecutor(max_workers=1) as pool:
        pending = pool.submit(list, islice(items, size))
        while batch := pending.result():
            pending = pool.submit(list, islice(items, size))
            yield batch
