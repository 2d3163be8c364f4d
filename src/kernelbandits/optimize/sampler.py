"""The default method as an Optuna sampler."""

import zlib
from typing import Any

import numpy as np

from kernelbandits._internal import extras
from kernelbandits._internal.locks import Synchronized
from kernelbandits._internal.randomness import draw_entropy

extras.require_extra("optuna")

from optuna import Study  # noqa: E402
from optuna.samplers import BaseSampler, RandomSampler  # noqa: E402
from optuna.trial import FrozenTrial  # noqa: E402

from kernelbandits.optimize.study_tracker import Distributions, StudyTracker  # noqa: E402

_MAX_TRACKER_COUNT = 32  # one for each study, or for each bracket of a Hyperband study


class OptunaSampler(Synchronized, BaseSampler):
    """Models the parameters that all completed trials share, and draws any others at random.

    It supports several objectives and `trial.set_constraint`. Running trials count as pending,
    whichever process started them, and pruned ones as failed. `budget` is the number of trials
    planned, if known.

    >>> import optuna
    >>> optuna.logging.set_verbosity(optuna.logging.WARNING)
    >>> study = optuna.create_study(sampler=OptunaSampler(budget=20, seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 2) ** 2, n_trials=20)
    >>> round(study.best_params["x"], 1)
    2.0
    """

    def __init__(self, budget: int | None = None, seed: int | None = None) -> None:
        self._budget, self._seed = budget, seed
        self._trackers: dict[Any, StudyTracker] = {}

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        with self._locks.state:
            return self._update_tracker(study).get_search_space()

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._locks.state:
            seed = self._seed if self._seed is None else self._derive_seed(trial, "")
            return self._update_tracker(study).ask(trial.number, search_space, self._budget, seed)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        sampler = RandomSampler(self._derive_seed(trial, param_name))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def _derive_seed(self, trial: FrozenTrial, name: str) -> int:
        """Keyed by the trial's number, so resumed studies and other workers repeat no draw."""
        if self._seed is None:
            return draw_entropy(32)
        entropy = [self._seed, trial.number, zlib.crc32(name.encode(errors="replace"))]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _update_tracker(self, study: Study) -> StudyTracker:
        # A name does not identify a study: storages may share one, and Hyperband's brackets do.
        trials = study.get_trials(deepcopy=False)
        key = study.study_name, trials[0].number if trials else None
        tracker = self._trackers.pop(key, None)
        if tracker is None or not tracker.matches(study.directions, trials):
            tracker = StudyTracker(study.directions)
        self._trackers[key] = tracker
        if len(self._trackers) > _MAX_TRACKER_COUNT:
            del self._trackers[next(iter(self._trackers))]  # the least recently used
        tracker.update(trials)
        return tracker
