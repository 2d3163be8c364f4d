"""Prometheus metrics. The log's totals come from the database, so a restart keeps them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from kernelbandits.service.background import BackgroundTasks
from kernelbandits.service.database.experiments import DEFAULT_EXPERIMENT
from kernelbandits.service.database.status import LogStatus, read_statuses
from kernelbandits.service.errors import DatabaseError
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.registry import ExperimentRegistry

MAX_ARM_LABEL_COUNT = 100  # for one experiment; the most frequent arms are kept

_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0)
_DESCRIPTIONS = {
    "model_version": "The model that this replica serves.",
    "learner": "1 on the replica that trains.",
    "learning_failing": "1 while background work fails.",
    "missing_cells_total": "Columns that were absent or unreadable in requests.",
    "drift_detections": "Changes in the rewards that the served model has detected.",
    "columns_in_use": "Columns that the served model has selected.",
    "column_importance": "The size of a selected column's effect, in reward units.",
    "decisions_total": "Decisions made.",
    "rewards_total": "Reward events posted.",
    "defaulted_rewards_total": "Missing rewards that were given the default.",
    "learnt_total": "Settled rewards that the newest model has processed.",
    "learning_backlog": "Settled rewards that await training.",
    "mean_reward": "The mean of the settled rewards.",
    "late_rewards": "Settled rewards that arrived after their deadline.",
    "late_reward_share": "The late share of the posted rewards among those settled.",
    "missing_reward_share": "The share of the settled rewards that are the default.",
    "arm_share": "An arm's share of the impressions.",
    "arm_mean_reward": "The mean of an arm's settled rewards.",
    "lift_over_control": "The policy's mean reward minus the holdout's.",
    "lift_over_control_low": "The lower end of its 95% confidence sequence.",
    "lift_over_control_high": "The upper end of its 95% confidence sequence.",
}

type _Sample = tuple[str, float | None] | tuple[str, float | None, dict[str, str]]


class Metrics:
    def __init__(self, registry: ExperimentRegistry, tasks: BackgroundTasks) -> None:
        self._registry = registry
        self._tasks = tasks
        self._collectors = CollectorRegistry()
        self._collectors.register(self)
        durations = Histogram(
            "kernelbandits_request_seconds",
            "Time from a request to its response, on this replica.",
            ["route", "status"],
            buckets=_DURATION_BUCKETS,
            registry=self._collectors,
        )
        self._get_histogram = cache(durations.labels)

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._get_histogram(route, status).observe(seconds)

    def render_text(self) -> bytes:
        return generate_latest(self._collectors)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"kernelbandits_{name}", description
            )
            for name, description in _DESCRIPTIONS.items()
        }

        def add_samples(experiment: Experiment, samples: Iterator[_Sample]) -> None:
            common = (
                {} if experiment.name == DEFAULT_EXPERIMENT else {"experiment": experiment.name}
            )
            for name, value, *labels in samples:
                if value is not None:
                    families[name].add_sample(
                        f"kernelbandits_{name}", common | dict(*labels), value
                    )

        experiments = self._registry.experiments.values()
        for experiment in experiments:
            add_samples(experiment, self._collect_replica_samples(experiment))
        with suppress(DatabaseError):  # the samples above matter most when the database is down
            statuses = read_statuses(self._registry.database)
            for experiment in experiments:
                add_samples(experiment, _collect_log_samples(experiment, statuses[experiment.id]))
        return (family for family in families.values() if family.samples)

    def _collect_replica_samples(self, experiment: Experiment) -> Iterator[_Sample]:
        decider = experiment.decider
        yield "model_version", decider.version
        yield "learner", experiment.is_leader
        yield "learning_failing", self._tasks.is_failing(experiment)
        yield "missing_cells_total", experiment.missing_cell_count
        yield "drift_detections", decider.summary.get("drift_count")
        yield "columns_in_use", decider.summary.get("selected_column_count")
        for column, size in decider.summary.get("importance", ()):
            yield "column_importance", size, {"column": column}


def _collect_log_samples(experiment: Experiment, status: LogStatus) -> Iterator[_Sample]:
    yield "decisions_total", status.totals.decision_count
    yield "rewards_total", status.totals.posted_count
    yield "defaulted_rewards_total", status.totals.default_count
    yield "learnt_total", status.trained_count
    yield "learning_backlog", status.backlog
    results = experiment.read_results(catch_up=False)
    yield "mean_reward", results.mean_reward
    yield "late_rewards", results.late_count
    yield "late_reward_share", results.late_share
    yield "missing_reward_share", results.missing_share
    for name, arm in [*results.arms.items()][:MAX_ARM_LABEL_COUNT]:
        yield "arm_share", arm.share, {"arm": name}
        yield "arm_mean_reward", arm.mean_reward, {"arm": name}
    if lift := results.lift_over_control:
        yield "lift_over_control", lift.value
        yield "lift_over_control_low", lift.low
        yield "lift_over_control_high", lift.high
