"""Other optimisers behind ask and tell. They maximise on the unit cube, with default settings."""

import json
import warnings

import numpy as np
import optuna
from scipy.stats.qmc import Sobol

optuna.logging.set_verbosity(optuna.logging.ERROR)


class ResultCache:
    """The peers' runs by seed, in the JSON file beside a script."""

    def __init__(self, script_path):
        self.path = script_path.with_suffix(".json")
        self.runs = json.loads(self.path.read_text()) if self.path.exists() else {}

    def get_runs(self, key, seed_count, run_seed):
        runs = self.runs.setdefault(key, [])
        for seed in range(len(runs), seed_count):
            runs.append(np.round(run_seed(seed), 4).tolist())
            lines = (f"{json.dumps(name)}: {value}" for name, value in self.runs.items())
            self.path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return runs[:seed_count]


class Optuna:
    """`sampler` is TPE, CmaEs (which needs cmaes) or GP (which needs torch)."""

    def __init__(self, sampler, dim, seed, objective_count=1):
        self.study = optuna.create_study(
            directions=["maximize"] * objective_count,
            sampler=getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed),
        )
        self.space = {str(i): optuna.distributions.FloatDistribution(0, 1) for i in range(dim)}
        self.running = []

    def ask(self):
        self.running.append(self.study.ask(self.space))
        return np.array([self.running[-1].params[name] for name in self.space])

    def ask_batch(self, size, candidates):
        return [self.ask() for _ in range(size)]

    def tell(self, x, y):
        """The result replaces the oldest running trial, which may have been at another point."""
        trial, values = self.running.pop(0) if self.running else None, np.ravel(y).tolist()
        if trial and list(trial.params.values()) == list(x):
            self.study.tell(trial, values)
            return
        if trial:
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        params = dict(zip(self.space, x.tolist(), strict=True))
        self.study.add_trial(
            optuna.create_trial(params=params, distributions=self.space, values=values)
        )


class BoTorch:
    """Ten Sobol points, then qLogNEI, or qLogNEHVI if there is a `reference` point."""

    def __init__(self, dim, seed, reference=None):
        import torch

        torch.manual_seed(seed)
        self.initial_points = list(Sobol(dim, seed=seed).random(16)[:10])
        self.dim, self.reference, self.points, self.results = dim, reference, [], []

    def ask(self):
        return self.ask_batch(1, None)[0]

    def ask_batch(self, size, candidates):
        """With `candidates`, the best untried rows."""
        import torch
        from botorch import fit_gpytorch_mll
        from botorch.acquisition import qLogNoisyExpectedImprovement
        from botorch.acquisition.multi_objective.logei import (
            qLogNoisyExpectedHypervolumeImprovement,
        )
        from botorch.models import SingleTaskGP
        from botorch.optim import optimize_acqf, optimize_acqf_discrete
        from gpytorch import ExactMarginalLogLikelihood

        if len(self.points) < 10:
            return [self.initial_points.pop() for _ in range(size)]
        X, Y = torch.tensor(np.array(self.points)), torch.tensor(np.array(self.results))
        with warnings.catch_warnings(action="ignore"):
            model = SingleTaskGP(X, Y)
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            if self.reference is None:
                acquisition = qLogNoisyExpectedImprovement(model, X)
            else:
                acquisition = qLogNoisyExpectedHypervolumeImprovement(
                    model, list(self.reference), X, prune_baseline=True
                )
            if candidates is None:
                bounds = torch.tensor([[0.0] * self.dim, [1.0] * self.dim], dtype=X.dtype)
                batch, _ = optimize_acqf(acquisition, bounds, size, 10, raw_samples=512)
            else:
                batch, _ = optimize_acqf_discrete(
                    acquisition, size, torch.tensor(candidates), X_avoid=X
                )
        return list(batch.numpy())

    def tell(self, x, y):
        self.points.append(x)
        self.results.append(np.ravel(y))


class Cma:
    """The cmaes package with the settings of Optuna's sampler, but without its growing cost."""

    def __init__(self, dim, seed):
        import cmaes

        bounds = np.array([[0.0, 1.0]] * dim)
        self.strategy = cmaes.CMA(np.full(dim, 0.5), 1 / 6, bounds, 10 * dim, seed)
        self.generation = []

    def ask(self):
        return self.strategy.ask()

    def tell(self, x, y):
        self.generation.append((x, -y))
        if len(self.generation) == self.strategy.population_size:
            self.strategy.tell(self.generation)
            self.generation = []
