"""Decides when each experiment's model is trained, and publishes the result."""

import math
from collections import defaultdict
from collections.abc import Callable

from kernelbandits.service.database.snapshots import publish_snapshot, trim_history
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.training.column_detector import MIN_OCCURRENCE_COUNT
from kernelbandits.service.training.worker import TrainingWorker

# Each version stores the whole model. One is due when the examples have grown by this fraction,
# or else after a pause in proportion to the model's size. More frequent versions cost more writes.
GROWTH_FRACTION = 0.05
BYTES_PER_SECOND = 200_000
MAX_INTERVAL_SECONDS = 30
# The first version waits for enough examples to detect the columns.
MIN_FIRST_EXAMPLE_COUNT = 2 * MIN_OCCURRENCE_COUNT


class TrainingScheduler:
    def __init__(self, worker: TrainingWorker, clock: Callable[[], float]) -> None:
        self._worker = worker
        self._clock = clock
        self._last_times: dict[int, float] = defaultdict(lambda: -math.inf)

    def train_if_due(self, experiment: Experiment) -> None:
        if not (experiment.is_leader and self._is_due(experiment)):
            return
        generation, snapshot = self._worker.train_next_snapshot(experiment.id)
        database = experiment.database
        if version := publish_snapshot(database, experiment.id, generation, snapshot, "training"):
            experiment.switch_model(version, snapshot)
        trim_history(database, experiment.id, experiment.settings.history_megabytes * 1e6)
        self._last_times[experiment.id] = self._clock()

    def _is_due(self, experiment: Experiment) -> bool:
        decider = experiment.decider
        backlog = experiment.example_count - decider.trained_count
        if backlog < (1 if decider.has_columns else MIN_FIRST_EXAMPLE_COUNT):
            return False
        # The absolute value keeps a clock that was set back from suspending training.
        elapsed = abs(self._clock() - self._last_times[experiment.id])
        return (
            elapsed >= min(decider.byte_count / BYTES_PER_SECOND, MAX_INTERVAL_SECONDS)
            or backlog >= GROWTH_FRACTION * decider.trained_count
        )
