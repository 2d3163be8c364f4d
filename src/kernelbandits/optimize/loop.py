"""`maximize` and `minimize`: the ask-and-tell loop, here or on an executor."""

import math
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import numpy as np

from kernelbandits._internal.validation import require_integer
from kernelbandits.optimize.optimizer import Optimizer
from kernelbandits.optimize.trials import Trial

Objective = Callable[[Any], Any]

# This many exceptions before the first success indicate a bug in the function, and are raised.
_MAX_INITIAL_FAILURES = 10


@dataclass(frozen=True)
class Result:
    """The recommended point, the model's mean and standard deviation there, and every trial.

    With `objectives`, `value` and `sd` are dicts by outcome.
    """

    x: Any
    value: Any
    sd: Any
    history: list[Trial] = field(repr=False)
    optimizer: Optimizer = field(repr=False)


def maximize(
    f: Objective,
    space: Any = None,
    budget: int = 100,
    seed: int | None = None,
    *,
    executor: Any = None,
    workers: int | None = None,
    **settings: Any,
) -> Result:
    """Call `f(x)` at `budget` points of the space, in search of its maximum.

    A call that raises, or returns None or no finite number, is a failed trial. With an `executor`
    (any of `concurrent.futures`, or a Dask client) `workers` calls run at once, 4 unless stated.
    Other settings go to `Optimizer`.

    >>> result = maximize(lambda x: 5 - (x[0] - 0.3) ** 2, [(0, 1)], budget=20, seed=0)
    >>> result.x.round(2).tolist(), round(result.value, 2), len(result.history)
    ([0.3], 5.0, 20)
    """
    require_integer("budget", budget, at_least=1)
    if workers is None:
        workers = 1 if executor is None else 4
    elif executor is None:
        raise ValueError("workers need an executor to run on")
    require_integer("workers", workers, at_least=1)
    optimizer = Optimizer(space, budget=budget, seed=seed, **settings)
    _run_trials(optimizer, f, budget, executor or _InlineExecutor(), workers)
    best = optimizer.recommend()
    prediction = optimizer.predict(best)
    if isinstance(prediction, dict):
        prediction = [{name: pair[i] for name, pair in prediction.items()} for i in range(2)]
    mean, sd = prediction
    return Result(best, mean, sd, optimizer.history, optimizer)


def minimize(
    f: Objective, space: Any = None, budget: int = 100, seed: int | None = None, **settings: Any
) -> Result:
    """As `maximize`, in search of the minimum."""
    return maximize(f, space, budget, seed, minimize=True, **settings)


class _InlineExecutor:
    """An executor that runs the call in `submit`."""

    def submit(self, f: Objective, x: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(f(x))
        except Exception as error:
            future.set_exception(error)
        return future


def _run_trials(
    optimizer: Optimizer, f: Objective, budget: int, executor: Any, workers: int
) -> None:
    if hasattr(executor, "get_executor"):  # Dask, which would otherwise cache a repeated trial
        executor = executor.get_executor(pure=False)
    running: dict[Future, Any] = {}
    done_futures: SimpleQueue[Future] = SimpleQueue()
    error_count = 0
    try:
        for finished_count in range(budget):
            while len(running) < min(workers, budget - finished_count):
                x = optimizer.ask()
                future = executor.submit(f, x.copy())
                running[future] = x
                future.add_done_callback(done_futures.put)
            future = done_futures.get()
            x = running.pop(future)
            if (error := future.exception()) is None:
                optimizer.tell(x, _replace_infinities(future.result()))
                continue
            error_count += 1
            if error_count == finished_count + 1 == min(
                _MAX_INITIAL_FAILURES, budget
            ) or not isinstance(error, Exception):
                raise error
            warnings.warn(f"a trial failed: {error!r}", RuntimeWarning, stacklevel=3)
            optimizer.tell(x, None)
    finally:
        for future in running:
            future.cancel()


def _replace_infinities(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {name: _replace_infinities(value) for name, value in result.items()}
    return None if np.size(result) == 1 and result in (math.inf, -math.inf) else result
