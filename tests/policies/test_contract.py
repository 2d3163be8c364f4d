"""The contract of every policy in `POLICY_FACTORIES`."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import kernelbandits as kb
from kernelbandits import storage
from tests.policies.cases import (
    ARMS,
    CONTEXTS,
    FRAME,
    LOGGED_ARMS,
    POLICY_FACTORIES,
    REWARDS,
    ROW_COUNT,
    TEST_FRAME,
    TEST_MEANS,
    get_trained_policy,
    make_log,
)


def run_rounds(policy, contexts, get_reward):
    """The probabilities and the chosen arm's index, one row per round."""
    trace = []
    for round_index, context in enumerate(contexts):
        decision = policy.choose(context)
        arm_index = policy.arms.index(decision.arm)
        policy.learn(context, decision.arm, get_reward(round_index, arm_index))
        trace.append([*decision.probabilities, arm_index])
    return np.array(trace)


def run_test_rounds(policy, round_count=40):
    return run_rounds(
        policy, CONTEXTS[:round_count], lambda round_index, arm: TEST_MEANS[round_index, arm % 3]
    )


def compute_rmse(policy):
    return np.sqrt(np.mean((policy.predict(TEST_FRAME) - TEST_MEANS) ** 2))


def skip_if_context_free(name):
    if name == "uniform":
        pytest.skip("Uniform ignores contexts")


# Deciding


def test_required_arguments_suffice(name):
    policy = POLICY_FACTORIES[name](2)
    policy.learn([0.3], policy.choose([0.3]).arm, 1.0)
    assert policy.choose([0.4]).arm in (0, 1)
    assert np.isfinite(policy.predict([[0.5]])).all()


def test_untrained_policy_is_uniform_and_predicts_zero(create_policy):
    policy = create_policy(ARMS)
    arms = [policy.choose(CONTEXTS[0]).arm for _ in range(300)]
    assert min(map(arms.count, ARMS)) > 70
    assert not policy.predict(TEST_FRAME).any() and policy.selected_features() == []


def test_single_and_batch_decisions_agree(policy):
    batch = copy.deepcopy(policy).choose_many(TEST_FRAME)
    single_decisions = [policy.choose(context) for context in CONTEXTS]
    assert [decision.arm for decision in single_decisions] == batch.arm.tolist()
    assert_allclose([d.probabilities for d in single_decisions], batch.probabilities, atol=1e-9)
    assert_allclose([d.probability for d in single_decisions], batch.probability)
    assert all(d.probability == d.probabilities[ARMS.index(d.arm)] > 0 for d in single_decisions)
    assert_allclose(batch.probabilities.sum(axis=1), 1)
    assert batch.probabilities.min() >= 0


def test_draws_follow_reported_probabilities(policy):
    policy.min_probability = 0.1
    batch = policy.choose_many(pd.concat([TEST_FRAME] * 30))
    counts = [np.count_nonzero(batch.arm == arm) for arm in ARMS]
    expected_counts = batch.probabilities.sum(axis=0)
    assert stats.chisquare(counts, expected_counts).pvalue > 0.001
    assert stats.chisquare(counts, expected_counts + np.array([200, -200, 0])).pvalue < 0.001


def test_allowed_restricts_arms(policy):
    def probabilities(allowed):
        return copy.deepcopy(policy).choose(CONTEXTS[0], allowed).probabilities

    assert_array_equal(probabilities(None), probabilities(ARMS))
    assert_array_equal(probabilities(None), probabilities(ARMS[::-1]))
    assert probabilities(["mid"]).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="no arm is allowed"):
        probabilities([])

    allowed_lists = [
        [["low", "mid"], ["high", "mid"], ["high"], None][row % 4] for row in range(len(TEST_FRAME))
    ]
    masks = np.array([[arm in (names or ARMS) for arm in ARMS] for names in allowed_lists])
    batch = policy.choose_many(TEST_FRAME, allowed_lists)
    assert not batch.probabilities[~masks].any()
    assert_allclose(batch.probabilities.sum(axis=1), 1)
    assert_array_equal(batch.probabilities, policy.probabilities(TEST_FRAME, masks))
    assert "low" not in policy.choose_many(TEST_FRAME, ["high", "mid"]).arm


