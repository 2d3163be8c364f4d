"""The state of a policy that can use the catalogue model, and its hooks."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.models.catalog import effects
from kernelbandits.models.catalog.learner import CatalogLearner
from kernelbandits.observations.fingerprints import ARM_BITS, Fingerprints
from kernelbandits.parameters import Real
from kernelbandits.policies import catalog_effects
from kernelbandits.policies.arm_features import densify
from kernelbandits.policies.arm_grid import ArmGrid
from kernelbandits.policies.arms import Arm, Arms, as_list
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog import Catalog, EncodedArms
from kernelbandits.policies.catalog_effects import CatalogView
from kernelbandits.storage import check_state
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import MAX_ARMS


class CatalogBase(Policy):
    """While `_catalog_learner` is None the arms are plain, and the subclass's model decides.

    The first call that needs the catalogue model converts the policy, with its kept rows.
    """

    half_life: float | None
    _catalog_learner: CatalogLearner | None

    arm_features = None  # `fresh` passes them within `arms`
    _synchronized_columns = None, None  # the schemas' arrays at the last `set_columns`

    def __init__(
        self,
        arms: Any,
        arm_features: Any,
        seed: int | None,
        min_probability: float,
        half_life: float | None,
    ) -> None:
        if isinstance(arms, Real):
            if arm_features is not None:
                raise ValueError("a numeric arm takes no arm_features")
            arms = ArmGrid(arms)
        elif arms is None and arm_features is not None:
            raise ValueError("arm_features needs the arms' names, or their count, as `arms`")
        elif not isinstance(arms, Arms):
            arms = (
                arms
                if arms is None or isinstance(arms, int | np.integer)
                else as_list(arms, "arms")
            )
            arm_count = len(arms) if isinstance(arms, list) else arms
            if arms is None or arm_features is not None or arm_count > MAX_ARMS:
                arms = Catalog(arms, arm_features)
        self.half_life = half_life
        self._catalog_learner = CatalogLearner(half_life) if isinstance(arms, Catalog) else None
        super().__init__(arms, seed=seed, min_probability=min_probability)
        self._share_salt()

    def _share_salt(self) -> None:
        """A match between a context's level and an arm's needs both to have one code."""
        if (arm_schema := self.arm_schema) is not None:
            self.schema.share_salt(arm_schema)
            arm_schema.share_salt(self.schema)

    def prepare_state(self) -> None:
        super().prepare_state()
        if self._catalog_learner is not None:
            model, schema = self._catalog_learner.model, self._catalog.schema
            columns = model.arm_basis.columns if model else ()
            schema.set_used_columns(schema.names[column - 1] for column in columns if column)

    def validate_state(self) -> None:
        learner, arms = self._catalog_learner, self._arms
        check_state((learner is not None) == isinstance(arms, Catalog), "the kind of the arms")
        super().validate_state()
        if learner is not None and learner.round_count:
            widths = len(learner.context_categorical), len(learner.arm_categorical)
            expected = 1 + self.schema.width, 1 + self._catalog.schema.width
            check_state(widths == expected, "the model's number of columns")

    @property
    def _catalog(self) -> Catalog:
        assert isinstance(self._arms, Catalog)
        return self._arms

    def _get_catalog_learner(self) -> CatalogLearner:
        assert self._catalog_learner is not None
        return self._catalog_learner

    @property
    def arm_range(self) -> Real | None:
        """The range of a numeric arm, whose grid `arms` lists."""
        return getattr(self._arms, "arm_range", None)

    @property
    def arm_schema(self) -> Schema | None:
        """The names and kinds of the arm columns, or None for plain arms."""
        return getattr(self._arms, "schema", None)

    def _synchronize_columns(self) -> CatalogLearner:
        learner, known = self._get_catalog_learner(), self._synchronized_columns
        columns: Any = self.schema.categorical, self._catalog.schema.categorical
        if known[0] is not columns[0] or known[1] is not columns[1]:
            learner.set_columns(*columns)
            self._synchronized_columns = columns
        return learner

    def _get_view(self) -> CatalogView:
        return CatalogView(self._synchronize_columns(), self.schema, self._catalog)

    def _get_settings(self) -> dict[str, Any]:
        is_plain = self._catalog_learner is None
        arms = self.arms if is_plain else self._catalog.copy_declared_arms()
        return super()._get_settings() | {"arms": arms}

    # Modification

    def add_arm(self, name: Arm, features: Any = None) -> None:
        """Add an arm, last in arm order. It is scored from its `features` until it has rewards."""
        with self._locks.exclude_readers():
            if self._catalog_learner is not None:
                Policy._validate_min_probability(self, self._catalog.declared_count + 1)
                self._catalog.add_arm(name, features)
                self._synchronize_columns()
            elif features is None and len(self.arms) < MAX_ARMS:
                super().add_arm(name)
            else:
                with self._convert_atomically(accepts_new_names=False) as policy:
                    policy.add_arm(name, features)

    def remove_arm(self, name: Arm) -> None:
        with self._locks.exclude_readers():
            if self._catalog_learner is None:
                super().remove_arm(name)
            else:
                key = self._catalog.table.values[self._catalog.get_index(name), 0]
                self._catalog.remove_arm(name)
                self._catalog_learner.remove_arm(key)

    def _register_arms(self, arm_schema: Schema, names: list[Arm], values: FloatArray) -> None:
        with self._locks.exclude_readers():
            self._catalog.set_schema(arm_schema)
            self._catalog.register_arms(names, values, self.rounds)
            self._synchronize_columns()

    def _revise_catalog_rows(self, round_indices: IntArray, rewards: FloatArray | None) -> None:
        """Give the kept rows of these rounds new `rewards`, or with None delete them."""
        learner = self._get_catalog_learner()
        rows, indices = learner.find_rounds(round_indices)
        if not len(rows):
            return
        contexts, arms = learner.split_columns(learner.buffer.values[rows])
        contexts, codes = contexts[:, 1:].copy(), hash_arm_values(arms.copy())
        self.fingerprints.remove_rows(contexts, codes, learner.buffer.attributes.rewards[rows])
        if rewards is None:
            learner.delete_rows(rows, self._catalog.table)
        else:
            self.fingerprints.add_rows(contexts, codes, rewards[indices])
            learner.revise_rewards(rows, rewards[indices], self._catalog.table)

    # Conversion from plain arms

    @contextmanager
    def _convert_atomically(self, accepts_new_names: bool) -> Iterator[Self]:
        """`_update_atomically`, on a copy that uses the catalogue model."""
        with self._update_atomically() as policy:
            policy._convert_to_catalog(accepts_new_names)
            yield policy

    def _get_reader(self) -> Self:
        """This policy, or for plain arms a converted copy, since reading must change nothing."""
        if self._catalog_learner is not None:
            return self
        policy = copy.deepcopy(self)
        policy._convert_to_catalog(accepts_new_names=True)
        return policy

    def _convert_to_catalog(self, accepts_new_names: bool) -> None:
        if self._catalog_learner is not None:
            return
        self._catalog_learner = CatalogLearner(self.half_life)
        values, attributes = self._release_plain_model()
        if self.rounds and not len(attributes.rewards):
            raise ValueError(
                "this policy was saved without its rows, so it cannot change to candidates, arm "
                "features or slate positions; train one that has them from the start"
            )
        catalog = self._arms = Catalog(self.arms)
        catalog.accepts_new_names, keys = accepts_new_names, catalog.table.values
        self._share_salt()
        self.fingerprints.replace_arms(hash_arm_values(keys))
        if self.rounds:
            parts = (
                np.zeros(values.shape[0]),
                densify(values, "contexts"),
                keys[attributes.arm_indices],
            )
            self._synchronize_columns().adopt_rows(
                np.column_stack(parts), attributes, self.rounds, catalog.table
            )

    @abstractmethod
    def _release_plain_model(self) -> tuple[Matrix, Any]:
        """Discard the model of plain arms. Returns its kept contexts and their `RowAttributes`."""

    # Encoded rows

    def _score_arms(self, row: Matrix, arms: EncodedArms, mask: BoolArray) -> FloatArray:
        probabilities, learner = np.zeros(len(mask)), self._get_catalog_learner()
        rows = arms.table.all_rows if mask is arms.all_arms_mask else np.flatnonzero(mask)
        learner.write_probabilities(_as_dense_row(row), arms.table, rows, probabilities)
        return probabilities

    def _learn_encoded_row(
        self, row: FloatArray, arm_values: FloatArray, reward: float, position: int
    ) -> None:
        values = np.concatenate(((position,), row, arm_values))
        self._synchronize_columns().learn_row(values, reward, self._catalog.table)

    def _learn_encoded_rows(
        self, values: Matrix, arm_values: FloatArray, rewards: FloatArray, positions: IntArray
    ) -> None:
        learner = self._synchronize_columns()
        step = learner.buffer.capacity // 2
        for rows in (slice(start, start + step) for start in range(0, len(rewards), step)):
            parts = positions[rows], densify(values[rows], "contexts"), arm_values[rows]
            learner.learn_rows(np.column_stack(parts), rewards[rows], self._catalog.table)

    # The hooks of `Policy`, for the arms of the catalogue

    def _apply_min_probability(self, probabilities: FloatArray, masks: BoolArray) -> FloatArray:
        if self.min_probability and self._catalog_learner is not None:
            Policy._validate_min_probability(self, int(masks.sum(axis=-1).max()))
        return super()._apply_min_probability(probabilities, masks)

    def _validate_min_probability(self, arm_count: int) -> None:
        if isinstance(arms := getattr(self, "_arms", None), Catalog):
            arm_count = max(arms.declared_count, 1)  # a decision checks its own candidates
        super()._validate_min_probability(arm_count)

    def _row_probabilities(self, row: FloatArray, mask: BoolArray) -> FloatArray:
        return self._score_arms(row, self._catalog, mask)

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        probabilities, learner = np.zeros(masks.shape), self._get_catalog_learner()
        for index, mask in enumerate(masks):
            row, out = _as_dense_row(values[index : index + 1]), probabilities[index, :]
            learner.write_probabilities(row, self._catalog.table, np.flatnonzero(mask), out)
        return probabilities

    def _learn_row(self, row: FloatArray, arm: int, reward: float) -> None:
        self._learn_encoded_row(row, self._catalog.table.values[arm], reward, 0)

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        arm_values = self._catalog.table.values[arms]
        self._learn_encoded_rows(values, arm_values, rewards, np.zeros_like(arms))

    def _predict(self, values: Matrix) -> FloatArray:
        model, table = self._get_catalog_learner().model, self._catalog.table
        if model is None:
            return np.zeros((values.shape[0], len(table.values)))
        contexts = np.column_stack([np.zeros(values.shape[0]), densify(values, "contexts")])
        return effects.predict_table(model, contexts, table)

    def _explain(self, row: FloatArray) -> tuple[FloatArray, dict[Any, FloatArray]]:
        return catalog_effects.explain_arms(self._get_view(), row, self._catalog.table)

    def _importance(self) -> FloatArray:
        return catalog_effects.compute_importances(self._get_view())[0]

    def _add_columns(self, count: int) -> None:
        self._synchronize_columns()

    def _copy_for_inference(self) -> Self:
        policy, learner = copy.copy(self), self._get_catalog_learner()
        policy._catalog_learner, policy.fingerprints = learner.copy_without_rows(), Fingerprints()
        return copy.deepcopy(policy)

    def _copy_without_rows(self) -> Self:
        policy = super()._copy_without_rows()
        if policy._catalog_learner is not None:
            policy._catalog_learner.remove_smoother()
        return policy


def _as_dense_row(row: Matrix) -> FloatArray:
    return row if row.ndim == 1 and row.dtype == float else densify(row, "contexts").reshape(-1)


@jit_entry_point
def hash_arm_values(arm_values: FloatArray) -> IntArray:
    """Each row's arm in a fingerprint. A numeric arm has no key, so its coordinate stands in."""
    codes = np.empty(len(arm_values), np.int64)
    for index, row in enumerate(arm_values):
        codes[index] = np.int64(row[-1] * 2**20 if np.isnan(row[0]) else row[0]) % 2**ARM_BITS
    return codes
