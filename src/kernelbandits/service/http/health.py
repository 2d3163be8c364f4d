"""The health check, which responds in bounded time whatever the database does."""

import asyncio
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from kernelbandits.service.background import BackgroundTasks
from kernelbandits.service.database.status import LogStatus, probe_writes, read_statuses
from kernelbandits.service.errors import RequestError
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.http.messages import HealthResponse
from kernelbandits.service.registry import ExperimentRegistry

# Longer tolerates a slower database, and reports a failure or a recovery later.
HEALTH_TIMEOUT_SECONDS = 2.0
_PROBE_INTERVAL_SECONDS = 1.0


class HealthCheck:
    def __init__(self, registry: ExperimentRegistry, tasks: BackgroundTasks) -> None:
        self._registry = registry
        self._tasks = tasks
        # Its own thread: requests that wait on the database may occupy all the shared ones.
        self._executor = ThreadPoolExecutor(1, "health")
        self._last_probe_time = -math.inf

    async def check(self, experiments: Sequence[Experiment]) -> HealthResponse:
        """The counts are summed over `experiments`."""
        commits, start_time = self._registry.commits, time.monotonic() - HEALTH_TIMEOUT_SECONDS
        if commits.last_failure_time > max(commits.last_success_time, start_time):
            raise RequestError("unavailable", "the last write to the database failed")
        if commits.write_start_time < start_time:
            raise RequestError("unavailable", "a write to the database is blocked")
        try:
            async with asyncio.timeout(HEALTH_TIMEOUT_SECONDS):
                loop = asyncio.get_running_loop()
                by_id = await loop.run_in_executor(self._executor, self._probe_database)
        except TimeoutError:
            raise RequestError("unavailable", "the database does not respond") from None
        statuses = [by_id[experiment.id] for experiment in experiments]
        return HealthResponse(
            status="not learning" if any(map(self._tasks.is_failing, experiments)) else "ok",
            model=max(experiment.decider.version for experiment in experiments),
            learner=any(experiment.is_leader for experiment in experiments),
            decisions=sum(status.totals.stored_decision_count for status in statuses),
            rewards=sum(status.totals.stored_reward_count for status in statuses),
            learnt=sum(max(status.totals.outcome_count - status.backlog, 0) for status in statuses),
        )

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _probe_database(self) -> dict[int, LogStatus]:
        last_write_time = max(self._registry.commits.last_success_time, self._last_probe_time)
        if time.monotonic() - last_write_time > _PROBE_INTERVAL_SECONDS:
            probe_writes(self._registry.database)
            self._last_probe_time = time.monotonic()
        return read_statuses(self._registry.database)
