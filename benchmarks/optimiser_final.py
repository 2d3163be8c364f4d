"""The regret of `recommend()` over the best peer's, on reaction tables and BBOB functions.

The Gaussian process peers of --slow recommend their best result.

The problems and the four fast peers are in optimiser_bench.py, which is kept with the data. With
--slow, the peers are Optuna's GP sampler and BoTorch instead. Their runs are cached in
optimiser_final.json.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.optimiser_peers import BoTorch, Optuna, ResultCache
from benchmarks.problems import data_script

RATIO_OFFSET = 0.01  # added to both regrets, whose ratio means nothing near 0


def search_with_peer(create_peer, problem, seed, points, losses):
    """An ask-and-tell peer as a method of optimiser_bench.py."""
    peer, told_count = create_peer(sum(problem.widths), seed), 0
    while len(losses) < problem.budget:
        for point, loss in zip(points[told_count:], losses[told_count:], strict=True):
            peer.tell(point, -loss)
        told_count = len(losses)
        yield from peer.ask_batch(problem.batch_size, problem.points)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--slow", action="store_true")
    parser.add_argument("--peers-only", action="store_true")
    arguments = parser.parse_args()
    bench, cache = data_script("../optimiser_bench.py"), ResultCache(Path(__file__))
    peers = bench.PEERS
    if arguments.slow:
        slow_peers = {"optuna_gp": partial(Optuna, "GP"), "botorch": BoTorch}
        peers = {name: partial(search_with_peer, peer) for name, peer in slow_peers.items()}

    print(f"| Case | Ours | {' | '.join(peers)} | Ratio |\n|---{'|--:' * (len(peers) + 2)}|")
    ratios = defaultdict(list)
    for case in bench.NAMES:
        if not any(part in case for part in arguments.cases or [""]):
            continue
        runs = [
            cache.get_runs(
                f"{case}, {name}", arguments.seeds, partial(bench.run_method, peer, case)
            )
            for name, peer in peers.items()
        ]
        if arguments.peers_only:
            continue
        ours = [
            bench.run_method(bench.search_kernelbandits, case, s) for s in range(arguments.seeds)
        ]
        final, _, mean = np.mean([ours, *runs], axis=1).T
        ratio = (final[0] + RATIO_OFFSET) / (final[1:].min() + RATIO_OFFSET)
        for group in case.partition("/")[2], "all":
            ratios[group].append((ratio, mean[0] / mean[1:].min(), ratio > 1))
        print(f"| {case} | {' | '.join(f'{r:.3f}' for r in final)} | {ratio:.2f} |", flush=True)
    for group, rows in ratios.items():
        final, cumulative = gmean(np.array(rows)[:, :2])
        losses = f"{sum(row[2] for row in rows)} losses in {len(rows)}"
        print(f"{group}: final {final:.2f}, cumulative {cumulative:.2f}, {losses}")


if __name__ == "__main__":
    main()
