import numpy as np
import pandas as pd
import pytest

import kernelbandits as kb


@pytest.fixture(scope="session")
def customers():
    """A call pays for the over-fifties and a letter in the north; income lifts every arm alike."""
    rng, rows = np.random.default_rng(0), 4000
    frame = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, rows),
            "region": rng.choice(["north", "south", "east"], rows),
            "income": rng.lognormal(10, 1, rows),
            "shoe size": rng.integers(35, 47, rows),
        }
    )
    arms = rng.choice(["nothing", "call", "letter"], rows)
    call = (arms == "call") * (frame["age"] - 50) / 5
    letter = (arms == "letter") * np.where(frame["region"] == "north", 10, -3)
    return frame, arms, rng.normal(np.log(frame["income"]) + call + letter)


@pytest.fixture(scope="session")
def policy(customers):
    policy = kb.AdaptiveSparkle(["nothing", "call", "letter"])
    policy.learn_many(*customers)
    return policy
