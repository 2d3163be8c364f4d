"""Slates, unseen candidates and large catalogues: python -m benchmarks.catalog_features"""

import time

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import kernelbandits as kb

SEED_COUNT = 3
POSITION_WEIGHTS = np.array([1.0, 0.6, 0.35])


def compute_click_rates(context, items):
    return expit(-1.5 + 6 * (context[0] - 0.5) * (items[:, 0] - 0.5) + 2 * (items[:, 1] - 0.5))


def measure_slate_share(seed, item_count, has_features, round_count=4000):
    """The share of the best slate's expected clicks: over the run, and over its last quarter."""
    rng = np.random.default_rng(seed)
    items, clicks = rng.random((item_count, 5)), []
    policy = kb.AdaptiveSparkle(item_count, arm_features=items if has_features else None, seed=seed)
    for context in rng.random((round_count, 8)):
        rates, arms = compute_click_rates(context, items), policy.rank_arms(context, count=3).arms
        for position, arm in enumerate(arms):
            reward = rng.random() < POSITION_WEIGHTS[position] * rates[arm]
            policy.learn(context, arm, reward, position=position)
        clicks.append(np.array([rates[arms], np.sort(rates)[:-4:-1]]) @ POSITION_WEIGHTS)
    totals = np.sum(clicks, axis=0), np.sum(clicks[-round_count // 4 :], axis=0)
    return [actual / best for actual, best in totals]


def measure_candidate_share(seed, repeats_names, round_count=3000):
    """The share of the best of 10 candidates' expected clicks, and the microseconds per round."""
    rng, policy = np.random.default_rng(seed), kb.AdaptiveSparkle(seed=seed)
    pool, clicks, seconds = rng.random((100, 5)), [], 0.0
    for round_index, context in enumerate(rng.random((round_count, 8))):
        names = (
            rng.choice(100, 10, replace=False)
            if repeats_names
            else 10 * round_index + np.arange(10)
        )
        items = pool[names] if repeats_names else rng.random((10, 5))
        rows = (dict(zip("abcde", row, strict=True)) for row in items.tolist())
        candidates, rates = (
            dict(zip(names.tolist(), rows, strict=True)),
            compute_click_rates(context, items),
        )
        uniform, start_time = rng.random(), time.process_time()
        arm = policy.choose(context, candidates=candidates).arm
        rate = rates[list(candidates).index(arm)]
        policy.learn(context, arm, uniform < rate, features=candidates[arm])
        seconds += time.process_time() - start_time
        clicks.append((rate, rates.max()))
    return np.divide(*np.sum(clicks, axis=0)), 1e6 * seconds / round_count


def time_catalog(item_count, column_count=20, round_count=150):
    """Milliseconds: the median and the slowest `choose`, the median `learn`, and a refit."""
    rng = np.random.default_rng(0)
    items, contexts = rng.random((item_count, column_count)), rng.random((5000, 20))
    policy, arms = (
        kb.AdaptiveSparkle(item_count, arm_features=items),
        rng.integers(item_count, size=5000),
    )
    means = 4 * (contexts[:, 0] - 0.5) * (items[arms, 0] - 0.5) + np.sin(5 * items[arms, 1])
    policy.learn_many(contexts, arms, means + rng.normal(0, 0.5, 5000))
    durations = []
    for context in contexts[:round_count]:
        times = [time.process_time()]
        arm = policy.choose(context).arm
        times.append(time.process_time())
        policy.learn(context, arm, rng.normal())
        durations.append(np.diff([*times, time.process_time()]))
    start_time, (decisions, updates) = time.process_time(), np.transpose(durations)
    policy.refit()
    refit_seconds = time.process_time() - start_time
    return 1e3 * np.array(
        [np.median(decisions), decisions.max(), np.median(updates), refit_seconds]
    )


def main():
    for item_count, has_features in [(100, True), (12, False)]:
        shares = [measure_slate_share(seed, item_count, has_features) for seed in range(SEED_COUNT)]
        label = (
            f"Slates of 3 among {item_count} arms {'with' if has_features else 'without'} features"
        )
        print(
            "{}: {:.1%} of the best, {:.1%} in the last quarter".format(label, *np.mean(shares, 0))
        )
    for label, repeats_names in [("Recurring", True), ("Unseen", False)]:
        results = [measure_candidate_share(seed, repeats_names) for seed in range(SEED_COUNT)]
        print(
            "{} candidates: {:.1%} of the best, {:.0f} µs a round".format(
                label, *np.mean(results, 0)
            )
        )
    for item_count in (1_000, 100_000, 1_000_000):
        template = "{:,} arms, ms: choose {:.2f} (slowest {:.0f}), learn {:.3f}, refit() {:.0f}"
        print(template.format(item_count, *time_catalog(item_count)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
