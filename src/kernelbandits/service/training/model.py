"""A policy as the service stores it: trained on logged JSON, and extended as new fields appear."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from kernelbandits import storage
from kernelbandits._internal.typing import FloatArray
from kernelbandits.parameters import Real
from kernelbandits.policies.adaptive import AdaptiveSparkle
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.service.candidates import FeatureReader, parse_candidates
from kernelbandits.service.database.snapshots import Snapshot, TrainingCursor, create_upload_id
from kernelbandits.service.fields import Columns, RowReader, flatten_context, parse_fields
from kernelbandits.service.training.column_detector import ColumnDetector
from kernelbandits.service.training.examples import TrainingExample
from kernelbandits.service.training.round_map import RoundMap
from kernelbandits.tables.schema import Encoded

_PROBE_ARM_COUNT = 3
_SUMMARY_COLUMN_COUNT = 20
_SUMMARY_DRIFT_COUNT = 20


@storage.storable("served-model", version=1)
class ServedModel:
    """A policy that already has columns keeps exactly those: others may be omitted on purpose.

    Args:
        origin: The digest of the policy file that it started from, if any.
    """

    policy: Policy
    origin: str | None
    round_map: RoundMap | None  # None only in a model of schema 1, until `load_model` fills it
    reward_count: Annotated[int, storage.Range()]  # outcomes of the log that it has learnt
    drift_times: list[float]
    _column_detector: ColumnDetector | None
    _arm_column_detector: ColumnDetector | None
    # The policy before the rounds in `round_map`, unless `can_edit_rows`.
    _initial_policy: Policy | None

    def __init__(self, policy: Policy, origin: str | None = None) -> None:
        self.policy = policy
        self.origin = origin
        self.reward_count = 0
        self.drift_times = []
        self._column_detector = None if policy.schema.fixed else ColumnDetector()
        self._arm_column_detector = None if self._get_arm_columns() else ColumnDetector()
        self._start_round_map()

    @property
    def columns(self) -> Columns:
        schema = self.policy.schema
        return dict(zip(map(str, schema.names), schema.kinds, strict=True))

    @property
    def rounds(self) -> RoundMap:
        assert self.round_map is not None
        return self.round_map

    @property
    def can_edit_rows(self) -> bool:
        """Any other policy revises or forgets an example only by training again."""
        return isinstance(self.policy, AdaptiveSparkle)

    @property
    def arm_range(self) -> Real | None:
        return getattr(self.policy, "arm_range", None)

    def list_declared_arms(self) -> Sequence[Arm]:
        """The policy's arms, without those that it knows only as candidates."""
        return (self.policy.fresh() if self._get_arm_columns() is not None else self.policy).arms

    def create_feature_reader(self, new_columns: Columns | None = None) -> FeatureReader:
        columns = (self._get_arm_columns() or {}) | dict(new_columns or {})
        return FeatureReader(columns, set(self.policy.arms) if self._arm_column_detector else None)

    def learn_examples(self, examples: Sequence[TrainingExample]) -> None:
        """Learn the examples whose arms the policy takes. After an exception, discard the model."""
        known_arms = {str(arm): arm for arm in self.policy.arms}
        takes_candidates = isinstance(self.policy, CatalogPolicy)
        examples = [
            example
            for example in examples
            if example.arm in known_arms
            or (takes_candidates and example.candidates)
            or self._is_in_arm_range(example.arm)
        ]
        if not examples:
            return
        contexts = [parse_fields(example.context) for example in examples]
        if self._column_detector:
            self._add_columns(self._column_detector.detect_new_columns(contexts, self.columns))
        rows = list(map(RowReader(self.columns), contexts))
        arms = [known_arms.get(example.arm, example.arm) for example in examples]
        keywords: dict[str, Any] = {}
        if takes_candidates and any(example.candidates for example in examples):
            keywords["features"] = self._read_arm_features(examples, arms)
        if takes_candidates and any(example.slot for example in examples):
            keywords["positions"] = [example.slot for example in examples]

        first_round = self.policy.rounds
        drift_count = len(getattr(self.policy, "drift_rounds", ()))
        self.policy.learn_many(rows, arms, [example.reward for example in examples], **keywords)
        self.rounds.append([example.number for example in examples], first_round)
        self.reward_count += len(examples)
        for round_index in sorted({*getattr(self.policy, "drift_rounds", ())[drift_count:]}):
            index = np.clip(round_index - first_round, 0, len(examples) - 1)
            self.drift_times.append(examples[index].time)
        # This also leaves the decision code in the compile cache, where the server finds it.
        if not np.isfinite(self.compute_probe_probabilities(rows[-1])).all():
            raise ArithmeticError("the policy's probabilities are no longer finite")

    def compute_probe_probabilities(self, row: list[Any] | None = None) -> FloatArray:
        """Score a few arms for `row`, by default one of missing cells, alone and as a batch."""
        row = row or [None] * self.policy.schema.width
        if not (arms := self.policy.arms[:_PROBE_ARM_COUNT]):
            assert isinstance(self.policy, CatalogPolicy)
            return self.policy.choose(row, candidates={"a": {}, "b": {}}).probabilities
        self.policy.probabilities(Encoded(self.policy.schema.encode_row(row)[None]), arms)
        return self.policy.choose(row, arms).probabilities

    def add_arm(self, name: Arm) -> None:
        for policy in filter(None, (self.policy, self._initial_policy)):
            policy.add_arm(name)

    def revise_examples(self, examples: Sequence[TrainingExample]) -> None:
        """Replace the rewards of learnt examples. This needs `can_edit_rows`."""
        assert isinstance(self.policy, AdaptiveSparkle)
        rounds = self.rounds.find_rounds([example.number for example in examples])
        self.policy.revise_rewards(rounds, [example.reward for example in examples])

    def forget_examples(self, numbers: Sequence[int]) -> None:
        """Remove the rows of learnt examples. This needs `can_edit_rows`."""
        assert isinstance(self.policy, AdaptiveSparkle)
        self.policy.forget_rounds(self.rounds.find_rounds(numbers))
        self.rounds.remove(numbers)
        self.reward_count -= len(numbers)
        # The names of fields that are not yet columns may be personal data.
        self._column_detector = self._column_detector and ColumnDetector()
        self._arm_column_detector = self._arm_column_detector and ColumnDetector()

    def create_untrained_copy(self) -> ServedModel:
        """The model before its rounds from the log, unless `can_edit_rows`."""
        assert self._initial_policy is not None
        return ServedModel(copy.deepcopy(self._initial_policy), self.origin)

    def create_snapshot(self, cursor: TrainingCursor) -> Snapshot:
        importance = [(str(name), size) for name, size in self.policy.importance().items()]
        if isinstance(self.policy, CatalogPolicy):
            arm_importance = self.policy.compute_arm_importance().items()
            importance += [(f"{name} (of the arm)", size) for name, size in arm_importance]
            importance.sort(key=lambda item: -item[1])
        summary = {
            "column_count": len(self.columns) + len(self._get_arm_columns() or ()),
            "selected_column_count": len(importance),
            "importance": importance[:_SUMMARY_COLUMN_COUNT],
            "drift_count": len(self.drift_times),
            "drift_times": self.drift_times[-_SUMMARY_DRIFT_COUNT:],
        }
        return Snapshot(create_upload_id(), cursor, self.reward_count, summary, storage.dumps(self))

    def _is_in_arm_range(self, name: str) -> bool:
        try:
            return bool(self.arm_range and self.arm_range.encode(float(name)))
        except ValueError:
            return False

    def _get_arm_columns(self) -> dict[Any, str | None] | None:
        schema = getattr(self.policy, "arm_schema", None)
        return None if schema is None else dict(zip(schema.names, schema.kinds, strict=True))

    def _read_arm_features(
        self, examples: Sequence[TrainingExample], arms: Sequence[Arm]
    ) -> list[dict[Any, Any] | None]:
        assert isinstance(self.policy, CatalogPolicy)
        features = [
            parse_candidates(example.candidates)[example.arm] if example.candidates else None
            for example in examples
        ]
        new_columns = {}
        if self._arm_column_detector:
            if self.policy.arm_schema is None:  # a decision with candidates converts plain arms
                self.policy.choose([None] * self.policy.schema.width, candidates={arms[0]: {}})
            assert self.policy.arm_schema is not None
            fields = [flatten_context(each) for each in features if each]
            columns = self._get_arm_columns() or {}
            new_columns = self._arm_column_detector.detect_new_columns(fields, columns)
            self.policy.arm_schema.types.update(new_columns.items())
        return [*map(self.create_feature_reader(new_columns), arms, features, strict=True)]

    def _start_round_map(self) -> None:
        self.round_map = RoundMap()
        self._initial_policy = None if self.can_edit_rows else copy.deepcopy(self.policy)

    def _add_columns(self, columns: dict[str, str]) -> None:
        schema = self.policy.schema
        if not schema.fixed:
            schema.types = {name: schema.types.get(name, kind) for name, kind in columns.items()}
            schema.encode_row(dict.fromkeys(columns), learn=True)
        elif columns:
            schema.types.update(columns)
            self.policy.add_columns(columns)


def load_model(snapshot: Snapshot) -> ServedModel:
    model = storage.loads(snapshot.data)
    if not isinstance(model, ServedModel):
        raise ValueError(f"it holds a {type(model).__name__}, not a served model")
    if model.round_map is None:
        # Schema 1 kept no map. It is the identity if the model learnt every example and no more.
        model._start_round_map()
        model._arm_column_detector = ColumnDetector()
        model.reward_count = count = snapshot.reward_count
        if not (model.origin or model._initial_policy) and 0 < count == model.policy.rounds:
            model.rounds.append(range(1, count + 1), first_round=0)
    return model
