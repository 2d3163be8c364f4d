"""Catalogues, candidates, numeric arms and slates, through the public methods."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.observations import buffer, fingerprints
from kernelbandits.policies import catalog

ITEM_COUNT = 60


def create_items(seed=0, count=ITEM_COUNT):
    rng = np.random.default_rng(seed)
    columns = {"size": rng.random(count), "noise": rng.random(count)}
    columns["brand"] = rng.choice(["acme", "zeta", "nova"], count)
    return pd.DataFrame(columns, index=[f"item-{seed}-{index}" for index in range(count)])


def create_users(row_count, seed=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"height": rng.random(row_count), "junk": rng.random(row_count)})


def compute_means(users, items):
    gaps = users["height"].to_numpy()[:, None] - items["size"].to_numpy()
    return -4 * gaps**2 + 0.5 * (items["brand"] == "acme").to_numpy()


def create_log(row_count=1500, seed=2):
    rng, items, users = np.random.default_rng(seed), create_items(), create_users(row_count, seed)
    indices = rng.integers(ITEM_COUNT, size=row_count)
    means = compute_means(users, items)[np.arange(row_count), indices]
    return users, items.index[indices].tolist(), means + rng.normal(0, 0.2, row_count)


def compute_regret(policy, items, **keywords):
    users = create_users(200, seed=9)
    means, probabilities = compute_means(users, items), policy.probabilities(users, **keywords)
    return np.mean(means.max(axis=1) - (means * probabilities).sum(axis=1))


@pytest.fixture(scope="module")
def trained_policy():
    policy = kb.AdaptiveSparkle(create_items().index, arm_features=create_items(), seed=0)
    policy.learn_many(*create_log())
    return policy


@pytest.fixture
def policy(trained_policy):
    return copy.deepcopy(trained_policy)


def test_catalog_learns_interaction_and_names_its_columns(policy):
    assert compute_regret(policy, create_items()) < 0.04
    assert policy.selected_features() == ["height"]
    assert list(policy.compute_arm_importance()) == ["size", "brand"]
    assert np.allclose(policy.noise(), 0.2, atol=0.03)


@pytest.mark.parametrize("seed", range(3, 6))
@pytest.mark.parametrize("effect", [0, 1])
def test_arm_column_is_selected_only_if_it_has_an_effect(seed, effect):
    rng = np.random.default_rng(seed)
    items = {"brand": rng.choice(["acme", "zeta"], 60), "supplier": rng.choice(["p", "q"], 60)}
    policy, arms = kb.AdaptiveSparkle(60, arm_features=items), rng.integers(60, size=1000)
    rewards = rng.normal(effect * (items["brand"][arms] == "acme"))
    policy.learn_many(rng.random((1000, 2)), arms, rewards)
    assert list(policy.compute_arm_importance()) == ["brand"] * effect


def test_unseen_candidates_are_scored_from_features(policy):
    items = create_items(seed=5)
    assert compute_regret(policy, items, candidates=items.to_dict("index")) < 0.04
    assert compute_regret(policy, items, candidates=items) < 0.04
    assert len(policy.arms) == ITEM_COUNT


def test_added_arm_is_scored_before_its_first_reward(policy):
    policy.add_arm("new", features={"size": 0.5, "noise": 0.3, "brand": "acme"})
    assert policy.predict([{"height": 0.5, "junk": 0}])[0, -1] == pytest.approx(0.5, abs=0.1)


def test_single_and_batch_methods_agree(policy):
    users, items = create_users(5), create_items(seed=5, count=7).to_dict("index")
    candidate_sets = [dict(list(items.items())[:count]) for count in (7, 1, 3, 7, 2)]
    batch = policy.choose_many(users, candidates=candidate_sets)
    predictions = policy.predict(users, candidates=candidate_sets)
    for row, user in enumerate(users.to_dict("records")):
        candidates = candidate_sets[row]
        expected = policy.choose(user, candidates=candidates).probabilities
        assert np.array_equal(batch.probabilities[row], np.pad(expected, (0, 7 - len(expected))))
        assert batch.probability[row] == expected[list(candidates).index(batch.arm[row])]
        assert np.array_equal(policy.choose(user).probabilities, policy.probabilities(users)[row])
        paired = policy.predict_rewards(
            [user] * len(candidates), list(candidates), features=list(candidates.values())
        )
        assert np.allclose(paired, predictions[row, : len(candidates)], atol=1e-4)


def test_explanation_adds_up_to_prediction(policy):
    user = {"height": 0.9, "junk": 0.1}
    explanations = policy.explain(user)
    totals = [sum(terms.values()) for terms in explanations.values()]
    assert np.allclose(totals, policy.predict([user])[0])
    assert "height * arm.size" in explanations[policy.arms[0]]


def test_curves_follow_true_effects(policy):
    items, users = create_items(), create_log()[0]
    curve = policy.curve("height", [0.2, 0.8])
    expected = compute_means(pd.DataFrame({"height": [0.2, 0.8]}), items)
    assert np.abs(curve.mean - expected).mean() < 0.05
    assert np.mean((curve.low <= expected) & (expected <= curve.high)) > 0.7
    curve = policy.compute_arm_curve("size", [0.1, 0.5])
    expected = [compute_means(users, items.assign(size=size)).mean() for size in (0.1, 0.5)]
    assert np.allclose(curve.mean[:, 0], expected, atol=0.08)


@pytest.mark.parametrize(
    "restore",
    [lambda x: storage.loads(storage.dumps(x)), lambda x: pickle.loads(pickle.dumps(x))],
)
def test_restored_policy_continues_identically(policy, restore):
    policies, candidates = [policy, restore(policy)], create_items(seed=5).to_dict("index")
    for user in create_users(600).to_dict("records"):
        first, second = (each.choose(user, candidates=candidates) for each in policies)
        assert first.arm == second.arm
        assert np.array_equal(first.probabilities, second.probabilities)
        for each in policies:
            each.learn(user, first.arm, user["junk"], features=candidates[first.arm])


def test_file_without_rows_decides_identically(policy, tmp_path):
    policy.save(tmp_path / "policy.kb", include_rows=False)
    loaded, users = kb.load(tmp_path / "policy.kb"), create_users(20)
    assert np.array_equal(loaded.probabilities(users), policy.probabilities(users))
    assert create_log()[0]["junk"].iloc[7].tobytes() not in (tmp_path / "policy.kb").read_bytes()
    assert loaded.selected_features() == ["height"]


def test_fresh_keeps_catalog_and_forgets_rewards(policy):
    policy.learn({"height": 0, "junk": 0}, "other", 1.0, features={"size": 1})
    fresh = policy.fresh()
    assert (fresh.arms, fresh.rounds) == (tuple(create_items().index), 0)
    fresh.learn_many(*create_log())
    assert compute_regret(fresh, create_items()) < 0.04


def test_removed_arm_loses_its_own_effect():
    policy, rng = kb.AdaptiveSparkle(8, arm_features=np.ones((8, 1))), np.random.default_rng(0)
    arms = np.arange(800) % 8
    policy.learn_many(rng.random((800, 1)), arms, (arms == 3) + rng.normal(0, 0.1, 800))
    policy.remove_arm(3)
    policy.add_arm(3, features=[1])
    assert policy.predict([[0.5]])[0, -1] < 0.4


def test_batches_and_dask_learn_features():
    (users, arms, rewards), items = create_log(), create_items()
    features = items.loc[arms].reset_index(drop=True)
    frame = dd.from_pandas(users.assign(arm=arms, reward=rewards).join(features), npartitions=3)
    policies = kb.AdaptiveSparkle(), kb.AdaptiveSparkle()
    policies[0].learn_many(
        frame[list(users)], frame["arm"], frame["reward"], features=frame[list(items)]
    )
    blocks = [slice(start, start + 500) for start in (0, 500, 1000)]
    policies[1].learn_batches(
        lambda: [(users[b], arms[b], rewards[b], features[b]) for b in blocks]
    )
    assert np.array_equal(*(policy.predict(users[:9]) for policy in policies))
    assert compute_regret(policies[0], items, candidates=items) < 0.04
    lazy = policies[0].choose_many(frame[list(users)], candidates=items).probabilities.compute()
    assert np.allclose(lazy, policies[0].probabilities(users, candidates=items), atol=1e-3)


def test_memory_is_bounded_when_names_never_repeat(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_ROW_COUNT", 2048)
    monkeypatch.setattr(fingerprints, "CAPACITY", 1024)
    monkeypatch.setattr(catalog, "MAX_TRANSIENT_ARM_COUNT", 300)
    policy, rng, sizes = kb.AdaptiveSparkle(), np.random.default_rng(0), []
    for seed in range(24):
        items, users = create_items(seed, 1000), create_users(1000, seed + 100)
        rewards = compute_means(users, items).diagonal() + rng.normal(0, 1, 1000)
        policy.learn_many(users, items.index, rewards, features=items.reset_index(drop=True))
        sizes.append(len(storage.dumps(policy)))
    assert len(policy.arms) <= 300
    assert max(sizes[12:]) < 1.5 * max(sizes[:4])
    # The 2,048 kept rows alone would give an error of about 0.1.
    items = create_items(seed=99)
    errors = policy.predict(users[:50], candidates=items) - compute_means(users[:50], items)
    assert errors.std() < 0.07


def test_half_life_follows_reversed_effect():
    (users, arms, rewards), items = create_log(), create_items()
    policy = kb.AdaptiveSparkle(items.index, arm_features=items, half_life=200)
    policy.learn_many(users, arms, -rewards)
    policy.learn_many(users, arms, rewards)
    assert compute_regret(policy, items) < 0.08


def test_abrupt_change_is_detected_without_half_life(policy):
    users, arms, rewards = create_log(700, seed=7)
    for row, user in enumerate(users.to_dict("records")):
        policy.learn(user, arms[row], rewards[row] if row < 300 else -1 - rewards[row])
    assert len(policy.drift_rounds) == 1
    assert 1800 < policy.drift_rounds[0] < 1900
    means = compute_means(users[:50], create_items())
    assert np.abs(policy.predict(users[:50]) + 1 + means).mean() < 0.1


def test_forgotten_and_revised_rounds_match_training_without_them(policy):
    (users, arms, rewards), items = create_log(), create_items()
    policy.forget_rounds(range(1000, 1500))
    policy.revise_rewards(range(200), 1 + rewards[:200])
    reference = kb.AdaptiveSparkle(items.index, arm_features=items)
    reference.schema, reference._catalog.schema = policy.schema.copy(), policy.arm_schema.copy()
    reference.fingerprints = policy.fingerprints.create_empty()
    reference.learn_many(users[:1000], arms[:1000], rewards[:1000] + (np.arange(1000) < 200))
    reference.refit()
    assert np.allclose(policy.predict(users[:9]), reference.predict(users[:9]), atol=1e-3)
    assert np.array_equal(*(each.fingerprints.get_sample()[0] for each in (policy, reference)))


def test_shared_level_is_matched_between_context_and_arm():
    rng, genres = np.random.default_rng(0), np.array([f"genre-{index}" for index in range(20)])
    policy = kb.AdaptiveSparkle(20, arm_features={"genre": genres})
    favorites, arms = rng.integers(20, size=(2, 600))
    rewards = (favorites == arms) + rng.normal(0, 0.3, 600)
    assert len(set(arms[favorites == arms])) < 20  # some matches were never observed
    policy.learn_many({"favorite": genres[favorites]}, arms, rewards)
    assert np.array_equal(policy.predict({"favorite": genres}).argmax(axis=1), np.arange(20))


def test_optimal_dose_shifts_with_context():
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(kb.Real(0, 10))
    contexts, doses = rng.random((2000, 10)), rng.uniform(0, 10, 2000)
    optima = 2 + 3 * contexts[:, 0] + 3 * contexts[:, 1] ** 2
    policy.learn_many(contexts, doses, -np.abs(doses - optima) + rng.normal(0, 0.5, 2000))
    predictions = policy.predict(contexts[:100])
    assert np.abs(np.array(policy.arms)[predictions.argmax(axis=1)] - optima[:100]).mean() < 0.2
    assert set(policy.selected_features()) == {0, 1}
    totals = [sum(terms.values()) for terms in policy.explain(contexts[0]).values()]
    assert np.allclose(totals, predictions[0])
    curve = policy.curve(0, [0.1, 0.9])
    assert np.diff(np.array(policy.arms)[curve.mean.argmax(axis=1)]) == pytest.approx(2.4, abs=0.5)


def test_revenue_does_not_stay_at_first_price_that_sold():
    policy = kb.AdaptiveSparkle(kb.Integer(5, 30), seed=0)
    policy.learn_many([[0.5]] * 40, [5, 30] * 20, [5, 0] * 20)
    for _ in range(300):
        price = policy.choose([0.5]).arm
        policy.learn([0.5], price, price * (price <= 20))
    assert policy.probabilities([[0.5]])[0, 12:16].sum() > 0.8  # 17 to 20


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-8), (1e9, 1e4)])
def test_decisions_do_not_depend_on_reward_units(offset, scale):
    (users, arms, rewards), items = create_log(), create_items()
    policy = kb.AdaptiveSparkle(items.index, arm_features=items)
    policy.learn_many(users, arms, offset + scale * rewards)
    assert compute_regret(policy, items) < 0.04


def test_arm_features_with_names_as_index_are_paired_by_name(trained_policy):
    items = create_items()
    policy = kb.AdaptiveSparkle(items.index, arm_features=items[::-1])
    policy.learn_many(*create_log())
    assert np.array_equal(policy.predict(create_users(3)), trained_policy.predict(create_users(3)))


USER = {"height": 0.5, "junk": 0.5}
FIRST_ITEM = "item-0-0"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.choose(USER, candidates={}), "candidates is empty"),
        (lambda p: p.choose(USER, candidates=[FIRST_ITEM] * 2), "listed twice"),
        (lambda p: p.choose(USER, candidates=["new"]), "'new' has no feature row"),
        (lambda p: p.choose(USER, candidates={"new": {"size": np.inf}}), "'size'.*inf"),
        (lambda p: p.choose_many([USER] * 2, candidates=[[FIRST_ITEM]]), "1 sets of candidates"),
        (lambda p: p.learn(USER, "new", 1), "'new' has no feature row"),
        (lambda p: p.learn(USER, "new", 1, features={"size": "big", "x": 1}), "'size'"),
        (lambda p: p.learn({"height": 1}, "new", 1, features={"x": 1}), "lacks column 'junk'"),
        (lambda p: p.learn(USER, FIRST_ITEM, 1, position=-1), "position must be an integer"),
        (lambda p: p.learn_many([USER], ["new"], [1], features=[{}, {}]), "2 feature rows"),
        (lambda p: p.learn_many([USER], [FIRST_ITEM], [1], positions=[0.5]), "position in row 0"),
        (lambda p: p.learn_batches(lambda: [([USER], [FIRST_ITEM], [1]), ([USER], [1], [1])]), "1"),
        (lambda p: p.add_arm("new"), "'new' has no feature row"),
        (lambda p: p.add_arm(FIRST_ITEM, features={"size": 1}), "listed twice"),
        (lambda p: p.rank_arms(USER, count=61), "count is 61, but there are only 60"),
        (lambda p: p.rank_arms(USER, count=0), "count must be an integer"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(policy, call, message):
    before = storage.dumps(policy)
    with pytest.raises(ValueError, match=message):
        call(policy)
    assert storage.dumps(policy) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arms": ["a", "b"], "arm_features": [[1.0]]}, "1 feature rows for 2 arms"),
        ({"arms": ["a", "b"], "arm_features": {"a": {"x": 1}}}, "no feature row for arm 'b'"),
        ({"arms": ["a", "a"], "arm_features": [[1], [2]]}, "listed twice"),
        ({"arms": 10**9}, "1 to 1000000 arms"),
        ({"arm_features": [[1.0]]}, "needs the arms' names"),
        ({"arms": kb.Real(0, 1, step=1e-9)}, "use a larger step"),
    ],
)
def test_bad_arms_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        kb.AdaptiveSparkle(**arguments)


def test_numeric_arm_learns_price_from_values_off_the_grid():
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(kb.Real(5, 50, step=1))
    incomes, prices = rng.random((4000, 2)), rng.uniform(5, 50, 4000)
    is_sold = rng.random(4000) < stats.logistic.cdf((12 + 30 * incomes[:, 0] - prices) / 4)
    policy.learn_many(incomes, prices, prices * is_sold)
    grid = np.array(policy.arms)
    for income in (0.1, 0.9):
        revenues = grid * stats.logistic.cdf((12 + 30 * income - grid) / 4)
        assert policy.probabilities([[income, 0.5]])[0] @ revenues > 0.97 * revenues.max()
        curve = policy.compute_arm_curve(contexts=[[income, 0.5]])
        assert np.abs(curve.mean[:, 0] - revenues).max() < 0.15 * revenues.max()
    assert list(policy.compute_arm_importance()) == ["arm"]
    loaded = storage.loads(storage.dumps(policy))
    assert np.array_equal(loaded.predict(incomes[:5]), policy.predict(incomes[:5]))
    assert policy.fresh().arm_range == kb.Real(5, 50, step=1)
    with pytest.raises(ValueError, match="51 is outside the range 5 to 50"):
        policy.learn([0, 0], 51, 0)


@pytest.mark.parametrize("arm_range", [kb.Real(0, 1), kb.Integer(1, 8), kb.Log(1e-3, 10)], ids=str)
def test_numeric_arm_finds_peak(arm_range):
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(arm_range, seed=0)
    errors = []
    for context in rng.random((400, 1)):
        arm = policy.choose(context).arm
        assert type(arm) is type(policy.arms[0])
        errors.append(abs(arm_range.to_unit(arm) - 0.3))
        policy.learn(context, arm, -4 * errors[-1] ** 2 + rng.normal(0, 0.1))
    assert np.mean(errors[-100:]) < 0.1


def test_slate_frequencies_match_conditional_probabilities():
    policy = kb.AdaptiveSparkle(4, arm_features=np.eye(4), min_probability=0.1, seed=0)
    policy.learn_many([[0]] * 40, np.arange(40) % 4, np.arange(40) % 4 + np.arange(40) % 3)
    counts, expected = np.zeros((2, 4, 4))
    for _ in range(3000):
        slate = policy.rank_arms([0], count=2)
        counts[*slate.arms] += 1
        expected[*slate.arms] = 3000 * slate.probabilities.prod()
    is_pair = ~np.eye(4, dtype=bool)
    assert not counts.trace()
    assert stats.chisquare(counts[is_pair], expected[is_pair]).pvalue > 0.01
    marginal = policy.probabilities([[0]])[0]
    unconditional = np.outer(marginal, marginal)[is_pair]
    assert (
        stats.chisquare(counts[is_pair], 3000 * unconditional / unconditional.sum()).pvalue < 1e-6
    )


def test_position_effect_is_not_credited_to_plain_arms():
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(["strong", "weak"])
    policy.learn_many(rng.random((50, 1)), ["strong", "weak"] * 25, rng.random(50) < 0.4)
    is_weak = rng.random(4000) < 0.5
    positions = (is_weak ^ (rng.random(4000) < 0.9)).astype(int)  # "weak" is mostly first
    rewards = rng.random(4000) < np.where(is_weak, 0.4, 0.6) * 0.3**positions
    assert rewards[is_weak].mean() > rewards[~is_weak].mean()
    arms = np.where(is_weak, "weak", "strong")
    policy.learn_many(rng.random((4000, 1)), arms, rewards, positions=positions)
    assert policy.rounds == 4050
    assert policy.rank_arms([0.5], count=2).arms == ["strong", "weak"]
    assert np.allclose(policy.predict([[0.5]], positions=1), [0.18, 0.12], atol=0.05)


def test_failed_call_leaves_plain_arms_plain():
    policy = kb.AdaptiveSparkle(["a", "b"], seed=0)
    policy.learn([1.0], "a", 1.0)
    before = storage.dumps(policy)
    with pytest.raises(ValueError, match="expected 1 columns"):
        policy.choose([1.0, 2.0], candidates={"c": {"x": 1}})
    assert policy.probabilities([[1.0]], candidates=["b", "c"]).shape == (1, 2)
    assert storage.dumps(policy) == before


def test_other_policies_rank_arms():
    slate = kb.baselines.LinUcb(5).rank_arms([0.5], count=3, allowed=[0, 2, 4])
    assert sorted(slate.arms) == [0, 2, 4]
    assert np.allclose(slate.probabilities, [1 / 3, 1 / 2, 1])
