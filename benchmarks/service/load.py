"""Decisions a second at 100 columns, with durable commits and training in progress.

    python -m benchmarks.service.load [POSTGRESQL_URL]

In brackets are the figures of a bare FastAPI endpoint with the same commit, in alternating runs.
The service catches up before each run of the bare endpoint, which so has the machine to itself.
SQLite's files go to the temporary directory, so set TMPDIR if that is not on a disk.
"""

import gc
import json
import sys
import tempfile

import numpy as np

import kernelbandits as kb
from benchmarks.service.traffic import (
    ARMS,
    Measurement,
    Traffic,
    create_events,
    get_database_factories,
    print_row,
    run_server,
    run_service,
    sample_reward,
    send_traffic,
    wait_until_learnt,
)

NEW_MODEL_CASES = [Traffic(64, 10), Traffic(64, 1), Traffic(1, 1)]
FULL_MODEL_CASES = [Traffic(64, 1, seconds=5)]
FULL_MODEL_ROW_COUNT = 60_000
RUN_COUNT = 3
WARM_UP = Traffic(4, 1, seconds=0.5)


def save_full_policy(events, path):
    """A policy that keeps nearly as many rows as it can."""
    policy, arms = kb.AdaptiveSparkle(ARMS), np.random.default_rng(0).choice(ARMS, len(events))
    contexts = [json.loads(context) for context, _ in events]
    rewards = [sample_reward(means[arm]) for (_, means), arm in zip(events, arms, strict=True)]
    policy.learn_many(contexts, arms, rewards)
    policy.save(path)


def compare_with_bare(name, create_database, events, cases, *options):
    with (
        create_database() as bare_target,
        run_server("benchmarks.service.bare", bare_target) as bare_server,
        create_database() as target,
        run_service(target, *options) as server,
    ):
        send_traffic(bare_server, events, WARM_UP)
        send_traffic(server, events, WARM_UP)
        wait_until_learnt(server)  # which includes compiling, after an installation
        for traffic in cases:
            own, bare = Measurement(server, traffic), Measurement(bare_server, traffic)
            lag_seconds = 0.0
            for _ in range(RUN_COUNT):
                bare.run(events)
                own.run(events)
                lag_seconds = max(lag_seconds, wait_until_learnt(server))
            print_row(
                name,
                traffic.connection_count,
                f"{1 / traffic.reward_interval:.0%}",
                f"{own.rate:,.0f} ({bare.rate:,.0f})",
                f"{own.rate / bare.rate:.0%}",
                *(
                    f"{own.get_latency_ms(percentile):.1f} ({bare.get_latency_ms(percentile):.1f})"
                    for percentile in (50, 99)
                ),
                f"{own.cpu_microseconds:,.0f} ({bare.cpu_microseconds:,.0f})",
                f"{lag_seconds:.1f}",
            )


def main(postgres_url=None):
    events = create_events(FULL_MODEL_ROW_COUNT)
    print(
        "| Database | Connections | Rewarded | Decisions a second | Of bare | p50, ms | p99, ms "
        "| Server CPU, µs | Lag, s |\n|---|" + "--:|" * 8
    )
    with tempfile.TemporaryDirectory() as directory:
        save_full_policy(events, path := f"{directory}/full.kb")
        gc.freeze()  # or the client's collections over its events would count as latency
        for name, create_database in get_database_factories(postgres_url).items():
            compare_with_bare(name, create_database, events, NEW_MODEL_CASES)
            options = FULL_MODEL_CASES, "--policy", path
            compare_with_bare(f"{name}, full model", create_database, events, *options)


if __name__ == "__main__":
    main(*sys.argv[1:])
