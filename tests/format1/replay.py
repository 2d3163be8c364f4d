"""What a loaded object answers, before and after more training. Uses only the public interface."""

import numpy as np
from scipy import sparse

import kernelbandits as kb

SPARSE_COLUMN_COUNT = 700
LATER_ROUND_COUNT = 80


def make_customers(rng, row_count):
    return [
        {
            "age": None if rng.random() < 0.1 else round(rng.uniform(20, 80), 1),
            "city": str(rng.choice(["Leeds", "York", "Ōme"])),
            "member": bool(rng.random() < 0.5),
        }
        for _ in range(row_count)
    ]


def make_contexts(rng, row_count, column_names):
    """Mappings for named columns, a CSR matrix for the wide table, and otherwise an array."""
    if isinstance(column_names[0], str):
        return make_customers(rng, row_count)
    values = rng.uniform(-1, 1, (row_count, len(column_names))).round(2)
    if len(column_names) < SPARSE_COLUMN_COUNT:
        return values
    values[:, 3:] *= rng.random((row_count, len(column_names) - 3)) < 0.005
    return sparse.csr_array(values)


def compute_signal(contexts):
    if isinstance(contexts, list):
        return np.array([(row["age"] or 0) > 55 or row["city"] == "York" for row in contexts]) - 0.5
    values = contexts[:, :3].toarray() if sparse.issparse(contexts) else contexts[:, :3]
    return np.sin(2 * values.sum(axis=1)) + values.prod(axis=1)


def replay_policy(policy):
    rng = np.random.default_rng(11)
    contexts = make_contexts(rng, LATER_ROUND_COUNT, policy.schema.names)
    answers = {"predictions": policy.predict(contexts), "selected": policy.selected_features()}
    if not policy.seed:
        policy.reseed(11)
    is_binary = policy.predict(contexts).min() >= 0
    arms, probabilities = [], []
    for index, signal in enumerate(compute_signal(contexts)):
        batch = contexts[index : index + 1]
        decisions = policy.choose_many(batch)
        reward = signal if decisions.arm[0] == policy.arms[-1] else -signal
        policy.learn_many(batch, decisions.arm, [float(reward > 0) if is_binary else reward])
        arms.append(decisions.arm.item())
        probabilities.append(decisions.probability.item())
    return answers | {"later_arms": arms, "later_probabilities": probabilities}


def replay_optimizer(optimizer):
    (pending,) = optimizer.pending
    answers = {"predictions": list(optimizer.predict(pending))}
    optimizer.tell(pending, 0.5)
    points = []
    for index in range(6):
        points.append(optimizer.ask())
        optimizer.tell(points[-1], np.sin(index))
    return answers | {"later_points": points, "later_recommendation": optimizer.recommend()}


def replay_regressor(regressor):
    names = list(getattr(regressor, "feature_names_in_", range(regressor.n_features_in_)))
    contexts = make_contexts(np.random.default_rng(11), 20, names)
    return {
        "predictions": regressor.predict(contexts),
        "selected": regressor.selected_features(),
        "penalties": [regressor.rho_, regressor.lam_],
    }


def replay_object(loaded):
    if isinstance(loaded, kb.Policy):
        return replay_policy(loaded)
    if isinstance(loaded, kb.Optimizer):
        return replay_optimizer(loaded)
    if isinstance(loaded, kb.SparseAdditiveRegressor):
        return replay_regressor(loaded)
    return {"predictions": loaded.profile([0.0, 0.1, 0.4, 0.9]), "repr": repr(loaded)}
