import socket
from contextlib import nullcontext

import pytest

from kernelbandits import storage
from kernelbandits.baselines import Uniform
from kernelbandits.cli.app import main
from kernelbandits.service.database import tables
from kernelbandits.service.http.server import bind_socket


@pytest.fixture
def trained_db(start_server, sqlite):
    """A database whose model has learnt 20 rewards, with one decision for arm c still open."""
    server = start_server(sqlite)
    server.send_traffic("e", 20)
    server.post_decision("open", allowed=["c"])
    server.run_tasks()
    server.stop()
    return sqlite


def test_arms_can_be_added_and_retired(start_server, trained_db):
    server = start_server(trained_db, arms=["a", "d"])
    assert server.post_decision("new", allowed=["c", "d"]).json()["arm"] == "d"
    server.post_decision("any")
    assert server.get_decision("any")["allowed"] == ["a", "d"]
    assert server.post_reward("open", 1).status_code == 200
    server.run_tasks()
    assert server.load_model().policy.rounds == 21


def test_disjoint_arms_are_rejected(start_server, trained_db):
    with pytest.raises(ValueError, match="none of them"):
        start_server(trained_db, arms=["x", "y"])


def test_damaged_model_is_retrained_from_the_log(start_server, trained_db):
    server = start_server(trained_db)
    with server.database.write() as connection:
        connection.execute(tables.model_parts.update().values(data=b"damaged"))
    server.stop()
    with pytest.raises(ValueError, match="learns a new one from the log"):
        start_server(trained_db)
    with pytest.warns(match="replaced version"):
        server = start_server(trained_db, policy=None, arms=["a", "b", "c"], replace_model=True)
    server.run_tasks()
    assert server.load_model().policy.rounds == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arms a,b --missing-reward none", "a number or 'ignore'"),
        ("--arms a,b --missing-reward nan", "--missing-reward"),
        ("--arms a,a --missing-reward 0", "listed twice"),
        ("--arms a, --missing-reward 0", "empty"),
        ("--missing-reward 0 --arm-range 5", "LOW:HIGH"),
        ("--missing-reward 0 --arm-range 1:5 --arms a", "excludes"),
        ("--arms a,b --missing-reward 0 --reward-window 0", "greater than 0"),
        ("--arms a,b --missing-reward 0 --min-probability 0.6", "1/2"),
        ("--arms a,b", "--missing-reward"),
        ("--arms a,b --missing-reward 0 --holdout 0.1", "needs --control"),
        ("--arms a,b --missing-reward 0 --control c", "not among the arms"),
        ("--arms a,b --missing-reward 0 --control a --holdout 10", "--holdout"),
        ("--arms a,b --missing-reward 0 --reward-range 1", "LOW:HIGH"),
        ("--arms a,b --missing-reward 0 --reward-range 1:0", "LOW must be less"),
        ("--arms a,b --missing-reward 0 --reward-aggregation mean", "'sum'"),
        ("--arms a,b --missing-reward 0 --retention-days 0", "--retention-days"),
        ("--arms a,b --missing-reward 0 --half-life 0", "--half-life"),
        ("--policy list.kb --missing-reward 0", "not a policy"),
        ("--policy absent.kb --missing-reward 0", "absent.kb"),
        ("--arms a,b --missing-reward 0 --host 0.0.0.0", "bearer token"),
    ],
)
def test_invalid_settings_print_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KERNELBANDITS_TOKEN", raising=False)
    monkeypatch.setattr(
        "kernelbandits.service.http.server.bind_socket",
        lambda *_: socket.create_server(("127.0.0.1", 0)),
    )
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: pytest.fail("it started"))
    storage.save([], "list.kb")
    with pytest.raises(SystemExit, match="1"):
        main(["serve", "--db", "log.db", *arguments.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_port_in_use_is_rejected_before_creating_the_database(tmp_path, capsys):
    arguments = ["serve", "--db", str(tmp_path / "log.db"), "--arms", "a", "--missing-reward", "0"]
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(SystemExit, match="1"):
        main([*arguments, "--port", str(listener.getsockname()[1])])
    assert "cannot listen" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_policy_file_replaces_the_model_only_on_request(start_server, trained_db, tmp_path):
    Uniform(["a", "b"]).save(tmp_path / "other.kb")
    with pytest.raises(ValueError, match="--replace-model"):
        start_server(trained_db, policy=tmp_path / "other.kb")
    for restart, (replace_model, expected_rounds) in enumerate(
        [(True, 10), (False, 20), (True, 10)]
    ):
        with pytest.warns(match="replaced version") if replace_model else nullcontext():
            server = start_server(
                trained_db, policy=tmp_path / "other.kb", replace_model=replace_model
            )
        server.send_traffic(f"restart-{restart}", 10)
        server.run_tasks()
        policy = server.load_model().policy
        assert (type(policy), policy.rounds) == (Uniform, expected_rounds)
        server.stop()


def test_half_life_is_stored_and_can_change(start_server, sqlite):
    for half_life, expected in [(100, 100), (None, 100), (50, 50)]:
        server = start_server(sqlite, policy=None, arms=["a", "b"], half_life=half_life)
        assert server.load_model().policy.half_life == expected
        server.stop()


def test_listener_names_the_protocol_that_enables_tcp_nodelay():
    with bind_socket("127.0.0.1", 0) as listener:
        assert listener.proto == socket.IPPROTO_TCP
