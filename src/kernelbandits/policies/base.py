"""What every policy shares: named arms, validation, exact probabilities, seeding and saving."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import compress, starmap
from os import PathLike
from typing import Annotated, Any, Self

import numpy as np

from kernelbandits import storage
from kernelbandits._internal.locks import Synchronized
from kernelbandits._internal.randomness import create_generator
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.observations.fingerprints import Fingerprints
from kernelbandits.observations.partitions import BatchStream, ObservationBatch, PartitionedLog
from kernelbandits.policies.arms import Arm, Arms
from kernelbandits.policies.batches import RawBatch, validate_batch, validate_reward
from kernelbandits.policies.budget import Targeting
from kernelbandits.policies.decisions import (
    Decision,
    Decisions,
    sample_categorical,
    sample_categorical_rows,
)
from kernelbandits.policies.slates import Slate, draw_arms
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import is_instance_of

BASELINE = "(baseline)"

# More fingerprints in a file without rows let `evaluate` detect a smaller overlap with the training
# log, and let the file's reader confirm a guess at more rows.
_ROW_FREE_FINGERPRINT_COUNT = 256

_READ_METHODS = "_probabilities", "_row_probabilities", "_predict"


@storage.storable("policy", version=1)
class Policy(Synchronized, ABC):
    """Chooses an arm for a context, and learns from the rewards that follow.

    A subclass writes the methods whose names begin with an underscore. They get validated float
    values (see `Schema`; CSR for sparse input) and arm indices, and only `_learn`, `_add_arm`
    and `_remove_arm` are called before the first reward. It keeps each constructor argument under
    the argument's name, which is how `fresh` finds them.

    Those methods run in one thread at a time. A subclass whose `_probabilities` and `_predict` are
    safe while `_learn` runs sets `_has_concurrent_reads`, so that decisions do not wait for a fit.

    Args:
        arms: The arms' names, or a count for arms 0 to count - 1.
        seed: Makes the draws repeatable, also in copies. With None, each policy, copy, loaded file
            and forked process draws independently. Fitting never depends on it.
        min_probability: The minimum probability of each allowed arm. A positive one makes logs
            that can evaluate any later policy.
    """

    seed: Any  # whatever `numpy.random.default_rng` takes
    min_probability: Annotated[float, storage.Range()]
    schema: Schema
    fingerprints: Fingerprints
    rounds: Annotated[int, storage.Range(0, 2**62)]
    _arms: Arms
    _rng: np.random.Generator

    def __init__(
        self, arms: int | Iterable[Arm], *, seed: int | None = None, min_probability: float = 0.0
    ) -> None:
        self.seed = seed
        self.min_probability = min_probability
        self.schema = Schema()
        self.fingerprints = Fingerprints()
        self.rounds = 0  # rewards learnt; `_learn` sees the count before its own
        self._set_arms(arms)
        self.reseed(seed)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        base = next(base for base in cls.__mro__ if "_has_concurrent_reads" in vars(base))
        if any(getattr(cls, name) is not getattr(base, name, None) for name in _READ_METHODS):
            cls._has_concurrent_reads = False  # a base class cannot vouch for an override

    def validate_state(self) -> None:
        """Called on load. A subclass extends it with the sizes that its own fields must have."""
        self._validate_min_probability(len(self.arms))
        storage.check_state(
            self.fingerprints.column_count <= self.schema.width,
            "the fingerprints cover more columns than the schema has",
        )

    def prepare_state(self) -> None:
        """Called before saving."""
        if self.schema.categorical.any():
            self.schema.set_used_columns(self._get_used_columns())

    @property
    def arms(self) -> tuple[Arm, ...]:
        return self._arms.names

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.arms)!r}, rounds={self.rounds})"

    # Deciding

    def choose(self, context: Any, allowed: Iterable[Arm] | None = None) -> Decision:
        """Draw an arm for one context, from `allowed` if that is given."""
        with self._locks.reader:
            row, mask = self.schema.encode_row(context), self._arms.build_mask(allowed)
            probabilities = self._row_probabilities(row, mask) if self.rounds else mask / mask.sum()
            if self.min_probability:
                probabilities = self._apply_min_probability(probabilities, mask)
            arm = sample_categorical(probabilities, self._rng.random())
            return Decision(self._arms.names[arm], probabilities.item(arm), probabilities)

    def rank_arms(self, context: Any, count: int, allowed: Iterable[Arm] | None = None) -> Slate:
        """Draw `count` distinct arms for one context, in position order.

        Each position is a `choose` among the allowed arms that the earlier positions left.
        """
        with self._locks.reader:
            row, mask = self.schema.encode_row(context), self._arms.build_mask(allowed)

            def compute_probabilities(mask: BoolArray) -> FloatArray:
                scored = self._row_probabilities(row, mask) if self.rounds else mask / mask.sum()
                return self._apply_min_probability(scored, mask)

            decisions = draw_arms(compute_probabilities, self._arms, mask, count, self._rng)
            return Slate.from_decisions(decisions)

    def choose_many(self, contexts: Any, allowed: Any = None) -> Decisions:
        """Draw an arm for each row. `allowed` is one list for all rows, or one per row.

        For a Dask data frame it is one list, and the fields are lazy: two series and a frame.
        """
        if is_instance_of(contexts, "dask.dataframe", "DataFrame"):
            from kernelbandits.policies.distributed import choose_lazily

            with self._locks.state:
                allowed = list(compress(self.arms, self._arms.build_mask(allowed)))
                policy_copy = self._copy_for_inference()
            return choose_lazily(policy_copy, contexts, allowed, self._rng)
        with self._locks.reader:
            probabilities = self.probabilities(contexts, allowed)
            arms = sample_categorical_rows(probabilities, self._rng.random(len(probabilities)))
            chosen = probabilities[np.arange(len(arms)), arms]
            return Decisions(self._arms.get_names(arms), chosen, probabilities)

    def probabilities(self, contexts: Any, allowed: Any = None) -> FloatArray:
        """Each arm's probability, (rows, arms), without drawing or changing anything."""
        contexts, allowed = align_rows(contexts=contexts, allowed=allowed)
        with self._locks.reader:
            values = self.schema.encode_table(contexts)
            masks = self._arms.build_masks(allowed, values.shape[0])
            if not self.rounds or not len(masks):
                return masks / masks.sum(axis=1, keepdims=True)
            return self._apply_min_probability(
                np.ascontiguousarray(self._probabilities(values, masks)), masks
            )

    def allocate_arms(
        self,
        contexts: Any,
        allowed: Any = None,
        *,
        control: Arm | None = None,
        costs: Mapping[Arm, float] | None = None,
        max_share: float | None = None,
        budget: float | None = None,
    ) -> np.ndarray:
        """Each row's arm, so as to maximize the total of `predict` less `costs`. No exploration.

        At most `max_share` of the rows get another arm than `control`, or the total cost is at
        most `budget`. Costs are in reward units, and 0 for an arm that `costs` omits.
        """
        targeting = Targeting(self._arms, control, costs, max_share, budget)
        predictions = self.predict(contexts)
        masks = self._arms.build_masks(allowed, len(predictions))
        return self._arms.get_names(targeting.allocate_arms(predictions, masks))

    def _apply_min_probability(self, probabilities: FloatArray, masks: BoolArray) -> FloatArray:
        if not self.min_probability:
            return probabilities
        floor = self.min_probability * masks
        return floor + (1.0 - floor.sum(axis=-1, keepdims=True)) * probabilities

    # Learning

    def learn(self, context: Any, arm: Arm, reward: float) -> None:
        """Learn from one outcome, at any time after its decision and in any order."""
        locks = self._locks  # the first row fixes the columns
        with locks.writer, locks.state if self.rounds else locks.exclude_readers():
            arm_index, reward = self._arms.get_index(arm), validate_reward(reward)
            row = self.schema.encode_row(context, learn=True)
            self._learn_row(row, arm_index, reward)
            self.fingerprints.add_row(row, arm_index, reward)
            self.rounds += 1

    def learn_many(self, contexts: Any, arms: Any, rewards: Any) -> None:
        """Learn from a batch of outcomes, or a whole log as a warm start.

        With a Dask data frame of contexts, `arms` and `rewards` are Dask series.
        """
        if is_instance_of(contexts, "dask.dataframe", "DataFrame"):
            from kernelbandits.policies.distributed import DaskLog

            with self._update_atomically() as policy_copy:
                log = DaskLog(self.schema, self._arms, contexts, arms, rewards)
                policy_copy.schema = log.schema
                policy_copy._learn_log(log)
        else:
            with self._locks.writer, self._locks.state:
                self._learn_validated_batch(self._validate_batch(contexts, arms, rewards))

    def learn_batches(self, read: Callable[[], Iterable[RawBatch]]) -> None:
        """Learn from a log that is larger than memory. A bad batch leaves the policy as it was.

        Each call of `read` starts a pass that yields `(contexts, arms, rewards)`.
        """
        with self._update_atomically() as policy_copy:
            log = BatchStream(lambda: starmap(policy_copy._validate_batch, read()), len(self.arms))
            policy_copy._learn_log(log)

    @contextmanager
    def _update_atomically(self) -> Iterator[Self]:
        """Yield a copy, which replaces this policy's state unless the block raises.

        Other threads go on deciding meanwhile. The generator is shared, so no draw is repeated.
        """
        with self._locks.writer:
            policy_copy = copy.deepcopy(self, {id(self._rng): self._rng})
            yield policy_copy
            with self._locks.exclude_readers():
                vars(self).update(vars(policy_copy))

    def _validate_batch(self, contexts: Any, arms: Any, rewards: Any) -> ObservationBatch:
        schema, batch = validate_batch(self.schema, self._arms, contexts, arms, rewards)
        with self._locks.state if self.rounds else self._locks.exclude_readers():
            self.schema = schema
        return batch

    def _learn_validated_batch(self, batch: ObservationBatch) -> None:
        if len(batch.rewards):
            self._learn(*batch)
            self.fingerprints.add_rows(*batch)
            self.rounds += len(batch.rewards)

    # Interpretation

    def predict(self, contexts: Any) -> FloatArray:
        """Expected rewards, (rows, arms); zeros before the first reward."""
        with self._locks.reader:
            values = self.schema.encode_table(contexts)
            shape = (values.shape[0], len(self.arms))
            return self._predict(values) if self.rounds and shape[0] else np.zeros(shape)

    def explain(self, context: Any) -> dict[Arm, dict[Any, float]]:
        """For each arm, terms in reward units that add up to `predict`, the largest first.

        The keys are `"(baseline)"`, columns' names, and names in brackets or joined by ` * ` for
        what belongs to no single column.
        """
        with self._locks.state:
            row = self.schema.encode_row(context)
            baseline, terms = self._explain(row) if self.rounds else (np.zeros(len(self.arms)), {})
            return format_explanations(self.arms, baseline, terms)

    def importance(self) -> dict[Any, float]:
        """The size of each selected column's effect in reward units, the largest first."""
        with self._locks.state:
            sizes = self._importance() if self.rounds else np.zeros(0)
            order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 0)]
            return {self.schema.names[column]: float(sizes[column]) for column in order}

    def selected_features(self) -> list[Any]:
        """The columns in use, by name or else by position, the most important first."""
        return list(self.importance())

    # Modification and storage

    def add_arm(self, name: Arm) -> None:
        """Add an arm, last in arm order."""
        with self._locks.exclude_readers():
            self._set_arms([*self.arms, name])
            self._add_arm()

    def remove_arm(self, name: Arm) -> None:
        """Remove an arm and what was learnt about it alone."""
        with self._locks.exclude_readers():
            index = self._arms.get_index(name)
            self._set_arms(self.arms[:index] + self.arms[index + 1 :])
            self.fingerprints.remove_arm(index)
            self._remove_arm(index)

    def _set_arms(self, names: int | Iterable[Arm] | Arms) -> None:
        arms = names if isinstance(names, Arms) else Arms(names)
        self._validate_min_probability(max(len(arms.names), 1))
        self._arms = arms

    def _validate_min_probability(self, arm_count: int) -> None:
        if not 0.0 <= self.min_probability * arm_count <= 1.0:
            raise ValueError(
                f"min_probability must lie between 0 and 1/{arm_count} with {arm_count} arms, "
                f"not {self.min_probability!r}"
            )

    def add_columns(self, names: Iterable[str]) -> None:
        """Add context columns, which count as missing in the rows learnt so far."""
        with self._locks.exclude_readers():
            width = self.schema.width
            self.schema.add_columns(list(names))
            if self.rounds:
                self._add_columns(self.schema.width - width)

    def reseed(self, seed: int | np.random.BitGenerator | None) -> None:
        """Restart the generator that draws arms; None makes the draws independent."""
        with self._locks.writer:
            self._rng = create_generator(seed)

    def fresh(self) -> Self:
        """A policy with the same arms, settings and column types that has learnt nothing."""
        with self._locks.state:
            policy = type(self)(**self._get_settings())
            policy.schema = self.schema.copy()
            return policy

    def _get_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _list_settings(type(self))}

    def save(self, path: str | PathLike[str], *, include_rows: bool = True) -> None:
        """Write the policy file, atomically. `kernelbandits.load` reads it.

        Without `include_rows` the file decides identically, and holds none of the learnt rows.
        """
        with self._locks.state:
            storage.save(self if include_rows else self._copy_without_rows(), path)

    def _copy_without_rows(self) -> Self:
        if not self._can_decide_without_rows():
            raise ValueError(
                f"include_rows=False is not available for this {type(self).__name__}: it needs "
                "its learnt rows to decide, or does not override _can_decide_without_rows"
            )
        policy_copy = self._copy_for_inference()
        self.prepare_state()
        policy_copy.schema = self.schema.copy_without_rare_levels()
        policy_copy.fingerprints = self.fingerprints.subsample(_ROW_FREE_FINGERPRINT_COUNT)
        return policy_copy

    # Methods that a subclass implements

    @abstractmethod
    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        """(rows, arms) probabilities that are zero wherever `masks` is false."""

    @abstractmethod
    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        """Learn from one or more rows. `values` may be the caller's array: copy what is kept."""

    @abstractmethod
    def _predict(self, values: Matrix) -> FloatArray:
        """(rows, arms) expected rewards."""

    @abstractmethod
    def _add_arm(self) -> None:
        """Called after an arm was appended to `arms`."""

    @abstractmethod
    def _remove_arm(self, index: int) -> None:
        """Called after the arm at `index` was removed from `arms`."""

    @abstractmethod
    def _add_columns(self, count: int) -> None:
        """Called after `count` columns were appended to the schema."""

    def _explain(self, row: FloatArray) -> tuple[FloatArray, dict[Any, FloatArray]]:
        """Each arm's baseline, and terms by name, each with one value per arm."""
        return self._predict(row[None])[0], {}

    def _importance(self) -> FloatArray:
        """The size of each column's effect; zero for columns that are not selected."""
        return np.zeros(self.schema.width)

    def _get_used_columns(self) -> list[Any]:
        """The names of the columns on which decisions depend."""
        return self.selected_features()

    def _row_probabilities(self, row: FloatArray, mask: BoolArray) -> FloatArray:
        return self._probabilities(row[None], mask[None])[0]

    def _learn_row(self, row: FloatArray, arm: int, reward: float) -> None:
        self._learn(row[None], np.array([arm]), np.array([reward]))

    def _learn_log(self, log: PartitionedLog) -> None:
        for partition in log:
            self._learn_validated_batch(partition.batch)

    def _copy_for_inference(self) -> Self:
        """A copy that gives the same probabilities, to be sent to other machines."""
        return copy.deepcopy(self)

    def _can_decide_without_rows(self) -> bool:
        """Whether `_copy_for_inference` holds no learnt row, as `include_rows=False` requires."""
        return False


def format_explanations(
    arms: Iterable[Arm], baseline: FloatArray, terms: dict[Any, FloatArray]
) -> dict[Arm, dict[Any, float]]:
    explanations = {}
    for index, arm in enumerate(arms):
        arm_terms = [(name, float(term[index])) for name, term in terms.items() if term[index]]
        arm_terms.sort(key=lambda item: -abs(item[1]))
        explanations[arm] = {BASELINE: float(baseline[index]), **dict(arm_terms)}
    return explanations


def _list_settings(cls: type) -> list[str]:
    """The constructor's parameters, with those that its `**kwargs` forward to the base class."""
    names = []
    for name, parameter in inspect.signature(cls).parameters.items():
        is_forwarded = parameter.kind is parameter.VAR_KEYWORD
        names += _list_settings(cls.__mro__[1]) if is_forwarded else [name]
    return names
