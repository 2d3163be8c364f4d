"""Resolves the arms that a request may get. The log names an arm by text; a policy may not."""

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.service.candidates import validate_candidates
from kernelbandits.service.requests import DecisionRequest
from kernelbandits.service.training.model import ServedModel

# A catalogue above this size is not listed in the log of each decision that allows all of it.
MAX_LOGGED_CATALOG_SIZE = 100

_JSON_NULL = msgspec.Raw(b"null")


class ArmSet(NamedTuple):
    names: list[str]  # in the order of the policy's probabilities
    allowed: dict[str, int]  # the index in `names` of each arm that may be chosen
    allowed_arms: list[Arm] | None  # the policy's `allowed` argument
    allowed_json: str | None
    candidates_json: str | None
    keywords: dict[str, Any]  # the policy's `candidates` argument, if any


class ArmResolver:
    """`offered_names` restricts the model's own arms; it does not restrict candidates."""

    def __init__(self, model: ServedModel, offered_names: Iterable[str] | None) -> None:
        policy = model.policy
        self._arms = {str(arm): arm for arm in policy.arms}
        self._is_numeric = model.arm_range is not None
        self._grid_names = {arm: name for name, arm in self._arms.items() if self._is_numeric}
        self._read_features = model.create_feature_reader()
        self._accepts_candidates = isinstance(policy, CatalogPolicy)
        offered = {*map(self.normalize_name, offered_names or map(str, model.list_declared_arms()))}
        indices = {name: index for index, name in enumerate(self._arms) if name in offered}
        self.default_set = self._build_set([*self._arms], indices)
        if getattr(policy, "arm_schema", None) and len(indices) > MAX_LOGGED_CATALOG_SIZE:
            self.default_set = self.default_set._replace(allowed_json=None)

    def normalize_name(self, name: Arm) -> str:
        """The name in the log. For a numeric arm, 7.5 and "7.50" have the same one."""
        if self._is_numeric:
            with suppress(ValueError, OverflowError):
                return self._grid_names.get(float(name), str(float(name)))
        return str(name)

    def get_arm(self, name: str) -> Arm:
        if name not in self._arms and self._is_numeric:
            with suppress(ValueError):
                return float(name)
        return self._arms.get(name, name)

    def resolve_request(self, request: DecisionRequest) -> ArmSet:
        """Raise ValueError, naming the field, unless at least one arm remains."""
        if request.candidates and request.candidates != _JSON_NULL:
            with prefix_errors("candidates"):
                arm_set = self._resolve_candidates(str(request.candidates, "utf-8"))
        elif not (arm_set := self.default_set).allowed:
            raise ValueError("candidates: required, as the service was started without --arms")
        return arm_set if request.allowed is None else self._restrict(arm_set, request.allowed)

    def _resolve_candidates(self, text: str) -> ArmSet:
        if not self._accepts_candidates or self._is_numeric:
            raise ValueError("this policy does not take them; send `allowed`")
        candidates = validate_candidates(text)
        arms = map(self.get_arm, candidates)
        features = {
            arm: self._read_features(arm, each)
            for arm, each in zip(arms, candidates.values(), strict=True)
        }
        indices = {name: index for index, name in enumerate(candidates)}
        return ArmSet([*candidates], indices, None, None, text, {"candidates": features})

    def _restrict(self, arm_set: ArmSet, requested: Iterable[Arm]) -> ArmSet:
        names = {*map(self.normalize_name, requested)}
        # A retired arm is known, so a request may still list it.
        unknown = [name for name in names if name not in arm_set.allowed and name not in self._arms]
        indices = sorted(arm_set.allowed[name] for name in names if name in arm_set.allowed)
        if unknown or not indices:
            cause = f"unknown arm {min(unknown)!r:.80}" if unknown else "no arm remains"
            raise ValueError(f"allowed: {cause}; the arms are {[*islice(arm_set.allowed, 20)]}")
        restricted = self._build_set(arm_set.names, {arm_set.names[i]: i for i in indices})
        return restricted._replace(
            candidates_json=arm_set.candidates_json, keywords=arm_set.keywords
        )

    def _build_set(self, names: list[str], allowed: dict[str, int]) -> ArmSet:
        arms = None if len(allowed) == len(names) else [*map(self.get_arm, allowed)]
        return ArmSet(names, allowed, arms, json.dumps([*allowed]), None, {})
