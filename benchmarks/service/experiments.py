"""The cost of 100 experiments in one server, idle and under traffic, beside that of one.

python -m benchmarks.service.experiments [POSTGRESQL_URL]
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.service.traffic import (
    ARMS,
    Measurement,
    Traffic,
    create_events,
    get_cpu_seconds,
    get_database_factories,
    print_row,
    run_service,
)

CASES = [(1, 1), (100, 1), (100, 100)]  # experiments, and those among them with traffic
IDLE_SECONDS = 4


def measure_case(target, config_path, events, experiment_count, active_count):
    tables = (f"[experiments.e{index}]\narms = {ARMS}\n" for index in range(experiment_count))
    config_path.write_text("".join(tables))
    start_time = time.perf_counter()
    with run_service(target, "--config", config_path) as server:
        start_seconds = time.perf_counter() - start_time
        time.sleep(1)
        cpu_seconds = get_cpu_seconds(server.process)
        time.sleep(IDLE_SECONDS)
        idle_share = (get_cpu_seconds(server.process) - cpu_seconds) / IDLE_SECONDS
        megabytes = server.process.memory_info().rss / 1e6
        prefixes = tuple(f"/experiments/e{index}" for index in range(active_count))
        measurement = Measurement(server, Traffic(64, 10, seconds=6, prefixes=prefixes))
        measurement.run(events)
    rates = f"{measurement.rate:,.0f}", f"{measurement.cpu_microseconds:,.0f}"
    return f"{start_seconds:.1f}", f"{megabytes:.0f}", f"{idle_share:.1%}", *rates


def main(postgres_url=None):
    events = create_events()
    gc.freeze()
    print(
        "| Database | Experiments | With traffic | Start, s | Memory, MB | Idle CPU "
        "| Decisions a second | Server CPU, µs |\n|---|" + "--:|" * 7
    )
    for name, create_database in get_database_factories(postgres_url).items():
        for case in CASES:
            with create_database() as target, tempfile.TemporaryDirectory() as directory:
                config_path = Path(directory, "experiments.toml")
                print_row(name, *case, *measure_case(target, config_path, events, *case))


if __name__ == "__main__":
    main(*sys.argv[1:])
