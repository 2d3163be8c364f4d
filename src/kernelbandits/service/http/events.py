"""The endpoints for decisions and rewards."""

import json
from typing import Any

import sqlalchemy as sql
from fastapi import Request
from sqlalchemy import Row

from kernelbandits.service.database.log import (
    DecisionRecord,
    LogResult,
    RewardReceipt,
    create_unknown_id_error,
)
from kernelbandits.service.database.outcomes import compute_outcome, get_slots, read_reward_events
from kernelbandits.service.database.tables import decisions
from kernelbandits.service.errors import RequestError
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.http.messages import BodyReader
from kernelbandits.service.registry import ExperimentRegistry
from kernelbandits.service.requests import DecisionRequest, RewardRequest

DECISION_BODIES = BodyReader(DecisionRequest)
REWARD_BODIES = BodyReader(RewardRequest)


class EventEndpoints:
    def __init__(self, registry: ExperimentRegistry) -> None:
        self._registry = registry

    async def post_decision(self, request: Request) -> Any:
        """Choose an arm. The same request again gets the same response."""
        experiment = get_experiment(self._registry, request)
        item = await DECISION_BODIES.read_item(request)
        (result,) = await experiment.decide([item])
        return _format_result(experiment, item, _raise_if_error(result))

    async def post_decision_batch(self, request: Request) -> Any:
        """Make many decisions in one commit. Each gets its own response or error, in order."""
        experiment = get_experiment(self._registry, request)
        items = await DECISION_BODIES.read_batch(request)
        pairs = zip(items, await experiment.decide(items), strict=True)
        return [_format_result(experiment, item, result) for item, result in pairs]

    async def post_reward(self, request: Request) -> Any:
        """Report a reward event of a decision. The same event again has no effect."""
        experiment = get_experiment(self._registry, request)
        item = await REWARD_BODIES.read_item(request)
        (result,) = await experiment.add_rewards([item])
        return _format_result(experiment, item, _raise_if_error(result))

    async def post_reward_batch(self, request: Request) -> Any:
        """Report many rewards in one commit. Each gets its own response or error, in order."""
        experiment = get_experiment(self._registry, request)
        items = await REWARD_BODIES.read_batch(request)
        pairs = zip(items, await experiment.add_rewards(items), strict=True)
        return [_format_result(experiment, item, result) for item, result in pairs]

    def get_decision(self, request: Request, id: str) -> Any:
        """A stored decision, with its rewards."""
        experiment = get_experiment(self._registry, request)
        query = sql.select(decisions).filter_by(experiment=experiment.id, id=id)
        with experiment.database.read() as connection:
            # No id holds a NUL, which PostgreSQL would reject.
            row = None if "\0" in id else connection.execute(query).one_or_none()
            if row is None:
                raise create_unknown_id_error(id)
            events = read_reward_events(connection, [row.position])
        slot_events = [events[row.position, slot] for slot in range(len(get_slots(row)))]
        is_closed = row.deadline < self._registry.clock()
        outcomes = [compute_outcome(row, each, is_closed) for each in slot_events]
        reward, is_default, is_late = outcomes[0] or (None, False, False)
        response = _format_decision(experiment, row) | {
            "context": json.loads(row.context),
            "subject": row.subject,
            "allowed": row.allowed
            and [*map(experiment.decider.arms.get_arm, json.loads(row.allowed))],
            "candidates": row.candidates and json.loads(row.candidates),
            "model": row.model,
            "time": row.time,
            "deadline": row.deadline,
            "reward": reward,
            "defaulted": is_default,
            "late": is_late,
            "events": [
                event._asdict() | {"event_id": event.event_id or None, "position": event.slot}
                for each in slot_events
                for event in each
            ],
        }
        if row.slate:
            response["rewards"] = [outcome and outcome.reward for outcome in outcomes]
        return response


def get_experiment(registry: ExperimentRegistry, request: Request) -> Experiment:
    return registry.get_experiment(request.path_params.get("experiment"))


def _raise_if_error(result: LogResult) -> LogResult:
    if isinstance(result, RequestError):
        raise result
    return result


def _format_result(experiment: Experiment, item: Any, result: LogResult) -> dict[str, Any]:
    if isinstance(result, DecisionRecord):
        return _format_decision(experiment, result)
    if isinstance(result, RewardReceipt):
        return {"id": str(item.id), "reward": item.reward, "late": result.is_late}
    return {"id": str(item.id), "code": result.code, "message": str(result)}


def _format_decision(experiment: Experiment, record: DecisionRecord | Row) -> dict[str, Any]:
    get_arm = experiment.decider.arms.get_arm
    response = {"id": record.id, "arm": get_arm(record.arm), "probability": record.probability}
    if record.comparison is not None:
        response["holdout"] = bool(record.is_holdout)
    if record.slate:
        names, response["probabilities"] = zip(*json.loads(record.slate), strict=True)
        response["arms"] = [*map(get_arm, names)]
    return response
