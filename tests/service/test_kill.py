"""SIGKILL under traffic: no acknowledged record may be lost, changed or counted twice."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

from kernelbandits.service.database.schema import open_database
from kernelbandits.service.export import load_current_model

SENDER_COUNT = 4
MAX_EVENTS_PER_SENDER = 500

RESPOND_BEFORE_COMMIT = """
import asyncio
from kernelbandits.service.database.group_commit import GroupCommit
from kernelbandits.service.database.log import DecisionRecord, RewardReceipt

async def submit_later(self, items, submit=GroupCommit.submit):
    asyncio.get_running_loop().call_later(0.2, lambda: asyncio.create_task(submit(self, items)))
    return [item if type(item) is DecisionRecord else RewardReceipt(False) for item in items]

GroupCommit.submit = submit_later
"""


class Application:
    """Sends events, and records what was acknowledged."""

    def __init__(self):
        self.sent, self.responses, self.rewarded = {}, {}, set()

    def send_event(self, server, decision_id):
        context, reward = self.sent[decision_id]
        response = server.post_decision(decision_id, context).raise_for_status().json()
        assert self.responses.setdefault(decision_id, response) == response, "a response changed"
        server.post_reward(decision_id, reward).raise_for_status()
        self.rewarded.add(decision_id)

    def send_until_killed(self, server, reward_count):
        """Kill the server after `reward_count` rewards, with other requests in progress."""
        threshold_reached = threading.Event()

        def run_sender(index):
            with suppress(httpx.TransportError):
                for count in range(MAX_EVENTS_PER_SENDER):
                    decision_id = f"{index}-{count}"
                    self.sent[decision_id] = {"x": count % 7, "sender": f"s{index}"}, count % 3
                    self.send_event(server, decision_id)
                    if len(self.rewarded) >= reward_count:
                        threshold_reached.set()

        with ThreadPoolExecutor(SENDER_COUNT) as pool:
            senders = pool.map(run_sender, range(SENDER_COUNT))
            threshold_reached.wait(60)
            server.kill()
            list(senders)

    def check_and_resend(self, server):
        for decision_id, (context, reward) in self.sent.items():
            event = server.get_decision(decision_id)
            if decision_id in self.responses:
                assert self.responses[decision_id].items() <= event.items(), "a decision was lost"
            if decision_id in self.rewarded:
                assert event["reward"] == reward, "a reward was lost"
            if "arm" in event:
                assert event["context"] == context
                assert event["reward"] in (None, reward)
            self.send_event(server, decision_id)


def kill_and_restart(launch_server, database, prelude=""):
    application = Application()
    application.send_until_killed(
        launch_server(database, prelude=prelude).wait_until_ready(), reward_count=60
    )
    server = launch_server(database).wait_until_ready()
    application.check_and_resend(server)
    return server, len(application.sent)


def test_sigkill_loses_no_acknowledged_record(launch_server, db, wait_until):
    server, sent = kill_and_restart(launch_server, db)
    wait_until(lambda: server.get_health()["learnt"] == sent)
    assert server.get_json("/results")["reward_count"] == sent
    server.kill()
    with closing(open_database(db, "read")) as database, database.read() as connection:
        for table in ("kb_decisions", "kb_rewards", "kb_examples"):
            assert connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar() == sent
        assert load_current_model(database, 1).policy.rounds == sent
        if connection.dialect.name == "sqlite":
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_kill_check_detects_a_response_before_commit(launch_server, sqlite):
    with pytest.raises(AssertionError, match="was lost"):
        kill_and_restart(launch_server, sqlite, prelude=RESPOND_BEFORE_COMMIT)


def test_stalled_request_body_does_not_block_shutdown(launch_server, sqlite):
    prelude = "from kernelbandits.service.http import server; server.SHUTDOWN_TIMEOUT_SECONDS = 0.1"
    server = launch_server(sqlite, prelude=prelude).wait_until_ready()
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 10) as client:
        client.sendall(b"POST /decisions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        server.get_health()
        server.process.terminate()
        assert server.process.wait(20) in (0, -signal.SIGTERM)
