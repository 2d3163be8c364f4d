"""Policy regret and coverage on logs without propensities, beside EconML and LightGBM.

    python -m benchmarks.observational           # this library, beside the peers' saved results
    python -m benchmarks.observational --peers   # needs the dependency group causal-peers

IHDP (10 replications) and ACIC 2016 (10 settings) have real covariates and simulated outcomes. Each
method learns from a random 70% of a log. Regret is that of its greedy arm on the other rows, by the
true means. Coverage is that of the mean effect by `kb.evaluate` on the whole log.
"""

import argparse
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

PEER_RESULTS_PATH = Path(__file__).with_name("observational_peers.json")
TRAINING_SHARE = 0.7


def read_logs():
    """Each log's data set, contexts, and frame of `treatment`, `outcome`, `mu0` and `mu1`."""
    directory = Path(os.environ["KERNELBANDITS_DATA"], "observational")
    for _, log in pd.read_csv(directory / "ihdp.csv.gz").groupby("replication"):
        log = log.reset_index()
        yield "IHDP", log.filter(regex=r"^x\d"), log
    covariates = pd.read_csv(directory / "acic2016_covariates.csv.gz", index_col="unit_id")
    for _, log in pd.read_csv(directory / "acic2016_outcomes.csv.gz").groupby("setting"):
        yield "ACIC", covariates.loc[log.unit_id].reset_index(drop=True), log.reset_index()


def predict_with_default_policy(contexts, log, test_contexts):
    import kernelbandits as kb

    policy = kb.AdaptiveSparkle(2, seed=0)
    policy.learn_many(contexts, log.treatment, log.outcome)
    return policy.predict(test_contexts) @ [-1, 1]


def create_peers():
    from econml.dml import CausalForestDML
    from econml.dr import DRLearner
    from econml.metalearners import XLearner
    from lightgbm import LGBMClassifier, LGBMRegressor

    settings = {"verbose": -1, "n_jobs": 1, "random_state": 0}
    return {
        "Causal forest": lambda: CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=0),
        "DR learner": lambda: DRLearner(random_state=0),
        "LightGBM X-learner": lambda: XLearner(
            models=LGBMRegressor(**settings), propensity_model=LGBMClassifier(**settings)
        ),
    }


def measure_regrets(predict_effects, is_one_hot):
    regrets = {}
    for seed, (name, contexts, log) in enumerate(read_logs()):
        contexts = pd.get_dummies(contexts, dtype=float) if is_one_hot else contexts
        is_training = np.random.default_rng(seed).random(len(log)) < TRAINING_SHARE
        effects = predict_effects(contexts[is_training], log[is_training], contexts[~is_training])
        true_effects = (log.mu1 - log.mu0)[~is_training].to_numpy()
        regret = np.mean(np.abs(true_effects) * ((effects > 0) != (true_effects > 0)))
        regrets.setdefault(name, []).append(round(float(regret), 5))
    return regrets


def save_peer_results():
    results = {}
    for name, create_peer in create_peers().items():

        def predict_effects(contexts, log, test_contexts, create_peer=create_peer):
            peer = create_peer()
            peer.fit(log.outcome.to_numpy(), log.treatment.to_numpy(), X=contexts.to_numpy())
            return peer.effect(test_contexts.to_numpy())

        results[name] = measure_regrets(predict_effects, is_one_hot=True)
        lines = (f" {json.dumps(peer)}: {json.dumps(regrets)}" for peer, regrets in results.items())
        PEER_RESULTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def print_regrets():
    results = {"AdaptiveSparkle": measure_regrets(predict_with_default_policy, is_one_hot=False)}
    results |= json.loads(PEER_RESULTS_PATH.read_text())
    print("| Mean regret |", " | ".join(results), "| Over the best peer |")
    print("|---|" + "--:|" * (len(results) + 1))
    for name in results["AdaptiveSparkle"]:
        means = [np.mean(regrets[name]) for regrets in results.values()]
        cells = " | ".join(f"{mean:.4f}" for mean in means)
        print(f"| {name} | {cells} | {means[0] / min(means[1:]):.2f} |", flush=True)


def print_coverage():
    import kernelbandits as kb

    outcomes = {}
    for name, contexts, log in read_logs():
        rule = np.tile([0, 1], (len(log), 1))
        result = kb.evaluate(rule, contexts, log.treatment, log.outcome, "estimate", control=0)
        lift, true_effect = result.lift_over_control, (log.mu1 - log.mu0).mean()
        outcome = lift.supported, lift.low <= true_effect <= lift.high, lift.high - lift.low
        outcomes.setdefault(name, []).append((*outcome, result.overlap))
    for name, rows in outcomes.items():
        frame = pd.DataFrame(rows, columns=["supported", "covered", "width", "overlap"])
        print(
            f"{name}: {frame.supported.sum()} of {len(frame)} supported, {frame.covered.sum()} "
            f"covered; median width {frame.width.median():.2f}, "
            f"overlap {frame.overlap.median():.0%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", action="store_true", help="Run the peers and save their regret.")
    parser.add_argument("--measures", nargs="+", default=["regret", "coverage"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.peers:
        save_peer_results()
    else:
        for measure in options.measures:
            {"regret": print_regrets, "coverage": print_coverage}[measure]()
