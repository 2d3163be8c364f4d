"""A database that the released schema 1 server wrote, on SQLite and copied to PostgreSQL."""

import json
import zipfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sql

from kernelbandits.service.database import schema
from kernelbandits.service.database.schema import open_database
from kernelbandits.service.database.sqlite import SqliteDatabase

with zipfile.ZipFile(Path(__file__).parents[1] / "format1" / "files.zip") as archive:
    DATABASE_BYTES = archive.read("log.db")
    EXPECTED_LOG = json.loads(archive.read("expected.json"))["log"]


def create_engine(target):
    url = (
        target.replace("postgresql:", "postgresql+psycopg:")
        if "://" in target
        else f"sqlite:///{target}"
    )
    return sql.create_engine(url, poolclass=sql.NullPool)


def dump_tables(target):
    metadata = sql.MetaData()
    with create_engine(target).connect() as connection:
        metadata.reflect(connection)
        return {table: connection.execute(table.select()).all() for table in metadata.sorted_tables}


@pytest.fixture
def old_db(db, sqlite):
    Path(sqlite).write_bytes(DATABASE_BYTES)
    if db != sqlite:
        with create_engine(db).begin() as connection:
            for table, rows in dump_tables(sqlite).items():
                for column in table.c:
                    column.type, column.autoincrement = column.type.as_generic(), False
                table.create(connection)
                connection.execute(table.insert(), [row._asdict() for row in rows])
    return db


def test_migration_keeps_every_record_and_the_model(start_server, old_db):
    server = start_server(old_db, policy=None)
    rewarded = [event for event in EXPECTED_LOG if event["reward"] is not None]
    health = server.get_health()
    assert (health["decisions"], health["rewards"]) == (len(EXPECTED_LOG), len(rewarded))
    assert server.get_json("/results")["mean_reward"] == pytest.approx(
        sum(event["reward"] for event in rewarded) / len(rewarded)
    )
    for event in EXPECTED_LOG:
        response = server.post_decision(event["id"], event["context"]).json()
        assert (response["arm"], response["probability"]) == (event["arm"], event["probability"])
        assert server.get_decision(event["id"])["reward"] == event["reward"]
        server.post_reward(event["id"], event["reward"] or 0.0).raise_for_status()
    server.send_traffic("new", 2)
    server.run_tasks()
    model = server.load_model()
    assert model.policy.rounds == model.reward_count == len(EXPECTED_LOG) + 2
    assert model.columns == {"age": "number", "city": "category", "member": "flag"}


def test_interrupted_migration_changes_nothing(old_db, monkeypatch, run_command):
    def migrate_and_fail(connection, version, run_migrations=schema._run_migrations):
        run_migrations(connection, version)
        raise KeyboardInterrupt

    def read_contents():
        return {table.name: rows for table, rows in dump_tables(old_db).items()}

    expected = read_contents()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(schema, "_run_migrations", migrate_and_fail)
        open_database(old_db, "serve")
    assert read_contents() == expected
    lines = run_command("export", "--db", old_db, "--raw").out.splitlines()
    assert len(lines) == 1 + len(EXPECTED_LOG)


def test_migration_is_refused_while_an_old_server_runs(old_db):
    if "://" in old_db:
        old_server = psycopg.connect(old_db, autocommit=True)
        old_server.execute("SELECT pg_advisory_lock('kb_state'::regclass::oid::bigint)")
    else:
        old_server = SqliteDatabase(old_db)
        old_server.connect_writer(is_server=True)
    with closing(old_server), pytest.raises(OSError, match="server"):
        open_database(old_db, "read")
