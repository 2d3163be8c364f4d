"""Accumulates changes to an experiment's totals within one transaction, and writes them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection, Row

from kernelbandits.service.database.connection import Database, IsIn
from kernelbandits.service.database.experiments import lock_experiment, update_experiment
from kernelbandits.service.database.outcomes import Outcome, get_slot_arms
from kernelbandits.service.database.tables import arm_totals, checkpoints, subject_totals
from kernelbandits.service.results.lift import Comparison
from kernelbandits.service.results.totals import Totals

# The interval between checkpoints is this fraction of the experiment's age, so their count grows
# with its logarithm. Lower gives the dashboard more points.
_CHECKPOINT_AGE_FRACTION = 0.01
_MIN_CHECKPOINT_SECONDS = 0.2

_EXPERIMENT_ID = sql.bindparam("experiment_id", type_=sql.Integer)
_ARMS = sql.select(arm_totals).where(
    arm_totals.c.experiment == _EXPERIMENT_ID, IsIn(arm_totals.c.arm, "keys")
)
_SUBJECTS = sql.select(subject_totals).where(
    subject_totals.c.experiment == _EXPERIMENT_ID, IsIn(subject_totals.c.subject_key, "keys")
)


class _ArmRow(NamedTuple):
    experiment: int
    arm: str
    impression_count: int
    outcome_count: int
    reward_sum: float


class _SubjectRow(NamedTuple):
    experiment: int
    subject_key: int
    comparison: int
    is_holdout: bool
    outcome_count: int
    reward_sum: float


@dataclass(slots=True)
class _Sums:
    impression_count: int = 0
    outcome_count: int = 0
    reward_sum: float = 0.0


class TotalsUpdate:
    """Locks the experiment on creation. A `sign` of -1 reverses an earlier addition."""

    def __init__(self, database: Database, connection: Connection, experiment_id: int) -> None:
        self.experiment = lock_experiment(connection, experiment_id)
        self.totals = Totals.parse_json(self.experiment.totals)
        self._database = database
        self._connection = connection
        self._arms: dict[str, _Sums] = defaultdict(_Sums)
        self._subjects: dict[tuple[int, bool], _Sums] = defaultdict(_Sums)

    def add_impressions(self, arm: str, slate: str | None, count: int) -> None:
        """Count the slots of `count` decisions that chose this arm or slate."""
        for name in get_slot_arms(arm, slate):
            self._arms[name].impression_count += count
            self.totals.impression_count += count

    def add_outcome(self, decision: Row, slot: int, outcome: Outcome, sign: int = 1) -> None:
        totals, sums = self.totals, self._arms[get_slot_arms(decision.arm, decision.slate)[slot]]
        totals.outcome_count += sign
        totals.reward_sum += sign * outcome.reward
        totals.missing_count += sign * outcome.is_default
        totals.late_count += sign * outcome.is_late
        sums.outcome_count += sign
        sums.reward_sum += sign * outcome.reward

        comparison = totals.comparison
        # The holdout differs from the policy only at the first position of a slate.
        if comparison and comparison.number == decision.comparison and slot == 0:
            reward = comparison.center_reward(outcome.reward)
            if decision.subject_key is None:
                comparison.get_group(decision.is_holdout).add_unit(1, reward, sign)
            else:
                sums = self._subjects[decision.subject_key, decision.is_holdout]
                sums.outcome_count += sign
                sums.reward_sum += sign * reward

    def remove_subject(self, subject_key: int) -> None:
        """Take the subject out of the comparison, including its pruned outcomes."""
        for is_holdout in (False, True):
            self._subjects.pop((subject_key, is_holdout), None)
        statement = subject_totals.delete().filter_by(
            experiment=self.experiment.id, subject_key=subject_key
        )
        row = self._connection.execute(statement.returning(subject_totals)).one_or_none()
        comparison = self.totals.comparison
        if row and comparison and comparison.number == row.comparison:
            comparison.get_group(row.is_holdout).add_unit(row.outcome_count, row.reward_sum, -1)

    def write(self, checkpoint_time: float | None = None, **experiment_values: object) -> None:
        if self._arms:
            self._write_arms()
        if self._subjects and self.totals.comparison:
            self._write_subjects(self.totals.comparison)
        if checkpoint_time is not None and checkpoint_time >= self.totals.next_checkpoint_time:
            self._write_checkpoint(checkpoint_time)
        totals = self.totals.format_json()
        update_experiment(self._connection, self.experiment.id, totals=totals, **experiment_values)

    def _write_arms(self) -> None:
        parameters = {"experiment_id": self.experiment.id, "keys": self._arms}
        for row in self._connection.execute(_ARMS, parameters).all():
            sums = self._arms[row.arm]
            sums.impression_count += row.impression_count
            sums.outcome_count += row.outcome_count
            sums.reward_sum += row.reward_sum
        rows = [
            _ArmRow(self.experiment.id, arm, s.impression_count, s.outcome_count, s.reward_sum)
            for arm, s in self._arms.items()
        ]
        self._database.write_rows(self._connection, arm_totals, rows)

    def _write_subjects(self, comparison: Comparison) -> None:
        keys = [key for key, _ in self._subjects]
        parameters = {"experiment_id": self.experiment.id, "keys": keys}
        for row in self._connection.execute(_SUBJECTS, parameters).all():
            if row.comparison == comparison.number:
                comparison.get_group(row.is_holdout).add_unit(row.outcome_count, row.reward_sum, -1)
                sums = self._subjects[row.subject_key, row.is_holdout]
                sums.outcome_count += row.outcome_count
                sums.reward_sum += row.reward_sum
        rows = []
        for (key, is_holdout), sums in self._subjects.items():
            unit = sums.outcome_count, sums.reward_sum
            comparison.get_group(is_holdout).add_unit(*unit, 1)
            rows.append(_SubjectRow(self.experiment.id, key, comparison.number, is_holdout, *unit))
        self._database.write_rows(self._connection, subject_totals, rows)

    def _write_checkpoint(self, now: float) -> None:
        totals = self.totals
        totals.first_checkpoint_time = totals.first_checkpoint_time or now
        interval = _CHECKPOINT_AGE_FRACTION * (now - totals.first_checkpoint_time)
        totals.next_checkpoint_time = now + max(interval, _MIN_CHECKPOINT_SECONDS)
        row = {"experiment": self.experiment.id, "time": now, "totals": totals.format_json()}
        self._connection.execute(checkpoints.insert(), row)


def start_comparison(database: Database, experiment_id: int, control: str, share: float) -> int:
    """Return the number of the comparison with these settings, which is new if they changed."""
    with database.write() as connection:
        update = TotalsUpdate(database, connection, experiment_id)
        current = update.totals.comparison
        if current and (current.control, current.holdout_share) == (control, share):
            return current.number
        number = current.number + 1 if current else 1
        update.totals.comparison = Comparison(number, control, share)
        update.write()
        return number
