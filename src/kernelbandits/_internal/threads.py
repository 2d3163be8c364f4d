"""Threads for compiled loops. Blocks have a fixed size, so no result depends on the count."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numba
from threadpoolctl import ThreadpoolController


def map_blocks[Result](
    function: Callable[[int, int], Result], item_count: int, block_size: int
) -> list[Result]:
    """Call `function(start, stop)` on consecutive blocks of `range(item_count)`, keeping the order.

    NUMBA_NUM_THREADS sets the number of threads. A single block runs in the calling thread.
    """
    starts = range(0, item_count, block_size)
    spans = [(start, min(start + block_size, item_count)) for start in starts]
    thread_count = min(numba.config.NUMBA_NUM_THREADS, len(spans))  # type: ignore[attr-defined]
    if thread_count <= 1:
        return [function(*span) for span in spans]
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(lambda span: function(*span), spans))


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


class _BlasLimit:
    """The limit is global to the process: the first block sets it, and the last restores it."""

    def __init__(self) -> None:
        self._block_count = 0
        self._limiter: Any = None
        self.reset_lock()

    def reset_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._block_count:
                self._limiter = _get_controller().limit(limits=1, user_api="blas")
            self._block_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._block_count -= 1
            if not self._block_count:
                self._limiter.restore_original_limits()


_blas_limit = _BlasLimit()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.reset_lock)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, so that results on small matrices are reproducible.

    Blocks may nest, and may overlap in different threads.
    """
    return _blas_limit
