"""Tests that need Numba's bounds checks. `test_bounds.py` runs them in a process that has them."""

import copy
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from numba.core.errors import NumbaError

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.storage import container
from tests.format1.archives import FILES
from tests.format1.replay import compute_signal, make_contexts, make_customers

pytestmark = pytest.mark.skipif(
    os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="test_bounds.py runs these"
)

REWARD_KINDS = {
    "gaussian": lambda rng, signal: signal + rng.normal(0, 0.3, len(signal)),
    "binary": lambda rng, signal: 1.0 * (signal > 0),
    "revenue": lambda rng, signal: (signal > 0) * rng.lognormal(size=len(signal)),
}


class PolicyMachine(RuleBasedStateMachine):
    """Applies each operation to a policy, and to a copy that is saved and loaded in between."""

    @initialize(arm_count=st.integers(1, 4))
    def create_policies(self, arm_count):
        self.policies = [kb.AdaptiveSparkle(arm_count, seed=1) for _ in range(2)]
        self.rng, self.next_arm, self.added_columns = np.random.default_rng(0), arm_count, {}

    def make_contexts(self, row_count):
        return [row | self.added_columns for row in make_customers(self.rng, row_count)]

    def apply_to_both(self, method, *arguments):
        return [getattr(policy, method)(*arguments) for policy in self.policies]

    @rule(
        kind=st.sampled_from(list(REWARD_KINDS)),
        row_count=st.sampled_from([1, 40, 150]),
        is_batch=st.booleans(),
    )
    def learn_rows(self, kind, row_count, is_batch):
        contexts = self.make_contexts(row_count)
        arms = self.rng.choice(self.policies[0].arms, row_count)
        rewards = REWARD_KINDS[kind](self.rng, compute_signal(contexts) * (-1) ** arms)
        if is_batch:
            self.apply_to_both("learn_many", contexts, arms, rewards)
        else:
            for row in zip(contexts, arms, rewards, strict=True):
                self.apply_to_both("learn", *row)

    @rule()
    def add_arm(self):
        self.apply_to_both("add_arm", self.next_arm)
        self.next_arm += 1

    @precondition(lambda self: len(self.policies[0].arms) > 1)
    @rule(index=st.integers(0, 1))
    def remove_arm(self, index):
        self.apply_to_both("remove_arm", self.policies[0].arms[index])

    @precondition(lambda self: self.policies[0].rounds)
    @rule()
    def add_column(self):
        self.added_columns[name := f"column {len(self.added_columns)}"] = "level"
        self.apply_to_both("add_columns", [name])

    @rule(step=st.sampled_from([1, 3]))
    def forget_rounds(self, step):
        self.apply_to_both("forget_rounds", range(0, self.policies[0].rounds, step))

    @rule()
    def refit_terms(self):
        self.apply_to_both("refit")

    @rule()
    def save_and_load(self):
        self.policies[1] = storage.loads(storage.dumps(self.policies[1]))

    @rule()
    def compare_decisions(self):
        contexts = self.make_contexts(3)
        first, second = self.apply_to_both("choose", contexts[0])
        np.testing.assert_array_equal(first.probabilities, second.probabilities)
        np.testing.assert_allclose(
            first.probabilities, self.policies[0].probabilities(contexts)[0], atol=1e-4
        )
        assert first.probabilities.sum() == pytest.approx(1)
        totals = [sum(terms.values()) for terms in self.policies[1].explain(contexts[0]).values()]
        np.testing.assert_allclose(totals, self.policies[0].predict(contexts)[0], atol=1e-6)

    def teardown(self):
        if hasattr(self, "policies"):
            self.save_and_load()
            self.compare_decisions()


