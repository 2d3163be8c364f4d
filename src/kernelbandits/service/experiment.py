"""One experiment without its HTTP: decide, commit, and only then respond."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from sqlalchemy import Row

from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.experiments import format_seed, register_experiment
from kernelbandits.service.database.group_commit import GroupCommit
from kernelbandits.service.database.log import LogEntry, LogResult, PostedReward
from kernelbandits.service.database.results import Results, read_results
from kernelbandits.service.database.settlement import settle_batch
from kernelbandits.service.database.snapshots import Snapshot, read_snapshot
from kernelbandits.service.database.totals_update import start_comparison
from kernelbandits.service.decider import Decider, Randomization
from kernelbandits.service.errors import DatabaseError, RequestError
from kernelbandits.service.requests import DecisionRequest, RewardRequest
from kernelbandits.service.settings import Settings
from kernelbandits.service.startup import prepare_initial_snapshot

# Higher makes results more current during a backlog, and slower to read.
MAX_CATCH_UP_BATCH_COUNT = 4


class Experiment:
    """A request only reads the model and appends to the log, so a failed write changes nothing."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        database: Database,
        commits: GroupCommit[LogEntry, LogResult],
        clock: Callable[[], float],
    ) -> None:
        row = register_experiment(database, name, settings.seed)
        self.id: int = row.id
        self.name = name
        self.settings = settings
        self.database = database
        self.missing_cell_count = 0
        self._commits = commits
        self._clock = clock
        self._switch_lock = threading.Lock()

        version, snapshot = prepare_initial_snapshot(database, self.id, settings)
        comparison = None
        if settings.control is not None:
            comparison = start_comparison(
                database, self.id, settings.control, settings.holdout_share
            )
        seed = row.seed if settings.seed is None else format_seed(name, settings.seed)
        self._randomization = Randomization(self.id, seed, row.salt, comparison)
        self.decider = Decider(version, snapshot, settings, self._randomization)

        # The database's state at the last poll.
        self.is_leader = False
        self.has_due_entries = False
        self.example_count: int = row.example_count
        self._current_model = version, snapshot.upload

    async def decide(self, requests: Sequence[DecisionRequest]) -> list[LogResult]:
        """For each request, the stored record: a new one, or the first if the id is a repeat."""
        records, missing_cell_count = self.decider.decide(requests, self._clock())
        self.missing_cell_count += missing_cell_count
        return await self._commit(records)

    async def add_rewards(self, requests: Sequence[RewardRequest]) -> list[LogResult]:
        now, (low, high) = self._clock(), self.settings.reward_range
        return await self._commit(
            [
                PostedReward(
                    self.id,
                    str(item.id),
                    item.position,
                    "" if item.event_id is None else str(item.event_id),
                    item.reward,
                    now,
                )
                if low <= item.reward <= high
                else RequestError(
                    "invalid", f"reward: {item.reward!r} is outside the range {low:g} to {high:g}"
                )
                for item in requests
            ]
        )

    def record_progress(self, progress: Row) -> None:
        self.has_due_entries = progress.has_due_entries
        self.example_count = progress.example_count
        self._current_model = progress.model_version, progress.upload

    def settle_batch(self) -> bool:
        """Return whether more of the queue may be due."""
        result = settle_batch(self.database, self.id, self._clock())
        self.example_count, self.has_due_entries = result
        return result.has_due_entries

    def read_results(self, *, catch_up: bool = True) -> Results:
        """With `catch_up`, first settle a bounded part of the queue, if the database allows."""
        with suppress(DatabaseError):
            for _ in range(MAX_CATCH_UP_BATCH_COUNT if catch_up else 0):
                if not self.settle_batch():
                    break
        return read_results(self.database, self.id, self.decider.arms.default_set.allowed)

    def reload_model(self) -> None:
        if self._is_newer(*self._current_model) and (
            current := read_snapshot(self.database, self.id)
        ):
            self.switch_model(*current)

    def switch_model(self, version: int, snapshot: Snapshot) -> None:
        with self._switch_lock:
            if self._is_newer(version, snapshot.upload):
                self.decider = Decider(version, snapshot, self.settings, self._randomization)

    def _is_newer(self, version: int, upload: str) -> bool:
        """A deletion gives a version another upload."""
        decider = self.decider
        return version > decider.version or (
            version == decider.version and upload != decider.upload
        )

    async def _commit(self, entries: Sequence[LogEntry | RequestError]) -> list[LogResult]:
        valid = [entry for entry in entries if not isinstance(entry, RequestError)]
        results = iter(await self._commits.submit(valid) if valid else ())
        return [entry if isinstance(entry, RequestError) else next(results) for entry in entries]
