"""Servers in child processes, and a client that is light enough to leave them the CPU."""

import asyncio
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil
import psycopg
import sqlalchemy as sql
import uvloop

ARMS = ["a", "b", "c"]
COLUMN_COUNT = 100
MAX_DECISION_COUNT = 500_000  # a run stops at this count or at its time limit


class Server(NamedTuple):
    process: psutil.Process
    port: int


class Traffic(NamedTuple):
    connection_count: int
    reward_interval: int  # every so many decisions get a reward; 0 for none
    seconds: float = 2
    batch_size: int = 0  # 0 uses the single routes
    prefixes: tuple[str, ...] = ("",)  # each request goes to one of these experiments


def create_events(count=20_000):
    """Contexts as JSON, with 90 numbers and 10 categories, and each arm's mean reward."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(count, COLUMN_COUNT - 10)).round(4)
    levels = rng.integers(8, size=(count, 10))
    means = np.c_[np.sin(2 * numbers[:, 0]), numbers[:, 1] / 2, (levels[:, 0] < 3) - 0.3]
    contexts = [
        {f"x{j}": x for j, x in enumerate(number_row)}
        | {f"c{j}": f"level {level}" for j, level in enumerate(level_row)}
        for number_row, level_row in zip(numbers.tolist(), levels.tolist(), strict=True)
    ]
    return [
        (json.dumps(context), dict(zip(ARMS, arm_means, strict=True)))
        for context, arm_means in zip(contexts, means.tolist(), strict=True)
    ]


def sample_reward(mean):
    """New noise each time: a context that returned with the same noise would be a signal."""
    return round(random.gauss(mean, 0.5), 3)


def get_database_factories(postgres_url):
    """By name, context managers that yield the target of an empty database."""
    postgres = {"PostgreSQL": partial(_create_schema, postgres_url)} if postgres_url else {}
    return {"SQLite": _create_file} | postgres


@contextmanager
def _create_file():
    with tempfile.TemporaryDirectory() as directory:
        yield f"{directory}/log.db"


@contextmanager
def _create_schema(url):
    name = f"benchmark_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            scoped = sql.make_url(url).update_query_dict({"options": f"-csearch_path={name}"})
            yield scoped.render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


def run_service(target, *options):
    common = ["--db", target, "--missing-reward", "ignore", "--port", "0"]
    return run_server("kernelbandits", "serve", *common, *(options or ["--arms", ",".join(ARMS)]))


@contextmanager
def run_server(module, *arguments):
    """Yield the `Server` of a module that prints its URL. It ends with SIGKILL."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        server_process = psutil.Process(process.pid)
        try:
            line = process.stderr.readline()
            if not (match := re.search(r"http://127\.0\.0\.1:(\d+)", line)):
                raise RuntimeError(f"{module} did not start: {line}")
            yield Server(server_process, int(match[1]))
        finally:
            for child in server_process.children():
                child.kill()
            process.kill()


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


class Connection:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def send_request(self, request_line, body=""):
        self.writer.write(
            f"{request_line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await self.reader.readuntil(b"\r\n\r\n")
        content = await self.reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200") or b'"code"' in content:
            raise RuntimeError(f"{request_line}: {content[:400]}")
        return json.loads(content)

    async def post_items(self, path, items, is_batch):
        if is_batch:
            return await self.send_request(f"POST {path}/batch", f"[{','.join(items)}]")
        return [await self.send_request(f"POST {path}", items[0])]


def get_health(server):
    async def request_health():
        connection = Connection(*await asyncio.open_connection("127.0.0.1", server.port))
        response = await connection.send_request("GET /health")
        connection.writer.close()
        return response

    return uvloop.run(asyncio.wait_for(request_health(), 60))


def wait_until_learnt(server, timeout_seconds=600):
    """Return the seconds until the served model has learnt every reward."""
    start_time = time.perf_counter()
    while (health := get_health(server))["learnt"] < health["rewards"]:
        if time.perf_counter() - start_time > timeout_seconds:
            raise TimeoutError(f"the service did not catch up: {health}")
        time.sleep(0.1)
    return time.perf_counter() - start_time


def send_traffic(server, events, traffic):
    """Each connection sends its next request on a response. Return decision requests' latencies."""
    run_id, indices, latencies = uuid.uuid4().hex, itertools.count(), []

    async def run_sender(stop_time):
        connection = Connection(*await asyncio.open_connection("127.0.0.1", server.port))
        while (start_time := time.perf_counter()) < stop_time:
            batch = [
                (next(indices), *random.choice(events)) for _ in range(traffic.batch_size or 1)
            ]
            if batch[-1][0] >= MAX_DECISION_COUNT:
                break
            prefix = random.choice(traffic.prefixes)
            items = [f'{{"id": "{run_id}-{i}", "context": {context}}}' for i, context, _ in batch]
            responses = await connection.post_items(
                f"{prefix}/decisions", items, traffic.batch_size
            )
            latencies.append(time.perf_counter() - start_time)
            items = [
                f'{{"id": "{response["id"]}", "reward": {sample_reward(means[response["arm"]])}}}'
                for response, (index, _, means) in zip(responses, batch, strict=True)
                if traffic.reward_interval and index % traffic.reward_interval == 0
            ]
            if items:
                await connection.post_items(f"{prefix}/rewards", items, traffic.batch_size)
        connection.writer.close()

    async def run_senders():
        stop_times = [time.perf_counter() + traffic.seconds] * traffic.connection_count
        await asyncio.wait_for(asyncio.gather(*map(run_sender, stop_times)), traffic.seconds + 60)

    uvloop.run(run_senders())
    return latencies


class Measurement:
    """Accumulates runs of one kind of traffic on one server."""

    def __init__(self, server, traffic):
        self.server, self.traffic = server, traffic
        self.latencies, self.seconds, self.cpu_seconds = [], 0.0, 0.0

    def run(self, events):
        self.seconds -= time.perf_counter()
        self.cpu_seconds -= get_cpu_seconds(self.server.process)
        self.latencies += send_traffic(self.server, events, self.traffic)
        self.cpu_seconds += get_cpu_seconds(self.server.process)
        self.seconds += time.perf_counter()

    @property
    def decision_count(self):
        return len(self.latencies) * (self.traffic.batch_size or 1)

    @property
    def rate(self):
        return self.decision_count / self.seconds

    @property
    def cpu_microseconds(self):
        return 1e6 * self.cpu_seconds / self.decision_count

    def get_latency_ms(self, percentile):
        return 1000 * np.percentile(self.latencies, percentile)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
