import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import httpx
import psycopg
import pytest
import sqlalchemy as sql
from fastapi.testclient import TestClient

from kernelbandits.baselines import LinUcb
from kernelbandits.cli.app import main
from kernelbandits.service.background import BackgroundTasks
from kernelbandits.service.export import load_current_model
from kernelbandits.service.http.app import create_app
from kernelbandits.service.registry import ExperimentRegistry
from kernelbandits.service.settings import Settings
from kernelbandits.service.training.trainer import train_next_snapshot


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "log.db")


@pytest.fixture
def postgres():
    """The URL of a new, empty schema."""
    if "KERNELBANDITS_TEST_POSTGRES" not in os.environ:
        pytest.skip("set KERNELBANDITS_TEST_POSTGRES to the URL of a PostgreSQL database")
    url, name = os.environ["KERNELBANDITS_TEST_POSTGRES"], f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        query = {"options": f"-csearch_path={name}", "application_name": name}
        yield sql.make_url(url).update_query_dict(query).render_as_string(hide_password=False)
        connection.execute(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def linear_policy(tmp_path):
    """The file of an untrained policy that is fast to load and to train."""
    LinUcb(["a", "b", "c"]).save(tmp_path / "linear.kb")
    return tmp_path / "linear.kb"


class FakeClock:
    def __init__(self):
        self.now = 1_700_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


class Client:
    """The routes of one experiment."""

    def __init__(self, http, prefix=""):
        self.http, self.prefix = http, prefix

    def select_experiment(self, name):
        return Client(self.http, f"/experiments/{name}")

    def post(self, path, body):
        return self.http.post(self.prefix + path, json=body)

    def get_json(self, path):
        return self.http.get(self.prefix + path).json()

    def post_decision(self, decision_id, context=None, **fields):
        context = {"x": 1.0} if context is None else context
        return self.post("/decisions", {"id": decision_id, "context": context, **fields})

    def post_reward(self, decision_id, reward, **fields):
        return self.post("/rewards", {"id": decision_id, "reward": reward, **fields})

    def post_batch(self, path, items):
        responses = self.post(f"{path}/batch", items).raise_for_status().json()
        assert not [response for response in responses if "code" in response]
        return responses

    def get_decision(self, decision_id):
        return self.get_json(f"/decisions/{decision_id}")

    def get_health(self):
        return self.get_json("/health")

    def send_traffic(self, name, count, extra=None, sign=1, **fields):
        """Rewarded decisions in which arm a pays where x is 1, and arm b where it is -1."""
        xs = [index % 2 * 2.0 - 1.0 for index in range(count)]
        requests = [
            {"id": f"{name}-{index}", "context": {"x": x, **(extra or {})}, **fields}
            for index, x in enumerate(xs)
        ]
        rewards = [
            {"id": response["id"], "reward": sign * (response["arm"] == ("a" if x > 0 else "b"))}
            for response, x in zip(self.post_batch("/decisions", requests), xs, strict=True)
        ]
        self.post_batch("/rewards", rewards)

    def chooses_best_arms(self):
        requests = [{"id": uuid.uuid4().hex, "context": {"x": x}} for x in [1.0, -1.0] * 10]
        arms = [response["arm"] for response in self.post_batch("/decisions", requests)]
        return arms[0::2].count("a") >= 8 and arms[1::2].count("b") >= 8


class InProcessServer(Client):
    """A server on a fake clock, whose background work happens only in `run_tasks`."""

    def __init__(self, target, settings_by_name, clock, token):
        self.clock = clock
        self.registry = ExperimentRegistry(target, settings_by_name, clock)
        self.database = self.registry.database
        self.experiment = next(iter(self.registry.experiments.values()))
        self.worker = SimpleNamespace(
            train_next_snapshot=partial(train_next_snapshot, self.database), kill=lambda: None
        )
        self.tasks = BackgroundTasks(self.registry, self.worker)
        self.tasks.start = lambda: None
        self._resources = ExitStack()
        app = create_app(self.registry, self.tasks, token)
        super().__init__(self._resources.enter_context(TestClient(app)))

    def run_tasks(self, elapsed_seconds=100):
        self.clock.now += elapsed_seconds
        self.tasks.run_once()

    def load_model(self):
        return load_current_model(self.database, self.experiment.id)

    def execute_sql(self, statement):
        with self.database.write() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    def stop(self):
        self._resources.close()


@pytest.fixture
def start_server(clock, linear_policy):
    with ExitStack() as servers:

        def start_server(target, token=None, experiments=None, **settings):
            common = {"missing_reward": None, "policy": linear_policy, "seed": 0} | settings
            settings_by_name = {
                name: Settings(**common | overrides)
                for name, overrides in (experiments or {"default": {}}).items()
            }
            server = InProcessServer(target, settings_by_name, clock, token)
            servers.callback(server.stop)
            return server

        yield start_server


class ServerProcess(Client):
    """`kernelbandits serve` on a free loopback port, after the Python code in `prelude`."""

    def __init__(self, arguments, prelude, stderr_path, environment):
        code = f"{prelude}\nfrom kernelbandits.cli.app import main\nmain()"
        command = [sys.executable, "-c", code, "serve", "--port", "0", *arguments]
        self.stderr_path = stderr_path
        with stderr_path.open("w") as stream:
            self.process = subprocess.Popen(command, stderr=stream, env=os.environ | environment)
        super().__init__(httpx.Client(timeout=60, trust_env=False, verify=False))

    def wait_until_ready(self):
        def find_url():
            assert self.process.poll() is None, self.stderr_path.read_text()
            return re.search(r"http://\S+", self.stderr_path.read_text())

        self.http.base_url = _wait_until(find_url).group()
        _wait_until(lambda: self.get_health().get("status") == "ok")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait(30)


@pytest.fixture
def launch_server(tmp_path, linear_policy):
    with ExitStack() as servers:

        def launch_server(target, *options, prelude="", **environment):
            arguments = ["--db", target, "--policy", linear_policy, "--missing-reward", "ignore"]
            stderr_path = tmp_path / f"{uuid.uuid4().hex}.txt"
            server = ServerProcess([*arguments, *options], prelude, stderr_path, environment)
            servers.callback(server.http.close)
            servers.callback(server.kill)
            return server

        yield launch_server


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, clock):
    """Runs a command in `tmp_path` on the fake clock, and returns its captured output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kernelbandits.cli.serve.time", SimpleNamespace(time=clock))

    def run_command(*arguments, expected_status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*map(str, arguments)])
        output = capsys.readouterr()
        assert exit_info.value.code == expected_status, output.err
        return output

    return run_command


def _wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)
    return result


@pytest.fixture
def wait_until():
    """Polls a function until it returns a true value, and returns that."""
    return _wait_until