def test_min_probability_bounds_allowed_arms(name, create_policy):
    skip_if_context_free(name)
    floored_policy = create_policy(ARMS, min_probability=0.05)
    floored_policy.learn_many(FRAME, LOGGED_ARMS, REWARDS)
    base_probabilities = get_trained_policy(name).probabilities(TEST_FRAME, ["low", "high"])
    assert_allclose(
        floored_policy.probabilities(TEST_FRAME, ["low", "high"]),
        0.9 * base_probabilities + [0.05, 0, 0.05],
    )
    assert floored_policy.choose(CONTEXTS[0]).probabilities.min() >= 0.05
    with pytest.raises(ValueError, match="min_probability"):
        create_policy(ARMS, min_probability=0.4)


def test_empty_batches_and_single_arm(policy, create_policy):
    before = storage.dumps(policy)
    policy.learn_many(TEST_FRAME[:0], [], [])
    policy.learn_batches(list)
    assert (
        policy.choose_many(TEST_FRAME[:0]).probabilities.shape
        == policy.predict(TEST_FRAME[:0]).shape
        == (0, 3)
    )
    assert storage.dumps(policy) == before
    assert_array_equal(run_test_rounds(create_policy(["only"])), [[1, 0]] * 40)


# Seeding and copying


def test_draws_depend_on_seed_but_not_arm_names(create_policy):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, *others = (
        run_test_rounds(create_policy(arms, seed=1), 25) for arms in (["red", "blue"], [10, 20], 2)
    )
    assert all(np.array_equal(first, other) for other in others)
    assert not np.array_equal(
        *(create_policy(2, seed=seed).choose_many(TEST_FRAME).arm for seed in (1, 2))
    )
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_seeded_copies_resume_identically(create_policy, tmp_path):
    contexts = np.random.default_rng(0).normal(size=(250, 3))
    policy = create_policy(["a", "b"])
    run_rounds(policy, contexts[:200], lambda _, arm: 1 - arm)
    policy.save(tmp_path / "policy.kb")
    copies = (
        kb.load(tmp_path / "policy.kb"),
        pickle.loads(pickle.dumps(policy)),
        copy.deepcopy(policy),
    )
    expected = run_rounds(policy, contexts[200:], lambda _, arm: 1 - arm)
    for reference in copies:
        assert_array_equal(run_rounds(reference, contexts[200:], lambda _, arm: 1 - arm), expected)


def test_read_methods_do_not_change_state(policy):
    reference = storage.loads(storage.dumps(policy))
    (
        policy.predict(TEST_FRAME),
        policy.probabilities(TEST_FRAME),
        policy.explain(CONTEXTS[0]),
        policy.importance(),
    )
    assert_array_equal(run_test_rounds(policy), run_test_rounds(reference))


def test_fresh_keeps_settings_and_resets_rewards(policy):
    reference = policy.fresh()
    assert reference.rounds == 0
    reference.learn_many(FRAME, LOGGED_ARMS, REWARDS)
    assert_array_equal(reference.predict(TEST_FRAME), policy.predict(TEST_FRAME))


# Learning


def test_warm_start_reduces_regret(name, policy):
    skip_if_context_free(name)
    chosen = TEST_MEANS[np.arange(len(TEST_FRAME)), policy.predict(TEST_FRAME).argmax(axis=1)]
    best = TEST_MEANS.max(axis=1)
    assert np.mean(best - chosen) < 0.4 * np.mean(best - TEST_MEANS.mean(axis=1))


def test_row_batch_and_streamed_updates_agree(create_policy):
    row_by_row, streamed, single_batch = map(copy.deepcopy, [create_policy(ARMS)] * 3)
    for row in zip(FRAME.to_dict("records"), LOGGED_ARMS, REWARDS, strict=True):
        row_by_row.learn(*row)
    parts = [slice(0, 120), slice(120, 120), slice(120, None)]
    streamed.learn_batches(
        lambda: ((FRAME[part], LOGGED_ARMS[part], REWARDS[part]) for part in parts)
    )
    single_batch.learn_many(FRAME, LOGGED_ARMS, REWARDS)
    for policy in (single_batch, row_by_row, streamed):
        if hasattr(policy, "refit"):
            policy.refit()
        assert policy.rounds == ROW_COUNT
        assert_array_equal(
            policy.fingerprints.get_sample()[0], single_batch.fingerprints.get_sample()[0]
        )
        assert_allclose(policy.predict(TEST_FRAME), single_batch.predict(TEST_FRAME), atol=0.02)


