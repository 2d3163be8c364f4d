"""Set a price from 5 to 50 for simulated customers, and print the learnt revenue curve.

Usage: python examples/price.py
"""

import numpy as np
from scipy.special import expit

import kernelbandits as kb

ROUND_COUNT = 5000

rng = np.random.default_rng(0)
policy = kb.AdaptiveSparkle(kb.Real(5, 50, step=1), seed=0)
prices = np.array(policy.arms)

revenues, fixed_price_revenues = [], np.zeros(len(prices))
for _ in range(ROUND_COUNT):
    customer = {"segment": rng.choice(["student", "business"]), "hours_left": rng.uniform(0, 48)}
    valuation = (18 if customer["segment"] == "student" else 38) - customer["hours_left"] / 6
    price = policy.choose(customer).arm
    revenues.append(price * (rng.random() < expit((valuation - price) / 3)))
    policy.learn(customer, price, revenues[-1])
    fixed_price_revenues += prices * expit((valuation - prices) / 3) / ROUND_COUNT

print(f"Revenue per customer: {np.mean(revenues):.2f}")
print(f"With the best single price: {fixed_price_revenues.max():.2f}")
for segment in ("student", "business"):
    curve = policy.compute_arm_curve(contexts=[{"segment": segment, "hours_left": 24}])
    best = curve.mean.argmax()
    print(
        f"Best price for a {segment}: {curve.values[best]:.0f}, for a revenue of "
        f"{curve.low[best, 0]:.1f} to {curve.high[best, 0]:.1f}"
    )
