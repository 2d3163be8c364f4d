"""Deletes one subject from the log, from every kept model and from the database's files."""

from typing import NamedTuple

from sqlalchemy import Row

from kernelbandits.service.database import snapshots
from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.experiments import hash_subject
from kernelbandits.service.database.removal import delete_subject_batch, finish_deletion
from kernelbandits.service.training.examples import read_deleted_numbers
from kernelbandits.service.training.model import load_model
from kernelbandits.service.training.trainer import Trainer


class DeletionResult(NamedTuple):
    decision_count: int
    model_count: int


def delete_subject(database: Database, experiment: Row, subject: str) -> DeletionResult:
    """Safe while servers run. After an interruption, another call completes the deletion.

    From the first step on, training forgets the subject before it publishes. So only versions
    that already exist have to be rewritten here.
    """
    subject_key, decision_count = hash_subject(experiment.salt, subject), 0
    while count := delete_subject_batch(database, experiment.id, subject_key):
        decision_count += count
    model_count = _rewrite_models(database, experiment.id)
    finish_deletion(database, experiment.id, subject_key)
    snapshots.delete_unused_parts(database, experiment.id)
    return DeletionResult(decision_count, model_count)


def _rewrite_models(database: Database, experiment_id: int) -> int:
    deleted = read_deleted_numbers(database, experiment_id).values()
    if not deleted:
        return 0
    first_number = min(map(min, deleted))
    last_version = snapshots.list_versions(database, experiment_id)[-1].version
    rewritten_count, checked_uploads = 0, set()

    def needs_check(row: Row) -> bool:
        # A later version can hold the subject only as a copy, made by a rollback or a restart.
        is_trained_without = row.version > last_version and row.source == "training"
        is_too_early = row.example_count < first_number
        return not (row.upload in checked_uploads or is_trained_without or is_too_early)

    while pending := [*filter(needs_check, snapshots.list_versions(database, experiment_id))]:
        checked_uploads.add(pending[-1].upload)
        if stored := snapshots.read_snapshot(database, experiment_id, pending[-1].version):
            _, snapshot = stored
            trainer = Trainer(database, experiment_id, load_model(snapshot))
            if trainer.remove_deleted_examples():
                rewritten = trainer.model.create_snapshot(snapshot.cursor)
                snapshots.replace_upload(database, experiment_id, snapshot.upload, rewritten)
                checked_uploads.add(rewritten.upload)
                rewritten_count += 1
    return rewritten_count
