"""The tables of the current schema. A change needs a new `SCHEMA_VERSION` and a migration.

Requests only insert into `decisions` and `rewards`, and share no lock. A trigger adds each new row
to `queue`, from which `settlement` derives `examples` and the totals under the experiment's lock.
Times are seconds since 1970. A slot is a position in a slate, and 0 for a single arm.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    literal_column,
)

SCHEMA_VERSION = 2

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_primary",
        "uq": "%(table_name)s_unique",
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
    }
)

# SQLite generates a key only if its type is spelt INTEGER.
_Serial = BigInteger().with_variant(Integer, "sqlite")


def _define_column(name: str, column_type: Any, **options: Any) -> Column:
    return Column(name, column_type, nullable=False, **options)


def _define_key(**column_types: Any) -> list[Column]:
    return [
        Column(name, column_type, primary_key=True, autoincrement=False)
        for name, column_type in column_types.items()
    ]


state = Table(
    "kb_state",
    metadata,
    _define_column("schema_version", Integer),
    _define_column("probe_count", BigInteger, default=0),  # the health check's test write
)

experiments = Table(
    "kb_experiments",
    metadata,
    Column("id", Integer, primary_key=True),
    _define_column("name", Text, unique=True),
    Column("seed", Text),  # null if draws use the system's entropy
    _define_column("salt", Text),  # keys the hash of subjects
    _define_column("model_version", BigInteger, default=0),  # 0 before the first
    # Incremented by every change that invalidates a model in training.
    _define_column("generation", BigInteger, default=0),
    _define_column("example_count", BigInteger, default=0),
    _define_column("totals", Text, default="{}"),  # JSON: `Totals`
)

decisions = Table(
    "kb_decisions",
    metadata,
    Column("position", _Serial, primary_key=True),
    _define_column("experiment", Integer),
    _define_column("id", Text),
    _define_column("arm", Text),  # of slot 0, as is the probability
    _define_column("probability", Double),
    Column("slate", Text),  # JSON: [arm, probability] for each slot, if the request had a count
    _define_column("model", BigInteger),
    _define_column("time", Double),
    _define_column("deadline", Double),
    Column("missing_reward", Double),  # null if a missing reward is ignored
    _define_column("aggregation", Text),
    Column("comparison", Integer),  # `Comparison.number`; null if not eligible for the holdout
    _define_column("is_holdout", Boolean),
    Column("subject_key", BigInteger),  # the keyed hash of `subject`
    Column("subject", Text),
    Column("requested", Text),  # JSON: the request's `allowed`
    Column("allowed", Text),  # JSON: the arms that the draw was among; null for a whole catalogue
    Column("candidates", Text),  # JSON, as sent
    _define_column("context", Text),  # JSON, as sent
    UniqueConstraint("experiment", "id"),
    sqlite_autoincrement=True,
)

# True of every decision. A query states it to read an experiment in order. Without this predicate,
# PostgreSQL would scan that index for lookups by id too, until it has statistics.
USES_ORDER_INDEX = decisions.c.model > literal_column("0")
Index(
    None,
    *decisions.c["experiment", "position"],
    sqlite_where=USES_ORDER_INDEX,
    postgresql_where=USES_ORDER_INDEX,
)

rewards = Table(
    "kb_rewards",
    metadata,
    Column("position", _Serial, primary_key=True),
    _define_column("experiment", Integer),
    _define_column("decision", BigInteger),
    _define_column("slot", Integer),
    _define_column("event_id", Text),  # empty if the request had none
    _define_column("reward", Double),
    _define_column("received", Double),
    UniqueConstraint("decision", "slot", "event_id"),
    sqlite_autoincrement=True,
)

# A new decision has `due_time` 0 and `reward` 0; a new reward has `due_time` 0 and its position in
# `reward`; a decision that awaits its deadline has that as `due_time`.
queue = Table(
    "kb_queue",
    metadata,
    *_define_key(experiment=Integer, due_time=Double, decision=BigInteger, reward=BigInteger),
    sqlite_with_rowid=False,
)

# Settled outcomes in training order. A changed outcome is appended again with the next revision.
# A row with a subject outlives its pruned decision, to locate that subject's rows in the models.
examples = Table(
    "kb_examples",
    metadata,
    *_define_key(experiment=Integer, number=BigInteger),  # from 1
    _define_column("decision", BigInteger, index=True),
    _define_column("slot", Integer),
    _define_column("revision", Integer),
    _define_column("is_current", Boolean),  # false once revised, pruned or deleted
    Column("reward", Double),  # null once pruned or deleted
    _define_column("is_default", Boolean),
    _define_column("is_late", Boolean),
    _define_column("first_reward", BigInteger),  # its position in `rewards`; 0 for a default
    Column("subject_key", BigInteger),
    sqlite_with_rowid=False,
)

for _table in (decisions, examples):
    _has_subject = _table.c.subject_key.is_not(None)
    Index(None, _table.c.subject_key, sqlite_where=_has_subject, postgresql_where=_has_subject)

# Subjects that are gone from the log, and whose rows may still be in a model.
deletions = Table(
    "kb_deletions", metadata, *_define_key(experiment=Integer, subject_key=BigInteger)
)

arm_totals = Table(
    "kb_arm_totals",
    metadata,
    *_define_key(experiment=Integer, arm=Text),
    _define_column("impression_count", BigInteger),
    _define_column("outcome_count", BigInteger),
    _define_column("reward_sum", Double),
    Index(None, "experiment", "impression_count"),
    sqlite_with_rowid=False,
)

subject_totals = Table(
    "kb_subject_totals",
    metadata,
    *_define_key(experiment=Integer, subject_key=BigInteger),
    _define_column("comparison", Integer),
    _define_column("is_holdout", Boolean),
    _define_column("outcome_count", BigInteger),
    _define_column("reward_sum", Double),
    sqlite_with_rowid=False,
)

checkpoints = Table(
    "kb_checkpoints",
    metadata,
    *_define_key(experiment=Integer, time=Double),
    _define_column("totals", Text),  # JSON: `Totals`
)

models = Table(
    "kb_models",
    metadata,
    *_define_key(experiment=Integer, version=BigInteger),
    _define_column("upload", Text),  # identifies its parts, which a rollback shares
    _define_column("time", Double),
    _define_column("source", Text),
    _define_column("byte_count", BigInteger),
    _define_column("reward_count", BigInteger),
    # The fields of `TrainingCursor`.
    _define_column("example_count", BigInteger),
    _define_column("decision_cutoff", BigInteger),
    _define_column("reward_cutoff", BigInteger),
    _define_column("summary", Text),  # JSON: `ModelSummary`
)

model_parts = Table(
    "kb_model_parts",
    metadata,
    *_define_key(experiment=Integer, upload=Text, part=Integer),
    _define_column("generation", BigInteger),  # of the experiment, when training began
    _define_column("data", LargeBinary),
)

# The `queue.reward` that each table's trigger inserts, after the decision's position.
QUEUE_TRIGGERS = {decisions.name: ("position", None), rewards.name: ("decision", "position")}
