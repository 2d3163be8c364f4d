"""The server's background tasks. Each has a thread, so that none delays another."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from kernelbandits.service.database.removal import prune_batch
from kernelbandits.service.database.status import read_progress
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.registry import ExperimentRegistry
from kernelbandits.service.scheduler import TrainingScheduler
from kernelbandits.service.training.worker import TrainingWorker

# Shorter reacts sooner to rewards and rollbacks, and costs more transactions.
POLL_SECONDS = 0.2
PRUNE_SECONDS = 1.0
# While requests arrive, a throttled task pauses so as to take about this share of a CPU. Lower
# leaves more to requests, and delays learning by up to `MAX_PAUSE_SECONDS`.
THROTTLED_CPU_SHARE = 0.04
MAX_PAUSE_SECONDS = 10.0
MAX_RETRY_SECONDS = 30.0
STOP_TIMEOUT_SECONDS = 3.0
_SECONDS_PER_DAY = 86_400

logger = logging.getLogger(__name__)


class _Task(NamedTuple):
    name: str
    interval_seconds: float
    run: Callable[[Experiment], bool | None]  # returns True to run again without a pause
    prepare: Callable[[], None] = lambda: None
    is_throttled: bool = True


class BackgroundTasks:
    """Every replica reloads models. An experiment's leader also settles, trains and prunes it."""

    def __init__(self, registry: ExperimentRegistry, worker: TrainingWorker) -> None:
        self._registry = registry
        self._worker = worker
        self._stopping = threading.Event()
        # By task name and experiment id (None for `prepare`): the retry delay, and when it ends.
        self._failures: dict[tuple[str, int | None], tuple[float, float]] = {}
        scheduler = TrainingScheduler(worker, registry.clock)
        self._tasks = [
            _Task(
                "polling",
                POLL_SECONDS,
                Experiment.reload_model,
                self._poll_database,
                is_throttled=False,
            ),
            _Task("settlement", POLL_SECONDS / 2, self._settle),
            _Task("training", POLL_SECONDS / 2, scheduler.train_if_due),
            _Task("pruning", PRUNE_SECONDS, self._prune),
        ]
        self._threads = [
            threading.Thread(target=self._run_task, args=[task], name=task.name, daemon=True)
            for task in self._tasks
        ]

    def is_failing(self, experiment: Experiment) -> bool:
        return any(key[1] in (None, experiment.id) for key in [*self._failures])

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Abandon any training in progress: its examples are still in the log."""
        self._stopping.set()
        stop_time = time.monotonic() + STOP_TIMEOUT_SECONDS
        for thread in self._threads:
            while thread.is_alive() and time.monotonic() < stop_time:
                self._worker.kill()
                thread.join(POLL_SECONDS)
        self._worker.kill()

    def run_once(self) -> None:
        """Run every task to completion on the calling thread, and raise its errors."""
        for task in self._tasks:
            task.prepare()
            for experiment in self._registry.experiments.values():
                while task.run(experiment):
                    pass

    def _poll_database(self) -> None:
        database = self._registry.database
        experiments = {each.id: each for each in self._registry.experiments.values()}
        for progress in read_progress(database, self._registry.clock()):
            if experiment := experiments.get(progress.id):
                experiment.record_progress(progress)
        led_ids = database.acquire_leadership(experiments)
        for experiment in experiments.values():
            experiment.is_leader = experiment.id in led_ids

    def _settle(self, experiment: Experiment) -> bool:
        return experiment.is_leader and experiment.has_due_entries and experiment.settle_batch()

    def _prune(self, experiment: Experiment) -> bool:
        days = experiment.settings.retention_days
        if days is None or not experiment.is_leader:
            return False
        cutoff_time = self._registry.clock() - days * _SECONDS_PER_DAY
        return prune_batch(experiment.database, experiment.id, cutoff_time)

    def _run_task(self, task: _Task) -> None:
        while not self._stopping.is_set():
            start_cpu_time = time.thread_time()
            self._run_with_backoff((task.name, None), task.prepare)
            has_more_work = [
                self._run_with_backoff((task.name, experiment.id), task.run, experiment)
                for experiment in self._registry.experiments.values()
            ]
            if not any(has_more_work):
                self._pause_task(task, time.thread_time() - start_cpu_time)

    def _pause_task(self, task: _Task, cpu_seconds: float) -> None:
        pause_seconds = min(cpu_seconds / THROTTLED_CPU_SHARE, MAX_PAUSE_SECONDS)
        resume_time = time.monotonic() + (pause_seconds if task.is_throttled else 0.0)
        while not self._stopping.wait(task.interval_seconds):
            now = time.monotonic()
            is_idle = now - self._registry.commits.last_success_time > POLL_SECONDS
            if is_idle or now >= resume_time:
                return

    def _run_with_backoff(
        self, key: tuple[str, int | None], function: Callable[..., bool | None], *arguments: object
    ) -> bool | None:
        delay, retry_time = self._failures.get(key, (0.0, 0.0))
        if self._stopping.is_set() or time.monotonic() < retry_time:
            return False
        try:
            result = function(*arguments)
        except Exception as error:
            if not self._stopping.is_set():
                # A failed poll is retried within a second: it detects rollbacks.
                delay = min(2 * delay + POLL_SECONDS, MAX_RETRY_SECONDS if arguments else 1.0)
                self._failures[key] = delay, time.monotonic() + delay
                is_unexpected = not isinstance(error, OSError)
                logger.error(
                    "%s resumes in %.1f s: %s", key[0], delay, error, exc_info=is_unexpected
                )
            return False
        self._failures.pop(key, None)
        return result
