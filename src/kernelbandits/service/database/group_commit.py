"""Group commit: requests that arrive during one write to disk share the next."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from kernelbandits.service.errors import RequestError

# A commit takes no further request once it has this many items. Higher amortizes the sync over
# more items, and delays the first of them.
TARGET_BATCH_SIZE = 1024
MAX_QUEUED_ITEM_COUNT = 16_384


class GroupCommit[Item, Result]:
    """Calls `write` on its own thread, one batch at a time. A single request does not wait.

    The attributes that end in `_time` are values of `time.monotonic`, for the health check.
    """

    def __init__(self, write: Callable[[list[Item]], Sequence[Result]]) -> None:
        self.last_success_time = self.last_failure_time = -math.inf
        self.write_start_time = math.inf  # of the write in progress
        self._write = write
        self._executor = ThreadPoolExecutor(1, "commit")
        self._queue: deque[tuple[Sequence[Item], asyncio.Future[list[Result]]]] = deque()
        self._queued_item_count = 0
        self._task: asyncio.Task[None] | None = None

    async def submit(self, items: Sequence[Item]) -> list[Result]:
        """Return the result of each item, once all are committed together."""
        if self._queued_item_count >= MAX_QUEUED_ITEM_COUNT:
            raise RequestError("unavailable", "too many requests are queued for the database")
        future = asyncio.get_running_loop().create_future()
        self._queue.append((items, future))
        self._queued_item_count += len(items)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return await future

    def close(self) -> None:
        self._executor.shutdown()

    async def _drain_queue(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue:
            batch: list[Item] = []
            requests = []
            while self._queue and len(batch) < TARGET_BATCH_SIZE:
                requests.append(self._queue.popleft())
                batch += requests[-1][0]
            self._queued_item_count -= len(batch)
            self.write_start_time = time.monotonic()
            try:
                results = iter(await loop.run_in_executor(self._executor, self._write, batch))
            except Exception as error:
                self.last_failure_time = time.monotonic()
                for _, future in requests:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                self.last_success_time = time.monotonic()
                for items, future in requests:
                    request_results = [*islice(results, len(items))]
                    if not future.cancelled():
                        future.set_result(request_results)
            self.write_start_time = math.inf