def test_delayed_and_reordered_rewards(name, create_policy):
    skip_if_context_free(name)
    policy, (frame, _, _, means) = create_policy(ARMS), make_log(ROW_COUNT, 2)
    contexts = frame.to_dict("records")
    arms = [policy.choose(context).arm for context in contexts]
    for row in np.random.default_rng(0).permutation(ROW_COUNT):
        policy.learn(contexts[row], arms[row], means[row, ARMS.index(arms[row])])
    assert compute_rmse(policy) < 1.5 * compute_rmse(get_trained_policy(name)) + 0.05


def test_input_arrays_are_not_aliased_or_mutated(create_policy):
    contexts, rewards = TEST_FRAME[["age", "spend"]].to_numpy(), TEST_MEANS[:, 0]
    arms, policy, reference = np.arange(100) % 2, create_policy(2), create_policy(2)
    inputs = contexts.copy(), arms.copy(), rewards.copy()
    reference.learn_many(contexts, arms, rewards)
    policy.learn_many(*inputs)
    for array, original in zip(inputs, (contexts, arms, rewards), strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    policy.choose(contexts[0]).probabilities[:] = 0
    reference.choose(contexts[0])
    assert_array_equal(
        *(
            run_rounds(current, contexts, lambda round_index, _: rewards[round_index])
            for current in (policy, reference)
        )
    )


@pytest.mark.parametrize(
    "get_reward", [lambda x: 0 * x, lambda x: 1e9 + 1e6 * x, lambda x: 1e-9 * x]
)
def test_extreme_scales_and_degenerate_columns_give_finite_outputs(create_policy, get_reward):
    x = np.random.default_rng(0).normal(size=60)
    contexts = np.column_stack([x, x, np.ones(60), np.full(60, np.nan), 1e12 * x])
    policy = create_policy(2)
    assert np.isfinite(
        run_rounds(policy, contexts, lambda round_index, arm: get_reward(x[round_index] * arm))
    ).all()
    assert np.isfinite(policy.predict(1e3 * contexts)).all()


INVALID_CALLS = {
    "'sideways'": lambda p: p.learn(CONTEXTS[0], "sideways", 1.0),
    "reward must be a finite": lambda p: p.learn(CONTEXTS[0] | {"city": "east"}, "low", np.nan),
    "lacks column 'spend'": lambda p: p.learn({"age": 3, "city": "east", "member": 1}, "low", 1),
    "column 'age'": lambda p: p.choose(CONTEXTS[0] | {"age": "old"}),
    "'age': infinity": lambda p: p.learn(CONTEXTS[0] | {"age": np.inf}, "low", 1.0),
    "expected 4 columns": lambda p: p.choose(np.zeros(3)),
    "unknown arm 'top'": lambda p: p.choose(CONTEXTS[0], ["low", "top"]),
    "in row 1": lambda p: p.choose_many(TEST_FRAME[:2], [["low"], []]),
    "'top' in row 2": lambda p: p.learn_many(TEST_FRAME[:3], ["low", "mid", "top"], [1, 2, 3]),
    "reward in row 1": lambda p: p.learn_many(TEST_FRAME[:3], ARMS, [1, None, 3]),
    "4 contexts, 3 arms": lambda p: p.learn_many(
        TEST_FRAME[:4].assign(city="east"), ARMS, [1, 2, 3]
    ),
    "reward in row 2": lambda p: p.learn_batches(
        lambda: [(TEST_FRAME[:3], ARMS, [1, 2, 3]), (TEST_FRAME[:3], ARMS, [1, 2, np.inf])]
    ),
    "listed twice": lambda p: p.add_arm("low"),
    "unknown arm 7": lambda p: p.remove_arm(7),
    "more than once": lambda p: p.add_columns(["age"]),
}


def test_invalid_input_raises_and_preserves_state(policy):
    before = storage.dumps(policy)
    for message, call in INVALID_CALLS.items():
        with pytest.raises(ValueError, match=message):
            call(policy)
        assert storage.dumps(policy) == before, message


# Contexts


def test_pandas_inputs_are_paired_by_label():
    labels = [f"row {index}" for index in range(ROW_COUNT)]
    log = FRAME.assign(arm=LOGGED_ARMS, reward=REWARDS).set_axis(labels)
    policy = kb.baselines.LinUcb(ARMS)
    policy.learn_many(log[FRAME.columns], log.arm.sort_values(), log.reward.sort_values())
    assert_array_equal(policy.predict(FRAME), get_trained_policy("lin-ucb").predict(FRAME))
    columns = {name: log[name].sort_values() for name in FRAME}
    (from_columns := kb.baselines.LinUcb(ARMS)).learn_many(columns, log.arm, log.reward)
    reference, sorted_log = kb.baselines.LinUcb(ARMS), log.sort_values("age")
    reference.learn_many(sorted_log[FRAME.columns], sorted_log.arm, sorted_log.reward)
    assert_array_equal(from_columns.predict(FRAME), reference.predict(FRAME))
    allowed = log.arm.map(lambda arm: [arm]).sort_index()
    assert_array_equal(policy.choose_many(log, allowed).arm, LOGGED_ARMS)


@pytest.mark.parametrize(
    ("context_labels", "reward_labels", "is_refused"),
    [
        ([0, 1, 2], [2, 0, 1], True),
        ([2, 0, 1], [0, 1, 2], True),
        ([5, 5, 7], [5, 7, 5], True),
        ([5, 6, 7], [6, 7, 8], True),
        ([0, 2, 5], [0, 1, 2], False),  # a filtered table and a new series
        ([5, 5, 7], [5, 5, 7], False),
        (["a", "b", "c"], [7, 8, 9], False),
    ],
)
def test_ambiguous_pandas_indexes_are_refused(context_labels, reward_labels, is_refused):
    policy = kb.baselines.Uniform(ARMS)
    batch = FRAME[:3].set_axis(context_labels), ARMS, pd.Series([1, 2, 3], reward_labels)
    if is_refused:
        with pytest.raises(ValueError, match="indexes of contexts and rewards"):
            policy.learn_many(*batch)
    else:
        policy.learn_many(*batch)
        assert policy.predict(FRAME[:1]).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    "container",
    [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("records")],
    ids=["polars", "arrow", "mappings"],
)
def test_table_containers_are_equivalent(name, create_policy, container):
    policy = create_policy(ARMS)
    policy.learn_many(container(FRAME), pl.Series(LOGGED_ARMS), pd.Series(REWARDS))
    reordered = container(TEST_FRAME[TEST_FRAME.columns[::-1]].assign(extra=1))
    assert_allclose(
        policy.predict(reordered), get_trained_policy(name).predict(TEST_FRAME), atol=1e-9
    )


