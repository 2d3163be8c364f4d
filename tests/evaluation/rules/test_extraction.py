import os

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

import kernelbandits as kb


class FormulaPolicy(kb.Policy):
    """Predicts `formula` of the encoded contexts."""

    def __init__(self, arms, formula, contexts):
        super().__init__(arms)
        self._predict = formula
        self.schema.encode_table(contexts, learn=True)
        self.rounds = 1

    _probabilities = _learn = _predict = _add_arm = _remove_arm = _add_columns = None


@pytest.fixture(params=["sqlite", "postgresql"])
def connection(request):
    url = "sqlite://" if request.param == "sqlite" else os.getenv("KERNELBANDITS_TEST_POSTGRES")
    if not url:
        pytest.skip("set KERNELBANDITS_TEST_POSTGRES to the URL of a PostgreSQL database")
    engine = sqlalchemy.create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    with engine.connect() as connection, connection.begin() as transaction:
        yield connection
        transaction.rollback()
    engine.dispose()


def test_rules_recover_an_interaction_without_marginal_effects():
    x = np.random.default_rng(0).uniform(-1, 1, (5000, 4))
    policy = FormulaPolicy(2, lambda v: np.outer(np.sign(v[:, 0] * v[:, 1]), [0, 1]), x)
    rules = kb.extract_rules(policy, x)
    assert len(rules) <= 6
    assert rules.agreement > 0.97


@pytest.mark.parametrize("max_rules", [1, 3, 8])
def test_agreement_and_value_loss_match_their_definitions(max_rules):
    x = np.random.default_rng(1).normal(size=(2000, 3))
    rules = kb.extract_rules(FormulaPolicy(3, lambda values: values, x), x, max_rules)
    arms = rules.predict(x)
    assert len(rules) == max_rules
    assert rules.agreement == pytest.approx(np.mean(arms == x.argmax(axis=1)))
    assert rules.value_loss == pytest.approx(np.mean(x.max(axis=1) - x[np.arange(2000), arms]))


def test_limit_moves_the_threshold():
    contexts = {"score": np.arange(1000.0)}
    policy = FormulaPolicy(["none", "call"], lambda values: values * [0, 1], contexts)
    rules = kb.extract_rules(policy, contexts, control="none", max_share=0.2)
    assert str(rules).splitlines()[1] == "call if score is at least 800 (20% of rows)"


def test_constant_lift_under_a_limit_gives_one_rule():
    x = np.random.default_rng(2).normal(size=(2000, 3))
    policy = FormulaPolicy(2, lambda values: values[:, [0]] + [0, 0.1], x)
    assert len(kb.extract_rules(policy, x, control=0, max_share=0.4)) == 1


@pytest.mark.parametrize("arms", [["it's", 'a "b"', "c\\"], [10, 20, 30]], ids=["text", "numbers"])
def test_sql_returns_the_predicted_arms(connection, arms):
    rng, row_count = np.random.default_rng(3), 3000
    table = pd.DataFrame(
        {
            'size "in" cm': rng.integers(100, size=row_count) / 10,
            "shop's; --": rng.choice(["O'Neil", 'say "hi"', "a\\b", " padded", ""], row_count),
            "member": pd.array(rng.random(row_count) < 0.5, "boolean"),
            "joined": np.datetime64("2024-01-01")
            + rng.integers(2400, size=row_count).astype("m8[h]"),
            "children": rng.integers(3, size=row_count),
        }
    ).mask(rng.random((row_count, 5)) < 0.15)

    def predict(values):
        is_missing = np.isnan(values)
        size, shop, member, joined, children = values.T
        signs = [size > 3, shop == level, member == 1, joined > 19_770, children == 1]
        return (np.column_stack(signs) + 2 * is_missing) @ weights

    weights = np.array([[1, 0, -1], [0, 2, -1], [-1, 0, 1], [0, -1, 1], [1, 1, -1]])
    policy = FormulaPolicy(arms, predict, table)
    level = policy.schema.encode_table(table[table.iloc[:, 1] == "O'Neil"])[0, 1]
    rules = kb.extract_rules(policy, table, max_rules=40)
    assert {c.bins.column for rule in rules for c in rule.conditions} == set(table)

    table.iloc[:50, 1], table.iloc[:50, 4] = "unseen", 7
    table.to_sql("rule_contexts", connection, index_label="row_index")
    rows = connection.exec_driver_sql(
        f"SELECT {rules.to_sql()} FROM rule_contexts ORDER BY row_index"
    )
    assert rows.scalars().all() == rules.predict(table).tolist()


def test_invalid_arguments_are_named():
    x = np.zeros((5, 1))
    with pytest.raises(ValueError, match="max_rules"):
        kb.extract_rules(FormulaPolicy(1, lambda values: values, x), x, max_rules=0)
    with pytest.raises(ValueError, match="trained policy"):
        kb.extract_rules(kb.AdaptiveSparkle(2), x)
