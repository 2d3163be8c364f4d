import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sql
from psycopg.conninfo import make_conninfo

from kernelbandits.service.database import tables
from kernelbandits.service.database.log import DecisionLog
from kernelbandits.service.database.schema import open_database


def test_sqlite_syncs_every_commit(sqlite):
    with closing(open_database(sqlite, "serve")) as database, database.write() as connection:
        for pragma, expected in [("journal_mode", "wal"), ("synchronous", 2), ("fullfsync", 1)]:
            assert connection.exec_driver_sql(f"PRAGMA {pragma}").scalar() == expected


def test_postgres_overrides_asynchronous_commit(postgres):
    url = postgres.replace("options=", "options=-csynchronous_commit%3Doff+")
    with closing(open_database(url, "serve")) as database:
        query = "SELECT setting, reset_val FROM pg_settings WHERE name = 'synchronous_commit'"
        row = database.append(
            lambda driver: driver.execute(query).fetchone(), needs_transaction=False
        )
    assert row == ("on", "off")


def test_new_sqlite_files_are_private(start_server, sqlite):
    start_server(sqlite).post_decision("e")
    assert {stat.S_IMODE(Path(sqlite + end).stat().st_mode) for end in ("", "-wal", "-shm")} == {
        0o600
    }


@pytest.mark.parametrize("has_race", [False, True])
def test_second_server_is_rejected_but_commands_are_not(sqlite, tmp_path, monkeypatch, has_race):
    monkeypatch.setattr("kernelbandits.service.database.sqlite.HAS_CHECKPOINT_RACE", has_race)
    (tmp_path / "link.db").symlink_to(sqlite)
    with closing(open_database(sqlite, "serve")):
        with pytest.raises(OSError, match="another server"):
            open_database(f"sqlite:///{tmp_path}/link.db", "serve")
        open_database(sqlite, "read").close()
        with closing(open_database(sqlite, "write")) as database, database.write():
            assert Path(f"{sqlite}-write-lock").exists() == has_race
    open_database(sqlite, "serve").close()


def test_path_may_hold_url_metacharacters(tmp_path):
    open_database(str(tmp_path / "a=b c?d#%41.db"), "serve").close()
    assert (tmp_path / "a=b c?d#%41.db").stat().st_size


def test_newer_schema_is_rejected(db):
    with closing(open_database(db, "serve")) as database, database.write() as connection:
        connection.execute(tables.state.update().values(schema_version=3))
    with pytest.raises(ValueError, match="schema version 3"):
        open_database(db, "serve")


def test_invalid_target_is_rejected_without_side_effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text("a,b\n" * 100)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE t (x)")
    for target, access, message in [
        ("table.csv", "serve", "not a database"),
        ("other.db", "read", "holds no decision log"),
        ("absent.db", "read", "unable to open"),
        ("absent.db", "write", "unable to open"),
        ("absent/log.db", "serve", "unable to open"),
        (":memory:", "serve", "must be a file"),
        ("mysql://127.0.0.1/log", "serve", "not mysql"),
        ("hots=127.0.0.1 password=hunter2", "serve", "^(?!.*hunter2).*keyword string"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            open_database(target, access)
    assert Path("table.csv").read_text() == "a,b\n" * 100
    assert {path.name for path in Path().iterdir()} == {"table.csv", "table.csv-lock", "other.db"}


def test_keyword_strings_and_multi_host_urls_open_postgres(postgres):
    open_database(make_conninfo(postgres), "serve").close()
    address = "{0.host}:{0.port}".format(sql.make_url(postgres))
    open_database(postgres.replace(address, f"{address},{address}"), "read").close()


def test_error_messages_omit_the_password(postgres):
    with pytest.raises(OSError, match="cannot use postgresql") as error_info:
        open_database(make_conninfo(postgres, password="hunter2", dbname="absent"), "serve")
    assert "hunter2" not in str(error_info.value)


def test_lookup_by_id_uses_its_index_before_postgres_has_statistics(postgres):
    with closing(open_database(postgres, "serve")) as database:
        query = f"EXPLAIN {DecisionLog(database)._rewards_query}"
        plan = database.append(
            lambda driver: driver.execute(query, ["[]"]).fetchall(), needs_transaction=False
        )
    assert "using kb_decisions_unique" in str(plan)


def test_dropped_postgres_connections_fail_no_request(start_server, postgres):
    server = start_server(postgres)
    server.send_traffic("before", 10)
    server.run_tasks()
    with psycopg.connect(postgres) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE "
            "application_name = current_setting('application_name') AND pid != pg_backend_pid()"
        )
    server.send_traffic("after", 10)
    server.run_tasks()
    server.run_tasks()
    assert server.get_health()["learnt"] == 20
