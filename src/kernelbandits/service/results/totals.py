"""The running totals of one experiment, stored as JSON in its row."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from kernelbandits.service.results.lift import Comparison


@dataclass(slots=True)
class Totals:
    """An impression is one arm shown; an outcome is an impression's settled reward."""

    # These never decrease.
    decision_count: int = 0
    posted_count: int = 0  # reward events
    default_count: int = 0
    deleted_decision_count: int = 0
    pruned_decision_count: int = 0
    removed_reward_count: int = 0  # events and defaults that were replaced, deleted or pruned

    # These exclude deleted subjects, and include pruned decisions.
    impression_count: int = 0
    outcome_count: int = 0
    missing_count: int = 0  # outcomes that are the default
    late_count: int = 0
    reward_sum: float = 0.0
    comparison: Comparison | None = None

    has_reward_at_most_default: bool = False
    has_reward_at_least_default: bool = False
    first_checkpoint_time: float | None = None
    next_checkpoint_time: float = 0.0

    @staticmethod
    def parse_json(text: str) -> Totals:
        return _ADAPTER.validate_json(text)

    def format_json(self) -> str:
        return _ADAPTER.dump_json(self).decode()

    @property
    def stored_decision_count(self) -> int:
        return self.decision_count - self.deleted_decision_count - self.pruned_decision_count

    @property
    def stored_reward_count(self) -> int:
        return self.posted_count + self.default_count - self.removed_reward_count

    @property
    def posts_failures(self) -> bool:
        """Whether posted rewards span the default, so that posting does not imply success."""
        return self.has_reward_at_most_default and self.has_reward_at_least_default

    def record_posted_reward(self, excess_over_default: float) -> None:
        self.has_reward_at_most_default |= excess_over_default <= 0
        self.has_reward_at_least_default |= excess_over_default >= 0


_ADAPTER = TypeAdapter(Totals)
