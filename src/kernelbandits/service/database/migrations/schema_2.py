"""Schema 2: experiments, subjects, slates, reward events, totals and the model history.

The log of schema 1 becomes the experiment "default". While `tables` defines schema 2, this revision
creates the tables from it; the next schema must first copy those definitions here.
"""

import json
import time

import sqlalchemy as sql
from alembic import op

from kernelbandits.service.database import tables

revision = "2"
down_revision = None

_OLD_TABLES = ("state", "decisions", "rewards", "model_parts")
_SECRET_SEED_LENGTH = 32  # schema 1 stored a random seed of this length if none was given

_COPY_STATEMENTS = (
    """INSERT INTO kb_decisions (position, experiment, id, arm, probability, model, time, deadline,
        missing_reward, aggregation, is_holdout, requested, allowed, context)
    SELECT position, 1, id, arm, probability, model, time, deadline,
        missing_reward, 'first', false, requested, allowed, context
    FROM kb_old_decisions""",
    """INSERT INTO kb_rewards (position, experiment, decision, slot, event_id, reward, received)
    SELECT decision, 1, decision, 0, '', reward, received
    FROM kb_old_rewards WHERE NOT defaulted""",
    """INSERT INTO kb_examples (experiment, number, decision, slot, revision, is_current, reward,
        is_default, is_late, first_reward)
    SELECT 1, lesson, decision, 0, 0, true, reward, defaulted,
        NOT defaulted AND received > deadline, CASE WHEN defaulted THEN 0 ELSE decision END
    FROM kb_old_rewards JOIN kb_old_decisions ON position = decision WHERE lesson IS NOT NULL""",
    """INSERT INTO kb_queue SELECT 1, deadline, position, 0 FROM kb_old_decisions, kb_old_state
    WHERE position > closed AND missing_reward IS NOT NULL""",
    """INSERT INTO kb_arm_totals
    SELECT 1, arm, count(*), count(number), coalesce(sum(reward), 0)
    FROM kb_old_decisions LEFT JOIN kb_examples ON decision = position GROUP BY arm""",
    """INSERT INTO kb_model_parts SELECT 1, upload, part, 0, data FROM kb_old_model_parts
    WHERE upload = (SELECT upload FROM kb_old_state)""",
)


def upgrade() -> None:
    connection = op.get_bind()
    for name in _OLD_TABLES:
        op.rename_table(f"kb_{name}", f"kb_old_{name}")
    tables.metadata.create_all(connection, checkfirst=False)
    for statement in _COPY_STATEMENTS:
        op.execute(statement)
    _copy_state(connection)
    if connection.dialect.name == "postgresql":
        for name in ("kb_decisions", "kb_rewards"):
            sequence = f"pg_get_serial_sequence('{name}', 'position')"
            op.execute(f"SELECT setval({sequence}, max(position)) FROM {name}")
    for name in _OLD_TABLES:
        op.drop_table(f"kb_old_{name}")


def _copy_state(connection: sql.Connection) -> None:
    old = connection.exec_driver_sql("SELECT * FROM kb_old_state").one()
    reward_sum, late_count = connection.exec_driver_sql(
        "SELECT coalesce(sum(reward), 0), count(*) FILTER (WHERE is_late) FROM kb_examples"
    ).one()
    totals = {
        "decision_count": old.decisions,
        "impression_count": old.decisions,
        "posted_count": old.posted,
        "default_count": old.defaulted,
        "missing_count": old.defaulted,
        "outcome_count": old.lessons,
        "late_count": late_count,
        "reward_sum": reward_sum,
    }
    connection.execute(
        tables.experiments.insert().values(
            name="default",
            seed=None if len(old.seed) == _SECRET_SEED_LENGTH else old.seed,
            salt=old.seed,
            model_version=old.model,
            example_count=old.lessons,
            totals=json.dumps(totals),
        )
    )
    if old.model:
        byte_count = sql.select(sql.func.sum(sql.func.length(tables.model_parts.c.data)))
        connection.execute(
            tables.models.insert().values(
                experiment=1,
                version=old.model,
                upload=old.upload,
                time=time.time(),
                source="migration",
                byte_count=byte_count.scalar_subquery(),
                reward_count=old.learnt,
                example_count=old.learnt,
                decision_cutoff=0,
                reward_cutoff=0,
                summary="{}",
            )
        )
