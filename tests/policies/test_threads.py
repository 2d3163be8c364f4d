"""Several threads may share one policy."""

import copy
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import kernelbandits as kb
from kernelbandits._internal.threads import one_blas_thread
from tests.format1.user_classes import Greedy
from tests.policies.cases import ARMS, CONTEXTS, FRAME, LOGGED_ARMS, REWARDS, make_log

TIMEOUT_SECONDS = 60


class PausingGreedy(Greedy):
    """Its state is inconsistent from `is_paused` until `may_resume`."""

    is_paused = may_resume = None

    def _learn(self, values, arms, rewards):
        sums, self._sums = self._sums, None
        self.is_paused.set()
        assert self.may_resume.wait(TIMEOUT_SECONDS)
        self._sums = sums
        super()._learn(values, arms, rewards)


@pytest.fixture
def pool():
    """Switches threads often, which makes races reproducible."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(5) as executor:
        yield executor
    sys.setswitchinterval(interval)


@pytest.fixture
def paused_policy(pool):
    """A user's policy, while another thread is in the middle of its second update."""
    policy = PausingGreedy(ARMS)
    PausingGreedy.is_paused, PausingGreedy.may_resume = threading.Event(), threading.Event()
    policy.may_resume.set()
    policy.learn(CONTEXTS[0], "low", 1.0)
    policy.may_resume.clear(), policy.is_paused.clear()
    update = pool.submit(policy.learn, CONTEXTS[0], "mid", 2.0)
    assert policy.is_paused.wait(TIMEOUT_SECONDS)
    timer = threading.Timer(0.1, policy.may_resume.set)
    timer.start()
    yield policy
    update.result(TIMEOUT_SECONDS)


def test_concurrent_calls_lose_no_update(create_policy, pool, tmp_path):
    policy = create_policy(ARMS)

    def run_rounds():
        for index, context in enumerate(CONTEXTS[:60]):
            decision = policy.choose(context, ARMS)
            assert decision.probabilities.sum() == pytest.approx(1)
            policy.learn(context, decision.arm, REWARDS[index])

    def inspect_and_modify():
        for name in "first", "second", "third":
            policy.add_arm(name)
            policy.learn_many(FRAME[:20], LOGGED_ARMS[:20], REWARDS[:20])
            policy.save(tmp_path / "policy.kb")
            for snapshot in kb.load(tmp_path / "policy.kb"), pickle.loads(pickle.dumps(policy)):
                assert snapshot.fingerprints.get_sample()[1].sum() == snapshot.rounds
            policy.explain(CONTEXTS[0]), policy.importance()
            policy.remove_arm(name)

    futures = [pool.submit(task) for task in [run_rounds] * 4 + [inspect_and_modify]]
    for future in futures:
        future.result(TIMEOUT_SECONDS)
    assert policy.rounds == policy.fingerprints.get_sample()[1].sum() == 4 * 60 + 3 * 20
    assert np.isfinite(policy.predict(FRAME)).all()


@pytest.mark.parametrize(
    "get_policy",
    [lambda policy: policy, copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))],
    ids=["same", "deepcopy", "pickle"],
)
def test_subclass_is_never_read_during_update(paused_policy, get_policy):
    assert_allclose(get_policy(paused_policy).predict(CONTEXTS[:1]), [[1, 2, 0]])


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_fork_waits_for_update_and_unlocks_child(paused_policy):
    def learn_in_child():
        paused_policy.may_resume.set()
        paused_policy.learn(CONTEXTS[0], "high", 3.0)
        assert_allclose(paused_policy.predict(CONTEXTS[:1]), [[1, 2, 3]])

    process = multiprocessing.get_context("fork").Process(target=learn_in_child, daemon=True)
    process.start()
    process.join(TIMEOUT_SECONDS)
    assert process.exitcode == 0


def test_streamed_update_neither_blocks_nor_repeats_draws(policy, pool):
    reference, draws = copy.deepcopy(policy), []

    def read_batches():
        draws.append(pool.submit(policy.choose, CONTEXTS[0]).result(TIMEOUT_SECONDS))
        yield FRAME, LOGGED_ARMS, REWARDS

    policy.learn_batches(read_batches)
    for _ in draws:
        reference.choose(CONTEXTS[0])
    assert policy._rng.random() == reference._rng.random()


def test_overlapping_blas_limits_are_restored():
    def get_limits():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in get_limits()
        second.__exit__(None, None, None)
        assert get_limits() == {2}


@pytest.mark.parametrize(
    ("name", "fit_function"),
    [
        ("adaptive", "kernelbandits._internal.threads._BlasLimit.__enter__"),
        ("sparkle", "kernelbandits.policies.sparkle.Sparkle._finish_epoch"),
        ("lasso", "kernelbandits.baselines.lasso_bandit.fit_lasso"),
    ],
)
def test_refit_does_not_block_decisions(policy, fit_function, pool, monkeypatch):
    fit, decisions = resolve_name(fit_function), []

    def decide_and_fit(*arguments):
        decisions.append(pool.submit(policy.choose, CONTEXTS[0]).result(TIMEOUT_SECONDS))
        return fit(*arguments)

    monkeypatch.setattr(fit_function, decide_and_fit)
    policy.learn_many(*make_log(2000, 1)[:3])
    assert decisions