@pytest.mark.parametrize(
    "convert", [sparse.csr_array, sparse.csc_matrix, np.float32, np.asfortranarray]
)
def test_array_formats_are_equivalent(create_policy, convert):
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 4, (150, 6)) * (rng.random((150, 6)) < 0.3) / 1.0
    arms = rng.integers(2, size=150)
    rewards = dense[:, 2] * arms + rng.normal(0, 0.1, 150)
    policy, reference = create_policy(2), create_policy(2)
    policy.learn_many(convert(dense), arms, rewards)
    reference.learn_many(dense, arms, rewards)
    assert_allclose(policy.predict(convert(dense)), reference.predict(dense), atol=1e-4)
    assert_allclose(policy.probabilities(convert(dense)), reference.probabilities(dense), atol=1e-3)
    assert_allclose(
        policy.choose(convert(dense[:1])).probabilities,
        reference.probabilities(dense)[0],
        atol=1e-3,
    )


def test_unseen_level_gives_finite_predictions(policy):
    unseen_context = {"age": 500, "spend": None, "city": "east", "member": None}
    assert np.isfinite(policy.predict([unseen_context])).all()
    policy.learn(unseen_context, policy.choose(unseen_context).arm, 0.0)
    assert "east" in policy.schema.get_levels("city")


def test_explanations_sum_to_predictions(name, policy):
    for context, expected in zip(CONTEXTS[:10], policy.predict(TEST_FRAME), strict=False):
        explanations = policy.explain(context)
        assert list(explanations) == ARMS
        assert_allclose(
            [sum(terms.values()) for terms in explanations.values()], expected, atol=1e-6
        )
    assert set(policy.selected_features()) <= set(TEST_FRAME)


# Changing arms and columns


