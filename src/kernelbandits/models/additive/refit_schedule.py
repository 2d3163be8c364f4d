"""When terms are selected again: often while rows are few or terms keep changing."""

from dataclasses import dataclass

from kernelbandits._internal.typing import FloatArray
from kernelbandits.storage import storable

# Growth is the relative increase of the rows between refits: more is faster, with more regret.
_INITIAL_GROWTH = 0.06
_MAX_GROWTH = 2.0
_DOUBLING_ROW_COUNT = 4000  # at which the growth reaches 1
_BINARY_INFORMATION = 0.3  # of a binary reward, relative to a real one
_FULL_SEARCH_RATIO = 2  # of the rounds at consecutive full searches


@storable("refit-schedule", version=1)
@dataclass
class RefitSchedule:
    next_refit_round: int = 0
    last_refit_round: int = 0
    last_full_search_round: int = 0
    stable_refit_count: int = 0  # consecutive refits that added or removed no term

    def is_full_search_due(self, round_count: int) -> bool:
        return round_count >= _FULL_SEARCH_RATIO * self.last_full_search_round + 16

    def schedule_next_refit(
        self,
        round_count: int,
        pull_counts: FloatArray,
        is_binary: bool,
        has_changed: bool,
        max_interval: float,
        slowdown: float,
        rounds_per_row: float,
    ) -> None:
        self.last_refit_round = round_count
        self.stable_refit_count = 0 if has_changed else self.stable_refit_count + 1
        row_count, arm_count = float(pull_counts.sum()), len(pull_counts)
        information = row_count * (_BINARY_INFORMATION if is_binary else 1)
        growth = _INITIAL_GROWTH + information / _DOUBLING_ROW_COUNT
        growth = min(slowdown * growth * (1 + self.stable_refit_count / 4), _MAX_GROWTH)
        interval = int(min(growth * row_count * rounds_per_row, max_interval))
        # Each arm adds to the cost of a refit.
        self.next_refit_round = round_count + max(interval, min(arm_count + 1, 8), arm_count // 2)

    def request_early_refit(self, buffered_row_count: int) -> None:
        """Move the next refit forward, leaving enough new rows to amortize its cost."""
        earliest_round = self.last_refit_round + buffered_row_count // 16 + 3
        self.next_refit_round = min(self.next_refit_round, earliest_round)
