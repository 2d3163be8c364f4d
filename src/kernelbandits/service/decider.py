"""Makes decisions with one version of the model."""

import json
import random
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.policies.decisions import sample_categorical
from kernelbandits.service.arm_sets import ArmResolver, ArmSet
from kernelbandits.service.database.experiments import hash_subject
from kernelbandits.service.database.log import DecisionRecord
from kernelbandits.service.database.snapshots import Snapshot
from kernelbandits.service.errors import RequestError
from kernelbandits.service.fields import RowReader
from kernelbandits.service.requests import MAX_BODY_BYTES, DecisionRequest
from kernelbandits.service.settings import Settings
from kernelbandits.service.training.model import load_model
from kernelbandits.tables.schema import Encoded

# Up to this many arms, a batch is scored in one call, whose memory is rows times arms.
_MAX_VECTORIZED_ARM_COUNT = 1_000
_GENERATOR = random.Random()  # seeded from the system in each process


class Randomization(NamedTuple):
    experiment_id: int
    seed: str | None
    salt: str
    comparison: int | None  # the number of the comparison with the holdout, if there is one

    def draw_uniform(self, decision_id: str) -> float:
        """With a seed this depends on the id alone, so no generator state has to be stored."""
        if self.seed is None:
            return _GENERATOR.random()
        digest = blake2b(f"{self.seed} {decision_id}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48


class _ParsedRequest(NamedTuple):
    request: DecisionRequest
    context: str  # JSON
    row: list[Any]
    arm_set: ArmSet
    probabilities: FloatArray | None  # None until computed for the whole batch


class Decider:
    def __init__(
        self, version: int, snapshot: Snapshot, settings: Settings, randomization: Randomization
    ) -> None:
        model = load_model(snapshot)
        self.version = version
        self.upload = snapshot.upload
        self.byte_count = len(snapshot.data)
        self.trained_count = snapshot.cursor.example_count
        self.summary = snapshot.summary
        self.has_columns = model.policy.schema.fixed
        self.arms = ArmResolver(model, settings.arms)
        self._settings = settings
        self._randomization = randomization
        self._control = self.arms.normalize_name(settings.control or "")  # no arm is named ""
        self._policy = model.policy
        self._read_row = RowReader(model.columns)
        if settings.min_probability is not None:
            self._policy.min_probability = settings.min_probability
        model.compute_probe_probabilities()  # loads compiled code before the first request

    def decide(
        self, requests: Sequence[DecisionRequest], now: float
    ) -> tuple[list[DecisionRecord | RequestError], int]:
        """A record or an error for each request, and the number of missing cells in them all."""
        is_batch = len(requests) > 1 and len(self._policy.arms) <= _MAX_VECTORIZED_ARM_COUNT
        results = [self._parse_request(request, is_batch) for request in requests]
        valid = [result for result in results if isinstance(result, _ParsedRequest)]
        deferred = [parsed for parsed in valid if parsed.probabilities is None]
        distributions = iter(self._compute_batch_probabilities(deferred) if deferred else ())
        records = [
            result
            if isinstance(result, RequestError)
            else self._draw_arms(
                result,
                next(distributions) if result.probabilities is None else result.probabilities,
                now,
            )
            for result in results
        ]
        return records, sum(parsed.row.count(None) for parsed in valid)

    def _parse_request(
        self, request: DecisionRequest, is_batch: bool
    ) -> _ParsedRequest | RequestError:
        try:
            if len(request.context) > MAX_BODY_BYTES:
                raise ValueError(f"it is over {MAX_BODY_BYTES:,} bytes")
            context, row = str(request.context, "utf-8"), self._read_row.read_json(request.context)
        except ValueError as error:
            return RequestError("invalid", f"context: {error}")
        try:
            arm_set, probabilities = self.arms.resolve_request(request), None
            if request.count and request.count > len(arm_set.allowed):
                raise ValueError(f"count: {request.count} exceeds the {len(arm_set.allowed)} arms")
            if arm_set.keywords or not is_batch:
                decision = self._policy.choose(row, arm_set.allowed_arms, **arm_set.keywords)
                probabilities = decision.probabilities
        except ValueError as error:
            return RequestError("invalid", f"{error!s:.600}")
        return _ParsedRequest(request, context, row, arm_set, probabilities)

    def _compute_batch_probabilities(self, requests: list[_ParsedRequest]) -> FloatArray:
        allowed = [parsed.arm_set.allowed_arms for parsed in requests]
        values = np.array([self._policy.schema.encode_row(parsed.row) for parsed in requests])
        return self._policy.probabilities(Encoded(values), allowed if any(allowed) else None)

    def _draw_arms(
        self, parsed: _ParsedRequest, probabilities: FloatArray, now: float
    ) -> DecisionRecord:
        request, arm_set = parsed.request, parsed.arm_set
        settings, randomization = self._settings, self._randomization
        decision_id = str(request.id)
        subject = None if request.subject is None else str(request.subject)
        subject_key = None if subject is None else hash_subject(randomization.salt, subject)
        index = sample_categorical(probabilities, randomization.draw_uniform(decision_id))
        comparison, is_holdout, probability = None, False, probabilities.item(index)
        if self._control in arm_set.allowed:
            comparison, share = randomization.comparison, settings.holdout_share
            control_index = arm_set.allowed[self._control]
            unit_key = subject_key or hash_subject(randomization.salt, decision_id)
            if is_holdout := unit_key < share * 2**63:
                index = control_index
            # Marginal over the holdout's assignment, as importance weighting requires.
            probability = (1 - share) * probabilities.item(index) + share * (index == control_index)
        name = arm_set.names[index]
        return DecisionRecord(
            randomization.experiment_id,
            decision_id,
            name,
            probability,
            self._complete_slate(parsed, name, probability) if request.count else None,
            self.version,
            now,
            now + settings.reward_window,
            settings.missing_reward,
            settings.reward_aggregation,
            comparison,
            is_holdout,
            subject_key,
            subject,
            None if request.allowed is None else json.dumps(sorted({*map(str, request.allowed)})),
            arm_set.allowed_json,
            arm_set.candidates_json,
            parsed.context,
        )

    def _complete_slate(self, parsed: _ParsedRequest, first_name: str, probability: float) -> str:
        """The slate's JSON. The policy fills the later positions, in the holdout too."""
        request, arm_set, slots = parsed.request, parsed.arm_set, [(first_name, probability)]
        if remaining_count := (request.count or 1) - 1:
            allowed = [self.arms.get_arm(name) for name in arm_set.allowed if name != first_name]
            self._policy.reseed(int(self._randomization.draw_uniform(f"{request.id}\n") * 2**48))
            slate = self._policy.rank_arms(parsed.row, remaining_count, allowed, **arm_set.keywords)
            slots += zip(map(str, slate.arms), slate.probabilities.tolist(), strict=True)
        return json.dumps(slots)