TestPolicyMachine = PolicyMachine.TestCase
TestPolicyMachine.settings = settings(
    max_examples=25,
    stateful_step_count=14,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def make_ensemble_file(kind):
    """A policy with both experts active and, for revenue, a size model."""
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(2, seed=1)
    contexts, arms = make_customers(rng, 150), np.arange(150) % 2
    rewards = REWARD_KINDS[kind](rng, compute_signal(contexts) * (-1) ** arms)
    for row in zip(contexts, arms, rewards, strict=True):
        policy.learn(*row)
    assert policy._learner.ensemble.stack.is_active.all()
    return storage.dumps(policy)


def mutate_array(array, rng):
    mutants = [array.astype(np.float32 if array.dtype != np.float32 else np.int64), array[None]]
    if array.ndim and array.size:
        axis = rng.integers(array.ndim)
        mutants += [np.delete(array, -1, axis), np.concatenate([array, array], axis)]
        for value in (-2, 200, 10**6) if array.dtype.kind in "iu" else (np.nan,):
            mutants.append(array.copy())
            mutants[-1].flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
    return mutants


def list_integer_nodes(node):
    """The parent and key of each integer in the manifest, reference numbers included."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if type(child) is int:
            yield node, key
        elif isinstance(child, list | dict):
            yield from list_integer_nodes(child)


def generate_mutants(data, rng):
    """Files with a valid checksum, each with one changed array or integer."""
    _, root, tensors = container.unpack(data)
    for name in rng.permutation(sorted(tensors))[:120]:
        mutants = mutate_array(tensors[name], rng)
        for index in rng.permutation(len(mutants))[:3]:
            yield container.pack(root, tensors | {name: np.ascontiguousarray(mutants[index])})
    for _ in range(80):
        mutant = copy.deepcopy(root)
        parent, key = (nodes := list(list_integer_nodes(mutant)))[rng.integers(len(nodes))]
        parent[key] = int(rng.choice([-2, parent[key] + 1, 5000]))
        yield container.pack(mutant, tensors)


def use_object(loaded, contexts):
    loaded.predict(contexts)
    if isinstance(loaded, kb.Policy):
        loaded.choose_many(contexts)
        if isinstance(contexts, list | np.ndarray):
            loaded.learn(contexts[0], loaded.choose(contexts[0]).arm, 1.0)


def count_out_of_bounds(data):
    """How many mutants are refused, and how many make compiled code index out of bounds."""
    rng, original = np.random.default_rng(0), storage.loads(data)
    names = original.schema.names if isinstance(original, kb.Policy) else ["age"]
    contexts, refused_count, out_of_bounds_count = make_contexts(rng, 6, names), 0, 0
    use_object(original, contexts)
    for mutant in generate_mutants(data, rng):
        try:
            loaded = storage.loads(mutant)
        except ValueError:
            refused_count += 1
            continue
        try:
            if type(loaded) is type(original):
                use_object(loaded, contexts)
        except IndexError as error:  # NumPy's own messages name the index
            out_of_bounds_count += str(error) == "index is out of bounds"
        except ValueError, ArithmeticError, NumbaError:
            pass
    return refused_count, out_of_bounds_count


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "binary",
        "revenue",
        "adaptive-joint",
        "adaptive-sparse",
        "sparkle",
        "knn-ucb",
        "regressor-scale-true",
    ],
)
def test_no_mutant_indexes_out_of_bounds(name):
    data = make_ensemble_file(name) if name in REWARD_KINDS else FILES[f"{name}.kb"]
    refused_count, out_of_bounds_count = count_out_of_bounds(storage.dumps(storage.loads(data)))
    assert refused_count > 20
    assert out_of_bounds_count == 0


def test_bounds_checks_detect_an_unvalidated_index():
    policy = storage.loads(FILES["adaptive-joint.kb"])
    policy._learner.additive.model.posterior.own_features[0, 0] = 10**6
    with pytest.raises(IndexError, match=r"^index is out of bounds$"):
        policy.choose([0.0, 0.0, 0.0])
    with pytest.raises(ValueError, match="feature index"):
        storage.loads(storage.dumps(policy))
