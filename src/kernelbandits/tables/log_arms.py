"""The first pass over a log, which determines its arms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbandits.tables.arm_names import ArmMatcher, derive_arm_names, require_discrete
from kernelbandits.tables.candidates import Candidates, parse_candidates
from kernelbandits.tables.files.inference import cast_to_text
from kernelbandits.tables.names import CANDIDATES_COLUMN
from kernelbandits.tables.reader import TableFile
from kernelbandits.tables.roles import require_complete
from kernelbandits.tables.sources import MAX_ARMS

_MAX_DERIVED_ARMS = 1_000_000


class LogSummary(NamedTuple):
    row_count: int
    arms: list[Any]
    arm_features: list[dict[str, Any]] | None  # the latest in `_candidates`, one per arm
    has_candidates: bool
    lists_all_arms: bool  # if not, `_candidates` has names that are not among `arms`
    min_position: float
    max_position: float


def scan_log(
    table: TableFile, arm: str, position: str | None, known_arms: Sequence[Any] | None
) -> LogSummary:
    """Without `known_arms`, the arms are those played, and the candidates if there are few."""
    row_count, position_bounds = 0, []
    spellings: set[str] = set()
    candidates: Candidates = {}
    has_candidates = has_unknown_arms = False
    matcher = ArmMatcher(known_arms or ())
    known_names = set(matcher.arms)
    verbatim = [CANDIDATES_COLUMN] * (CANDIDATES_COLUMN in table.columns)
    with table.translate_errors():
        for cells, row_numbers in table.read_blocks([arm, *filter(None, [position])], verbatim):
            row_count += len(row_numbers)
            played = require_complete(cells[arm], row_numbers, "arm")
            if position and cells[position].count():
                position_bounds += [cells[position].min(), cells[position].max()]
            if verbatim:
                candidate_sets = parse_candidates(cells[:, -1], row_numbers, matcher)
                played = played.filter(np.array([each is None for each in candidate_sets]))
                for each in {id(each): each for each in candidate_sets if each}.values():
                    has_candidates = True
                    has_unknown_arms = has_unknown_arms or not each.keys() <= known_names
                    if len(candidates) <= MAX_ARMS:
                        candidates |= each
            if known_arms is None:
                spellings.update(cast_to_text(played).unique())
                if len(spellings) > _MAX_DERIVED_ARMS:
                    break  # rejected below

        arms, arm_features, lists_all_arms = matcher.arms, None, not has_unknown_arms
        if known_arms is None and has_candidates:
            lists_all_arms = len(candidates) <= MAX_ARMS
            arms = sorted(spellings.union(candidates) if lists_all_arms else spellings)
            if lists_all_arms and any(candidates.values()):
                arm_features = [candidates.get(name) or {} for name in arms]
        elif known_arms is None:
            has_stated_type = arm in table.overridden
            arms = derive_arm_names(spellings, exact=has_stated_type)
            if len(spellings) > _MAX_DERIVED_ARMS:
                raise ValueError(
                    f"column {arm!r} has over {_MAX_DERIVED_ARMS:,} values, too many to be arms; "
                    "for a numeric arm, give --arm-range LOW:HIGH[:STEP]"
                )
            if not has_stated_type:
                require_discrete(arms, row_count, arm)
    low, high = np.sort(np.array(position_bounds or [0], float))[[0, -1]].tolist()
    return LogSummary(row_count, arms, arm_features, has_candidates, lists_all_arms, low, high)
