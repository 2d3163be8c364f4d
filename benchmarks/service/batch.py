"""Decisions a second on the batch route and on the single route, with a trained model.

python -m benchmarks.service.batch [POSTGRESQL_URL]
"""

import gc
import sys

from benchmarks.service.traffic import (
    Measurement,
    Traffic,
    create_events,
    get_database_factories,
    print_row,
    run_service,
    send_traffic,
    wait_until_learnt,
)

CASES = [
    Traffic(1, 0),
    Traffic(64, 0),
    Traffic(1, 0, batch_size=500),
    Traffic(4, 0, batch_size=500),
]
RUN_COUNT = 2


def main(postgres_url=None):
    events = create_events()
    gc.freeze()
    print("| Database | Connections | Batch size | Decisions a second | Server CPU, µs |")
    print("|---|" + "--:|" * 4)
    for name, create_database in get_database_factories(postgres_url).items():
        with create_database() as target, run_service(target) as server:
            send_traffic(server, events, Traffic(4, 1, seconds=1))
            wait_until_learnt(server)
            measurements = [Measurement(server, traffic) for traffic in CASES]
            for measurement in measurements * RUN_COUNT:
                measurement.run(events)
            for each in measurements:
                sizes = each.traffic.connection_count, each.traffic.batch_size or "single"
                print_row(name, *sizes, f"{each.rate:,.0f}", f"{each.cpu_microseconds:,.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
