"""Brings a model up to date with the log: new outcomes, revised ones and deleted ones."""

import copy
import logging
import time
from collections.abc import Callable, Sequence
from itertools import compress

from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.experiments import read_experiment
from kernelbandits.service.database.snapshots import Snapshot, TrainingCursor, read_snapshot
from kernelbandits.service.results.totals import Totals
from kernelbandits.service.training.examples import (
    TrainingExample,
    read_deleted_numbers,
    read_examples,
    read_superseded_numbers,
)
from kernelbandits.service.training.model import ServedModel, load_model
from kernelbandits.service.training.round_map import NOT_LEARNT

# The limits of one call of `learn_many`. Higher is faster, and takes more memory.
BATCH_EXAMPLE_COUNT = 4096
BATCH_CELL_COUNT = 2_000_000
# A longer backlog is published in stages, between which other experiments take their turn.
MAX_TRAINING_SECONDS = 10

logger = logging.getLogger(__name__)


def train_next_snapshot(database: Database, experiment_id: int) -> tuple[int, Snapshot]:
    """Return the generation that training began in, and its result. Nothing is written."""
    with database.read() as connection:
        experiment = read_experiment(connection, experiment_id)
    current = read_snapshot(database, experiment_id)
    assert current is not None
    _, snapshot = current
    trainer = Trainer(database, experiment_id, load_model(snapshot))
    trainer.remove_deleted_examples()
    is_log_complete = not Totals.parse_json(experiment.totals).pruned_decision_count
    cursor = trainer.learn_new_examples(snapshot.cursor, experiment.example_count, is_log_complete)
    return experiment.generation, trainer.model.create_snapshot(cursor)


class Trainer:
    """Each method may replace `model` by another object."""

    def __init__(self, database: Database, experiment_id: int, model: ServedModel) -> None:
        self.model = model
        self._database = database
        self._experiment_id = experiment_id

    def learn_new_examples(
        self, cursor: TrainingCursor, last_number: int, is_log_complete: bool
    ) -> TrainingCursor:
        stop_time = time.monotonic() + MAX_TRAINING_SECONDS
        revisions: dict[int, TrainingExample] = {}  # by the number of the example that it revises
        while cursor.example_count < last_number and time.monotonic() < stop_time:
            batch, cursor = self._read_batch(cursor, last_number)
            revised = {example.decision for example in batch if example.revision}
            superseded = read_superseded_numbers(self._database, revised) if revised else {}
            accepted = []
            for example in batch:
                learnt = self._select_learnt(superseded.get((example.decision, example.slot), ()))
                if learnt:
                    revisions[learnt[0]] = example._replace(number=learnt[0])
                    if not self.model.can_edit_rows:
                        accepted.append(example)
                elif example.is_after_cutoff:
                    accepted.append(example)
            self._apply_skipping_failures(ServedModel.learn_examples, accepted)
        if self.model.can_edit_rows:
            self._apply_skipping_failures(ServedModel.revise_examples, [*revisions.values()])
        elif revisions and is_log_complete:  # a pruned log would lose more than a default distorts
            self._retrain_from_log()
        return cursor

    def remove_deleted_examples(self) -> bool:
        """Forget the subjects that are being deleted. Return whether the model held any."""
        deleted = read_deleted_numbers(self._database, self._experiment_id).values()
        outcomes = [*filter(None, map(self._select_learnt, deleted))]
        if outcomes and self.model.can_edit_rows:
            self.model.forget_examples([number for numbers in outcomes for number in numbers])
        elif outcomes:
            self._retrain_from_log()
        return bool(outcomes)

    def _read_batch(
        self, cursor: TrainingCursor, last_number: int
    ) -> tuple[list[TrainingExample], TrainingCursor]:
        size = min(BATCH_EXAMPLE_COUNT, BATCH_CELL_COUNT // (len(self.model.columns) + 1) + 1)
        last_number = min(last_number, cursor.example_count + size)
        batch, count = read_examples(self._database, self._experiment_id, cursor, last_number)
        return batch, cursor._replace(example_count=count)

    def _select_learnt(self, numbers: Sequence[int]) -> list[int]:
        if not numbers:
            return []
        return [*compress(numbers, self.model.rounds.find_rounds(numbers) != NOT_LEARNT)]

    def _retrain_from_log(self) -> None:
        """Learn again those of the model's examples that are still current."""
        rounds, cursor = self.model.rounds, TrainingCursor()
        self.model = self.model.create_untrained_copy()
        while cursor.example_count < rounds.last_number:
            batch, cursor = self._read_batch(cursor, rounds.last_number)
            is_learnt = rounds.find_rounds([example.number for example in batch]) != NOT_LEARNT
            self._apply_skipping_failures(ServedModel.learn_examples, [*compress(batch, is_learnt)])

    def _apply_skipping_failures(
        self,
        update: Callable[[ServedModel, Sequence[TrainingExample]], None],
        examples: Sequence[TrainingExample],
    ) -> None:
        """Apply `update` to `examples`, except those on which it raises, found by bisection."""
        if not examples:
            return
        model_copy = copy.deepcopy(self.model)
        try:
            update(model_copy, examples)
        except ValueError, ArithmeticError, TypeError, LookupError:
            if len(examples) == 1:
                logger.exception("decision %r stays in the log, but is not learnt", examples[0].id)
                return
        else:
            self.model = model_copy
            return
        middle = len(examples) // 2
        self._apply_skipping_failures(update, examples[:middle])
        self._apply_skipping_failures(update, examples[middle:])