def test_added_arm_is_explored_and_learnt(policy):
    policy.add_arm("gift")
    assert policy.predict(TEST_FRAME).shape == (len(TEST_FRAME), 4)
    frame, _, _, means = make_log(700, 3)
    for part in np.split(np.arange(700), 14):
        arms = policy.choose_many(frame.iloc[part]).arm
        rewards = np.column_stack([means[part], np.full(len(part), 4.0)])
        policy.learn_many(frame.iloc[part], arms, rewards[arms[:, None] == policy.arms])
    assert np.mean(policy.predict(TEST_FRAME).argmax(axis=1) == 3) > 0.9


def test_remove_arm_preserves_other_predictions(policy):
    before = policy.predict(TEST_FRAME)
    policy.remove_arm("low")
    assert_allclose(policy.predict(TEST_FRAME), before[:, 1:], atol=1e-9)
    with pytest.raises(ValueError, match="unknown arm 'low'"):
        policy.learn(CONTEXTS[0], "low", 1.0)
    assert run_test_rounds(storage.loads(storage.dumps(policy))).shape == (40, 3)
    policy.remove_arm("high")
    with pytest.raises(ValueError, match="1 to 1000 arms"):
        policy.remove_arm("mid")


def test_remove_only_pulled_arm(create_policy):
    policy = create_policy(ARMS)
    policy.learn_many(TEST_FRAME[:20], ["low"] * 20, TEST_MEANS[:20, 0])
    policy.remove_arm("low")
    policy.explain(CONTEXTS[0]), policy.selected_features()
    assert np.isfinite(run_test_rounds(policy)).all()


def test_added_columns_are_missing_in_earlier_rows(policy):
    before = policy.predict(TEST_FRAME)
    policy.add_columns(["plan", "visits"])
    assert_allclose(policy.predict(TEST_FRAME.assign(plan=None, visits=None)), before, atol=1e-9)
    extended_contexts = TEST_FRAME.assign(plan=["a", "b"] * 50, visits=range(100)).to_dict(
        "records"
    )
    assert np.isfinite(
        run_rounds(policy, extended_contexts, lambda round_index, arm: TEST_MEANS[round_index, arm])
    ).all()
    assert policy.schema.kinds[-2:] == ["category", "number"]


# AdaptiveSparkle only


@pytest.mark.parametrize("change", ["level", "column"])
def test_late_level_or_column_is_learnt(change):
    policy, (frame, arms, rewards, _) = (
        copy.deepcopy(get_trained_policy("adaptive")),
        make_log(400, 4),
    )
    if change == "column":
        policy.add_columns(["plan"])
    column, is_odd = "city" if change == "level" else "plan", np.arange(400) % 2 == 1
    frame[column] = np.where(is_odd, "east", frame.city)
    for row in zip(
        frame.to_dict("records"), arms, rewards + 3 * is_odd * (arms == "mid"), strict=True
    ):
        policy.learn(*row)
    assert np.mean(policy.predict(frame).argmax(axis=1) == 1, where=is_odd) > 0.95


def test_curve_is_invariant_to_level_labels():
    curves = []
    for first in (0, 2):
        plan = pd.Categorical(first + (FRAME.city == "north"))
        policy = kb.AdaptiveSparkle(ARMS)
        policy.learn_many(FRAME[["age"]].assign(plan=plan), LOGGED_ARMS, REWARDS)
        curves.append(policy.curve("age").mean)
    assert_allclose(*curves, atol=1e-3)
    assert curves[0][-1, 2] - curves[0][0, 2] == pytest.approx(2, abs=0.15)


def test_wide_sparse_table_is_never_densified():
    rng = np.random.default_rng(0)
    noise = sparse.random_array((2000, 200_000), density=5e-5, rng=rng)
    signal = rng.random((2000, 1)) < 0.3
    contexts = sparse.hstack([noise, sparse.csr_array(signal)], format="csr")
    arms = rng.integers(2, size=2000)
    policy = kb.AdaptiveSparkle(2, seed=0)
    policy.learn_many(contexts, arms, (signal[:, 0] == arms) + rng.normal(0, 0.3, 2000))
    policy = storage.loads(storage.dumps(policy))
    policy.learn(contexts[[0]], policy.choose(contexts[[0]]).arm, 0.5)
    assert policy.selected_features()[0] == 200_000
    assert np.mean(policy.choose_many(contexts).arm == signal[:, 0]) > 0.95
    explanations = [sum(terms.values()) for terms in policy.explain(contexts[[1]]).values()]
    assert_allclose(explanations, policy.predict(contexts[[1]])[0], atol=1e-6)
    assert len(storage.dumps(policy)) < 20e6  # the dense table would take 3 GB
