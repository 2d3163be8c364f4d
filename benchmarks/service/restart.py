"""The time to the first decision after a restart, and to read the results, by the log's size.

    python -m benchmarks.service.restart [POSTGRESQL_URL]

Every event has 100 columns and a reward that the model has learnt.
"""

import sys
import time

import httpx

from benchmarks.service.traffic import (
    ARMS,
    Traffic,
    create_events,
    get_database_factories,
    get_health,
    print_row,
    run_service,
    send_traffic,
    wait_until_learnt,
)

LOG_SIZES = (1_000, 100_000)
OPTIONS = "--arms", ",".join(ARMS), "--control", ARMS[0]


def measure_size(target, events, log_size):
    with run_service(target, *OPTIONS) as server:
        while get_health(server)["decisions"] < log_size:
            send_traffic(server, events, Traffic(1, 1, seconds=0.01, batch_size=500))
        wait_until_learnt(server)
    start_time = time.perf_counter()
    with run_service(target, *OPTIONS) as server, httpx.Client(trust_env=False) as client:
        send_traffic(server, events, Traffic(1, 0, seconds=0.01))
        start_seconds = time.perf_counter() - start_time
        url = f"http://127.0.0.1:{server.port}/results"
        results_seconds = min(client.get(url).elapsed.total_seconds() for _ in range(20))
    return f"{start_seconds:.1f}", f"{1000 * results_seconds:.1f}"


def main(postgres_url=None):
    events = create_events()
    print("| Database | Events | Restart, s | `/results`, ms |\n|---|--:|--:|--:|")
    for name, create_database in get_database_factories(postgres_url).items():
        with create_database() as target:
            for log_size in LOG_SIZES:
                print_row(name, f"{log_size:,}", *measure_size(target, events, log_size))


if __name__ == "__main__":
    main(*sys.argv[1:])
