"""The coverage of 95% intervals, and the rate of false lifts, on simulated logs.

    python -m benchmarks.coverage [--logs N] [--measures NAME ...] [KIND ...]

`snips` and `dr` score a fixed rule, or each single arm in the log of a learning policy.
`cross-fitted` scores an `AdaptiveSparkle` against the mean value of its fold policies.
`false lifts` is the share of logs without any arm effect in which that policy beats the best arm.
`false alarms` is the share of valid logs that raise OutcomeColumnError.
Slower measures use a fraction of the logs. Only supported estimates count towards coverage.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

import kernelbandits as kb
from kernelbandits.evaluation.off_policy import OutcomeColumnError, UnsupportedEstimateWarning

COLUMN_COUNT, ARM_COUNT = 5, 3
LOG_FRACTIONS = {"snips": 1, "dr": 1 / 10, "cross-fitted": 1 / 40, "false lifts": 1 / 25}
POPULATION = np.random.default_rng(2**32).normal(size=(1_000_000, COLUMN_COUNT))


def compute_effects(x):
    return np.column_stack([x[:, 0], np.sin(2 * x[:, 1]), 0.5 * x[:, 2] ** 2 - 0.5])


def compute_rule_probabilities(x):
    return softmax(3 * compute_effects(x), axis=1)


def draw_normal(rng, means):
    return rng.normal(means)


def draw_clicks(rng, means):
    return (rng.random(means.shape) < means).astype(float)


def draw_revenue(rng, means, sigma=1.5):
    return draw_clicks(rng, means / 50) * rng.lognormal(
        np.log(50) - sigma**2 / 2, sigma, means.shape
    )


@dataclass(frozen=True)
class LogKind:
    link: Callable = lambda latent: latent
    draw_rewards: Callable = draw_normal
    row_count: int = 2000
    logging_slope: float = 0.0  # how strongly the logging policy depends on the context
    rows_per_customer: int = 1
    has_identifier: bool = False  # then only two columns are constant within a customer
    propensities: str = "stated"  # or "constant", "estimate" or "learning"
    has_outcome_column: bool = False

    def compute_means(self, x, has_effects=True):
        return self.link(has_effects * compute_effects(x) + x[:, [3]])

    def draw_log(self, rng, has_effects):
        """The contexts as an array, and the row-wise arguments of `evaluate`."""
        customers = rng.permutation(self.row_count) // self.rows_per_customer
        x = rng.normal(size=(self.row_count, COLUMN_COUNT))[customers]
        if self.has_identifier:
            x[:, :3] = rng.normal(size=(self.row_count, 3))
        means = self.compute_means(x, has_effects)
        if self.rows_per_customer > 1:
            means = means + rng.normal(size=(self.row_count, 1))[customers]
        all_rewards, rows = self.draw_rewards(rng, means), np.arange(self.row_count)
        if self.propensities == "learning":
            policy = kb.AdaptiveSparkle(ARM_COUNT, seed=int(rng.integers(2**32)))
            run = kb.simulate(policy, x, all_rewards)
            arms, propensities = run.arms, run.probabilities
        else:
            probabilities = softmax(self.logging_slope * x[:, [3, 4, 0]], axis=1)
            arms = rng.multinomial(1, probabilities).argmax(axis=1)[
                customers if self.rows_per_customer > 1 else rows
            ]
            by_kind = {"stated": probabilities[rows, arms], "constant": 1 / ARM_COUNT}
            propensities = by_kind.get(self.propensities, "estimate")
        contexts = {f"x{index}": column for index, column in enumerate(x.T)}
        if self.has_identifier:
            contexts["card"] = [f"c{customer}" for customer in customers]
        if self.has_outcome_column:
            contexts["spend"] = all_rewards[rows, arms] * rng.uniform(30, 200, self.row_count)
        return x, (contexts, arms, all_rewards[rows, arms], propensities)


KINDS = {
    "uniform logging": LogKind(),
    "nonuniform logging": LogKind(logging_slope=0.8),
    "3% clicks": LogKind(lambda z: expit(z / 2 - 3.7), draw_clicks, logging_slope=0.4),
    "0.05% clicks": LogKind(lambda z: expit(z / 2 - 7.8), draw_clicks, 10_000, 0.4),
    "skewed revenue": LogKind(lambda z: 50 * expit(z / 2 - 4), draw_revenue, logging_slope=0.4),
    "repeated contexts": LogKind(rows_per_customer=10),
    "identifier column": LogKind(rows_per_customer=10, has_identifier=True),
    "outcome column": LogKind(lambda z: expit(z / 2 - 2), draw_clicks, has_outcome_column=True),
    "wrong constant propensity": LogKind(logging_slope=0.5, propensities="constant"),
    "estimated propensities": LogKind(logging_slope=0.8, propensities="estimate"),
    "learning policy": LogKind(propensities="learning"),
    "learning policy, clicks": LogKind(
        lambda z: expit(z / 2 - 1), draw_clicks, propensities="learning"
    ),
}


def evaluate_with_remedy(policy, log, **arguments):
    """The result after the remedy that an OutcomeColumnError names, and whether it was raised."""
    contexts, arms, rewards, _ = log
    try:
        return kb.evaluate(policy, *log, **arguments), False
    except OutcomeColumnError as error:
        if "spend" in error.columns:
            remaining = {name: column for name, column in contexts.items() if name != "spend"}
            return kb.evaluate(policy, remaining, *log[1:], **arguments), True
        return kb.evaluate(policy, contexts, arms, rewards, "estimate", **arguments), True


def evaluate_cross_fitted(kind, log):
    """The estimate, and the true mean value of the policies that were trained for it."""
    fold_policies = []

    class RecordedPolicy(kb.AdaptiveSparkle):
        def learn_batches(self, read):
            super().learn_batches(read)
            fold_policies.append(self)

    result, _ = evaluate_with_remedy(RecordedPolicy(ARM_COUNT, seed=0), log, cross_fit=True)
    x, regrets = POPULATION[:10_000], []
    contexts = {f"x{index}": column for index, column in enumerate(x.T)} | {"card": [None] * len(x)}
    means = kind.compute_means(x)
    for policy in fold_policies:
        values = (policy.probabilities(contexts) * means).sum(axis=1)
        regrets.append(means.mean() - values.mean())
    return result, kind.compute_means(POPULATION).mean() - np.mean(regrets)


def measure_kind(kind, log_count, measures):
    """A list of booleans for each measure."""
    means = kind.compute_means(POPULATION)
    rule_value = (compute_rule_probabilities(POPULATION) * means).sum(axis=1).mean()
    arm_values = means.mean(axis=0)
    outcomes = {name: [] for name in (*measures, "supported", "false alarms")}

    def record_coverage(measure, estimate, true_value):
        outcomes["supported"].append(estimate.supported)
        if estimate.supported:
            outcomes[measure].append(estimate.low <= true_value <= estimate.high)

    is_valid = kind.propensities != "constant" and not kind.has_outcome_column
    fits_propensities = kind.propensities != "stated"
    fractions = [
        LOG_FRACTIONS[name] for name in measures if name != "snips" or not fits_propensities
    ]
    for seed in range(round(log_count * max(fractions, default=0))):
        rng = np.random.default_rng(seed)
        x, log = kind.draw_log(rng, has_effects=True)
        for measure in (name for name in measures if seed < log_count * LOG_FRACTIONS[name]):
            if measure == "cross-fitted":
                record_coverage(measure, *evaluate_cross_fitted(kind, log))
            elif measure == "false lifts":
                _, null_log = kind.draw_log(rng, has_effects=False)
                policy = kb.AdaptiveSparkle(ARM_COUNT, seed=0)
                lift = evaluate_with_remedy(policy, null_log, cross_fit=True)[0].lift_over_best_arm
                outcomes[measure].append(bool(lift and lift.supported and lift.low > 0))
            elif measure == "dr" or not fits_propensities:
                rule = compute_rule_probabilities(x)
                result, has_raised = evaluate_with_remedy(rule, log, method=measure)
                outcomes["false alarms"] += [has_raised] * is_valid
                if kind.propensities == "learning":
                    for arm, estimate in result.arms.items():
                        record_coverage(measure, estimate, arm_values[arm])
                else:
                    record_coverage(measure, result, rule_value)
    return outcomes


def print_row(name, outcomes):
    cells = (f"{np.mean(flags):.1%} ({len(flags)})" if flags else "" for flags in outcomes.values())
    print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--logs", type=int, default=400)
    parser.add_argument("--measures", nargs="+", default=list(LOG_FRACTIONS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", UnsupportedEstimateWarning)
    totals = {name: [] for name in (*options.measures, "supported", "false alarms")}
    print("| Log |", " | ".join(totals), "|\n|---|" + "--:|" * len(totals))
    for name in options.kinds:
        outcomes = measure_kind(KINDS[name], options.logs, options.measures)
        print_row(name, outcomes)
        totals = {measure: totals[measure] + flags for measure, flags in outcomes.items()}
    print_row("all", totals)


if __name__ == "__main__":
    main()
