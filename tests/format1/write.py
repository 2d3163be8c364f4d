"""Write `files.zip`: small files of format 1, and their outputs at that time.

    python tests/format1/write.py

It runs only with the release that writes format 1 (commit 38d41df) installed. A test that fails
on these files needs a fix in `storage/format1`, never a new archive.
"""

import asyncio
import json
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
from kernelbandits.service.core import Service
from kernelbandits.service.snapshots import publish
from kernelbandits.service.worker import next_snapshot

import kernelbandits as kb
from kernelbandits.cli.options import POLICIES, make_policy
from kernelbandits.optimize.optimizer import METHODS
from kernelbandits.service.settings import Settings

ARMS = ["call", "letter"]
ROUND_COUNT = 120


def make_customers(rng, row_count):
    return [
        {
            "age": None if rng.random() < 0.1 else round(rng.uniform(20, 80), 1),
            "city": str(rng.choice(["Leeds", "York", "Ōme"])),
            "member": bool(rng.random() < 0.5),
        }
        for _ in range(row_count)
    ]


def compute_reward(customer, arm):
    """The best arm is "letter" above age 55 and in York."""
    return float((arm == "letter") == ((customer["age"] or 0) > 55 or customer["city"] == "York"))


def write_policy(policy, path, noise):
    rng = np.random.default_rng(0)
    for customer in make_customers(rng, ROUND_COUNT):
        arm = policy.choose(customer).arm
        policy.learn(customer, arm, compute_reward(customer, arm) + rng.normal(0, noise))
    policy.save(path)
    contexts = make_customers(rng, 12)
    decisions = policy.choose_many(contexts)
    return {
        "class": type(policy).__name__,
        "contexts": contexts,
        "arms": decisions.arm.tolist(),
        "probabilities": decisions.probabilities.tolist(),
        "predictions": policy.predict(contexts).tolist(),
        "selected": policy.selected_features(),
    }


def write_optimizer(method, path):
    space = {"dose": kb.Integer(0, 10), "rate": kb.Integer(0, 3)}  # few points make a small file
    if method == "auto":
        space |= {"rate": kb.Log(0.01, 1), "heat": (20, 90), "base": kb.Choice(["oil", "water"])}
    optimizer = kb.Optimizer(space, method, budget=30, seed=0)
    for _ in range(15):
        x = optimizer.ask()
        optimizer.tell(x, x["rate"] - (x["dose"] - 3) ** 2 / 10)
    pending = optimizer.ask()
    optimizer.save(path)
    return {
        "history": optimizer.history,
        "pending": pending,
        "prediction": optimizer.predict(pending),
    }


async def write_log(path):
    """Log 30 trained rewards, 5 untrained rewards and one decision without a reward."""
    settings = Settings(database=str(path), missing_reward=None, arms=ARMS, seed=0)
    events = []
    with closing(Service(settings)) as service:
        for index, customer in enumerate(make_customers(np.random.default_rng(0), 36)):
            if index == 30:
                publish(service.database, next_snapshot(service.database))
                service.follow()
            choice = await service.decide(f"visit-{index}", customer, None)
            reward = compute_reward(customer, choice.arm) if index < 35 else None
            if reward is not None:
                await service.reward(choice.id, reward)
            answer = {"id": choice.id, "arm": choice.arm, "probability": choice.probability}
            events.append(answer | {"context": customer, "reward": reward})
    return events


def main():
    policies = {name: (make_policy(name, ARMS, 2 * ROUND_COUNT, seed=0), 0.2) for name in POLICIES}
    policies["adaptive-clicks"] = kb.AdaptiveSparkle(ARMS, half_life=500), 0.0
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        expected = {
            "policies": {
                name: write_policy(policy, directory / f"{name}.kb", noise)
                for name, (policy, noise) in policies.items()
            },
            "optimizers": {
                name: write_optimizer(name, directory / f"{name}.kb") for name in METHODS
            },
            "log": asyncio.run(write_log(directory / "log.db")),
        }
        (directory / "expected.json").write_text(json.dumps(expected))
        target = Path(__file__).with_name("files.zip")
        with zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as archive:
            for path in sorted(directory.iterdir()):
                archive.write(path, path.name)
    print(f"Wrote {target}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
