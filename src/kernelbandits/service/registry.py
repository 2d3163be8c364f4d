"""The experiments of one server, which share its database and its commits."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.service.database.experiments import DEFAULT_EXPERIMENT
from kernelbandits.service.database.group_commit import GroupCommit
from kernelbandits.service.database.log import DecisionLog, LogEntry, LogResult
from kernelbandits.service.database.schema import open_database
from kernelbandits.service.errors import RequestError
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.settings import Settings


class ExperimentRegistry:
    def __init__(
        self,
        database_target: str,
        settings_by_name: Mapping[str, Settings],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.clock = clock
        self.database = open_database(database_target, "serve")
        self.commits = GroupCommit[LogEntry, LogResult](DecisionLog(self.database).append)
        self.experiments: dict[str, Experiment] = {}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for name, settings in sorted(settings_by_name.items(), key=_sort_default_first):
                with prefix_errors(f"experiment {name!r}"):
                    experiment = Experiment(name, settings, self.database, self.commits, clock)
                self.experiments[name] = experiment
            on_failure.pop_all()

    def get_experiment(self, name: str | None = None) -> Experiment:
        name = name or DEFAULT_EXPERIMENT
        if name not in self.experiments:
            raise RequestError(
                "unknown_experiment",
                f"no experiment is named {name!r:.80}; use /experiments/NAME/... with one of "
                f"{[*self.experiments]!s:.400}",
            )
        return self.experiments[name]

    def close(self) -> None:
        self.commits.close()
        self.database.close()


def _sort_default_first(item: tuple[str, Settings]) -> bool:
    return item[0] != DEFAULT_EXPERIMENT
