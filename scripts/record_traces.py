"""Print a digest of seeded runs of every policy and optimiser method.

    python scripts/record_traces.py [PREFIX ...]

Run it before and after a refactoring, on one machine: equal output means equal decisions.
"""

import hashlib
import sys
from functools import partial

import numpy as np
from scipy import sparse

import kernelbandits as kb

METHODS = "auto", "gp-ucb", "sup-kernel-ucb", "bpe", "rips", "gp-threds", "ucb-meta", "lp-gp-ucb"


def make_problem(kind, row_count, arm_count=3):
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 1, (row_count, 12))
    means = np.sin(3 * values[:, :arm_count]) + (values[:, [3]] > 0.2) * np.arange(arm_count) / 3
    means[:, 0] += values[:, 4] * values[:, 5] + np.cos(2 * values[:, :3].sum(axis=1))
    means[:, 1] += values[:, 6:].sum(axis=1) / 5
    rewards = means + rng.standard_t(3, means.shape) * 0.2
    if kind == "binary":
        return values, (rewards > 0.5).astype(float)
    if kind == "mappings":
        levels = np.digitize(values[:, 0], [-0.5, 0, 0.5])
        return [
            {"a": f"level {level}", "b": None if row[1] > 0.8 else row[1], "c": row[2] > 0}
            for level, row in zip(levels, values.tolist(), strict=True)
        ], rewards
    if kind == "sparse":
        noise = sparse.random_array((row_count, 1500), density=0.003, rng=rng)
        return sparse.hstack([sparse.csr_array(values), noise], format="csr"), rewards
    return values, rewards


def trace_stream(create_policy, kind, row_count):
    contexts, rewards = make_problem(kind, row_count)
    policy, trace = create_policy(3, seed=1), []
    for index, context in enumerate(contexts):
        if index == row_count // 2:
            policy.add_arm(3)
        decision = policy.choose(context)
        policy.learn(context, decision.arm, rewards[index, decision.arm % 3])
        trace.append(decision.probabilities)
    policy.remove_arm(1)
    policy.learn(contexts[0], 0, rewards[0, 0])
    return [*trace, policy.predict(contexts[:50]), list(policy.importance().values())]


def trace_batches(kind, row_count, batch_count):
    contexts, rewards = make_problem(kind, row_count)
    policy, trace = kb.AdaptiveSparkle(3, seed=1), []
    for rows in np.array_split(np.arange(row_count), batch_count):
        decisions = policy.choose_many(contexts[rows])
        policy.learn_many(contexts[rows], decisions.arm, rewards[rows, decisions.arm])
        trace.append(decisions.probabilities)
    return [*trace, policy.predict(contexts[:50]), policy.curve(0).high, policy.noise()]


def trace_optimizer(method):
    optimizer, rng = kb.Optimizer([(0, 1)] * 2, method, 40, seed=1), np.random.default_rng(0)
    for _ in range(20):
        for point in optimizer.ask(), optimizer.ask():
            optimizer.tell(point, np.sin(5 * point).sum() + rng.normal(0, 0.05))
    return [*(trial.x for trial in optimizer.history), optimizer.recommend()]


def trace_regressor():
    values, rewards = make_problem("gaussian", 300)
    return [kb.SparseAdditiveRegressor().fit(values, rewards[:, 0]).predict(values)]


def trace_evaluation():
    values, rewards = make_problem("gaussian", 2000)
    arms = np.random.default_rng(0).integers(3, size=2000)
    log = values, arms, rewards[np.arange(2000), arms], np.full(2000, 1 / 3)
    value = kb.evaluate(kb.AdaptiveSparkle(3, seed=1), *log, cross_fit=True).value
    return [value[:3] if isinstance(value, tuple) else value]


def list_traces():
    traces = {
        f"adaptive-{kind}": partial(trace_stream, kb.AdaptiveSparkle, kind, 1500)
        for kind in ("gaussian", "binary", "mappings")
    }
    decaying = partial(kb.AdaptiveSparkle, half_life=100)
    traces["adaptive-half-life"] = partial(trace_stream, decaying, "gaussian", 1200)
    traces["adaptive-sparse"] = partial(trace_batches, "sparse", 1200, 6)
    traces["adaptive-subsampled"] = partial(trace_batches, "binary", 90_000, 4)
    traces["adaptive-large-log"] = partial(trace_batches, "gaussian", 150_000, 1)
    policies = {
        "sparkle": partial(kb.Sparkle, horizon=400),
        "baseline-kernel-ridge": partial(kb.baselines.KernelRidgeBandit, horizon=400),
        "baseline-lasso": kb.baselines.LassoBandit,
        "baseline-knn-ucb": kb.baselines.KnnUcb,
        "baseline-lin-ucb": kb.baselines.LinUcb,
    }
    traces |= {
        name: partial(trace_stream, rule, "mappings", 300) for name, rule in policies.items()
    }
    traces |= {f"optimizer-{method}": partial(trace_optimizer, method) for method in METHODS}
    return traces | {"regressor": trace_regressor, "evaluation": trace_evaluation}


if __name__ == "__main__":
    for name, run_trace in list_traces().items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            values = np.concatenate([np.ravel(part) for part in run_trace()]).astype(float)
            print(name, hashlib.sha256(values.tobytes()).hexdigest()[:16], flush=True)
