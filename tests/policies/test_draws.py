"""Without a seed, no two policies repeat each other's draws."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernelbandits as kb
from kernelbandits import storage
from tests.format1.user_classes import Greedy
from tests.policies.cases import ARMS, FRAME, LOGGED_ARMS, POLICY_FACTORIES, REWARDS

DUPLICATORS = {
    "load": lambda policy: storage.loads(storage.dumps(policy)),
    "pickle": lambda policy: pickle.loads(pickle.dumps(policy)),
    "pickle-protocol-0": lambda policy: pickle.loads(pickle.dumps(policy, 0)),
    "deepcopy": copy.deepcopy,
    "fresh": kb.Policy.fresh,
}


@storage.storable("test-vars-state")
class VarsStateGreedy(Greedy):
    def __getstate__(self):
        return vars(self)


@storage.storable("test-slotted")
class SlottedGreedy(Greedy):
    __slots__ = ("label",)


@pytest.fixture
def seeded_entropy():
    """Overrides the fixture in conftest.py, as these tests need the system's entropy."""


def draw_arms(policy):
    """An untrained policy repeats these by chance with probability 3**-60."""
    return tuple(policy.choose_many(np.zeros((60, 1))).arm)


def test_default_policies_draw_independently(name):
    policy = POLICY_FACTORIES[name](ARMS)
    copies = [duplicate(policy) for duplicate in [*DUPLICATORS.values()] * 2]
    policies = [policy, POLICY_FACTORIES[name](ARMS), *copies]
    assert len(set(map(draw_arms, policies))) == len(policies)


@pytest.mark.parametrize("duplicate", DUPLICATORS.values(), ids=DUPLICATORS)
@pytest.mark.parametrize("policy_class", [VarsStateGreedy, SlottedGreedy])
def test_subclass_copies_replay_only_with_seed(policy_class, duplicate):
    seeded, unseeded = policy_class(ARMS, seed=0), policy_class(ARMS, seed=None)
    assert draw_arms(duplicate(seeded)) == draw_arms(seeded)
    assert draw_arms(duplicate(unseeded)) != draw_arms(unseeded)


@pytest.mark.parametrize("method", ["load", "pickle", "deepcopy"])
def test_subclass_slots_are_copied(method):
    policy = SlottedGreedy(ARMS)
    policy.label = "spring"
    assert DUPLICATORS[method](policy).label == "spring"


def test_reseed_switches_between_replay_and_independence():
    policy = kb.baselines.Uniform(ARMS)
    policy.reseed(3)
    assert draw_arms(copy.deepcopy(policy)) == draw_arms(policy)
    policy.reseed(None)
    assert draw_arms(copy.deepcopy(policy)) != draw_arms(policy)


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize(("seed", "expected_count"), [(None, 3), (0, 1)])
def test_forked_processes_replay_only_with_seed(seed, expected_count):
    policy, context = kb.baselines.Uniform(ARMS, seed=seed), multiprocessing.get_context("fork")
    draw_arms(policy)
    queue = context.Queue()
    processes = [context.Process(target=lambda: queue.put(draw_arms(policy))) for _ in range(2)]
    for process in processes:
        process.start()
    draws = {draw_arms(policy), *(queue.get(timeout=60) for _ in processes)}
    for process in processes:
        process.join(60)
    assert len(draws) == expected_count


def test_fit_does_not_depend_on_seed(name, policy):
    unseeded = POLICY_FACTORIES[name](ARMS)
    unseeded.learn_many(FRAME, LOGGED_ARMS, REWARDS)
    assert_array_equal(unseeded.probabilities(FRAME), policy.probabilities(FRAME))
