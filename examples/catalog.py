"""Recommend three of 500 simulated products, and score a product that nobody has seen.

Usage: python examples/catalog.py
"""

import numpy as np

import kernelbandits as kb

ROUND_COUNT = 3000
CATEGORIES = ["books", "garden", "music", "sport", "toys"]
POSITION_WEIGHTS = [1.0, 0.6, 0.4]

rng = np.random.default_rng(0)
products = {"category": rng.choice(CATEGORIES, 500), "price": rng.uniform(5, 100, 500)}
policy = kb.AdaptiveSparkle(500, arm_features=products, seed=0)

clicks = []
for _ in range(ROUND_COUNT):
    visitor = {"interest": rng.choice(CATEGORIES), "budget": rng.uniform(5, 100)}
    affordability = np.exp(-(((products["price"] - visitor["budget"]) / 40) ** 2))
    click_rates = (0.1 + 0.4 * (products["category"] == visitor["interest"])) * affordability
    for position, product in enumerate(policy.rank_arms(visitor, count=3).arms):
        clicks.append(rng.random() < POSITION_WEIGHTS[position] * click_rates[product])
        policy.learn(visitor, product, clicks[-1], position=position)

print(f"Click rate: {np.mean(clicks[:300]):.1%} at first, {np.mean(clicks[-1500:]):.1%} at the end")
print("Product columns that matter:", ", ".join(policy.compute_arm_importance()))

policy.add_arm("new novel", features={"category": "books", "price": 20})
visitors = {"interest": ["books", "sport"], "budget": [20, 90]}
for interest, rate in zip(visitors["interest"], policy.predict(visitors)[:, -1], strict=True):
    print(f"The new novel, for a visitor who likes {interest}: {rate:.0%}")
