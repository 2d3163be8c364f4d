"""How often the lift's confidence sequence ever excludes 0, without and with a true effect.

    python -m benchmarks.service.coverage

A run has 4,000 rewards from returning subjects, a 10% holdout, and 60 looks from the fourth reward.
"""

import numpy as np

from kernelbandits.service.results.lift import Comparison, GroupMoments

OUTCOME_COUNT = 4000
HOLDOUT_SHARE = 0.1
LOOKS = np.unique(np.geomspace(4, OUTCOME_COUNT, 60).astype(int))
DISTRIBUTIONS = {
    "gaussian": lambda rng, subject_effects: rng.normal(subject_effects),
    "rare clicks": lambda rng, subject_effects: 1.0 * (rng.normal(subject_effects) > 3.3),
    "revenue": lambda rng, subject_effects: rng.lognormal(subject_effects) * (subject_effects > 1),
}


def compute_moments(units, rewards):
    n, y = np.bincount(units), np.bincount(units, rewards)
    return GroupMoments(int(n.sum()), y.sum(), int(n @ n), n @ y, y @ y)


def compute_lift(units, is_holdout, rewards):
    groups = [compute_moments(units[mask], rewards[mask]) for mask in (~is_holdout, is_holdout)]
    comparison = Comparison(1, "a", HOLDOUT_SHARE, 0.0, rewards.min(), rewards.max(), *groups)
    return comparison.compute_lift()


def compute_exclusion_rate(
    distribution, subject_count, effect=0.0, ignore_subjects=False, run_count=60
):
    """The share of runs whose interval excludes 0 at any look."""
    rng, exclusion_count = np.random.default_rng(0), 0
    for _ in range(run_count):
        subjects = rng.integers(subject_count, size=OUTCOME_COUNT)
        is_holdout = (rng.random(subject_count) < HOLDOUT_SHARE)[subjects]
        rewards = distribution(rng, rng.normal(size=subject_count)[subjects]) + effect * ~is_holdout
        units = np.arange(OUTCOME_COUNT) if ignore_subjects else subjects
        lifts = (compute_lift(units[:n], is_holdout[:n], rewards[:n]) for n in LOOKS)
        exclusion_count += any(low is not None and not low <= 0 <= high for _, low, high in lifts)
    return exclusion_count / run_count


def main():
    print("| Rewards | Effect | 100 subjects | 4,000 subjects |\n|---|--:|--:|--:|")
    for name, effect in [*((name, 0.0) for name in DISTRIBUTIONS), ("gaussian", 0.4)]:
        rates = (
            compute_exclusion_rate(DISTRIBUTIONS[name], subject_count, effect, run_count=1000)
            for subject_count in (100, 4000)
        )
        print(f"| {name} | {effect:g} |", *(f"{rate:.1%} |" for rate in rates))


if __name__ == "__main__":
    main()
