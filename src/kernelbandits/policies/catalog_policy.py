"""The public methods for catalogues, candidates, numeric arms and slate positions."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.models.catalog import effects
from kernelbandits.policies import catalog_effects
from kernelbandits.policies.arm_features import as_rows, densify
from kernelbandits.policies.arms import Arm, as_list
from kernelbandits.policies.base import Policy, format_explanations
from kernelbandits.policies.batches import validate_reward, validate_rewards
from kernelbandits.policies.candidates import (
    SharedCandidates,
    build_masks,
    encode_candidate_sets,
    get_max_count,
    mark_shared_candidates,
)
from kernelbandits.policies.catalog import EncodedArms
from kernelbandits.policies.catalog_base import CatalogBase, hash_arm_values
from kernelbandits.policies.curves import Curve
from kernelbandits.policies.decisions import Decision, Decisions, sample_categorical_rows
from kernelbandits.policies.slates import (
    Slate,
    draw_arms,
    validate_position,
    validate_positions,
)
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.sources import is_instance_of


class _CatalogRequiredError(Exception):
    """A batch has features or positions, and the policy has plain arms."""


class CatalogPolicy(CatalogBase):
    """The arguments that `AdaptiveSparkle` adds to the methods of `Policy`."""

    # Deciding

    def choose(
        self, context: Any, allowed: Iterable[Arm] | None = None, *, candidates: Any = None
    ) -> Decision:
        """Draw an arm for one context, from `allowed` if that is given.

        `candidates` replaces the policy's arms for this decision, and sets the order of
        `probabilities`. It maps each name to its features, or to None for the stored ones.
        """
        if candidates is None:
            return Policy.choose(self, context, allowed)
        return self._draw_candidates(context, 1, allowed, candidates)[0]

    def rank_arms(
        self,
        context: Any,
        count: int,
        allowed: Iterable[Arm] | None = None,
        *,
        candidates: Any = None,
    ) -> Slate:
        """`Policy.rank_arms`, with `candidates` as in `choose`."""
        if candidates is None:
            return super().rank_arms(context, count, allowed)
        return Slate.from_decisions(self._draw_candidates(context, count, allowed, candidates))

    def _draw_candidates(
        self, context: Any, count: int, allowed: Any, candidates: Any
    ) -> list[Decision]:
        if self._catalog_learner is None:
            with self._convert_atomically(accepts_new_names=True) as policy:
                return policy._draw_candidates(context, count, allowed, candidates)
        with self._locks.reader:
            row, arms = self.schema.encode_row(context), self._catalog.encode_candidates(candidates)

            def compute_probabilities(mask: BoolArray) -> FloatArray:
                return self._apply_min_probability(self._score_arms(row, arms, mask), mask)

            return draw_arms(
                compute_probabilities, arms, arms.build_mask(allowed), count, self._rng
            )

    def choose_many(
        self, contexts: Any, allowed: Any = None, *, candidates: Any = None
    ) -> Decisions:
        """`Policy.choose_many`. `candidates` is one set for all rows, or a list with one per row.

        Shorter sets are padded with probabilities of 0.
        """
        if candidates is None:
            return super().choose_many(contexts, allowed)
        if is_instance_of(contexts, "dask.dataframe", "DataFrame"):
            return self._copy_with_arms(candidates).choose_many(contexts, allowed)
        probabilities, arm_sets = self._get_reader()._score_candidates(
            contexts, allowed, candidates
        )
        indices = sample_categorical_rows(probabilities, self._rng.random(len(probabilities)))
        names = [arms.names[index] for arms, index in zip(arm_sets, indices.tolist(), strict=True)]
        chosen = np.array(names, dtype=None if len({*map(type, names)}) == 1 else object)
        return Decisions(chosen, probabilities[np.arange(len(indices)), indices], probabilities)

    def _copy_with_arms(self, candidates: Any) -> Self:
        """A copy whose arms are one set of candidates."""
        if not isinstance(mark_shared_candidates(candidates), SharedCandidates):
            raise ValueError("with a Dask data frame, candidates must be one set for all rows")
        with self._locks.state:
            policy = self._get_reader()._copy_for_inference()
        policy._catalog.replace_arms(policy._catalog.encode_candidates(candidates))
        policy._rng = self._rng
        return policy

    def probabilities(
        self, contexts: Any, allowed: Any = None, *, candidates: Any = None
    ) -> FloatArray:
        """`Policy.probabilities`, with `candidates` as in `choose_many`."""
        if candidates is None:
            return super().probabilities(contexts, allowed)
        return self._get_reader()._score_candidates(contexts, allowed, candidates)[0]

    def _score_candidates(
        self, contexts: Any, allowed: Any, candidates: Any
    ) -> tuple[FloatArray, list[EncodedArms]]:
        contexts, allowed, candidates = align_rows(
            contexts=contexts, allowed=allowed, candidates=mark_shared_candidates(candidates)
        )
        with self._locks.reader:
            values = self.schema.encode_table(contexts)
            arm_sets = encode_candidate_sets(self._catalog, candidates, values.shape[0])
            probabilities = np.zeros((len(arm_sets), get_max_count(arm_sets)))
            masks = build_masks(arm_sets, allowed)
            for index, (arms, mask) in enumerate(zip(arm_sets, masks, strict=True)):
                scored = self._score_arms(values[index : index + 1], arms, mask)
                probabilities[index, : len(mask)] = self._apply_min_probability(scored, mask)
            return probabilities, arm_sets

    # Learning

    def learn(
        self, context: Any, arm: Arm, reward: float, *, features: Any = None, position: int = 0
    ) -> None:
        """Learn from one outcome, at any time after its decision and in any order.

        Args:
            features: Those that the arm had in the decision, if it came from `candidates`. An
                unknown name then becomes an arm.
            position: The arm's index in its slate.
        """
        if self._catalog_learner is not None:
            self._learn_action(context, arm, reward, features, position)
        elif features is None and (position == 0 or not validate_position(position)):
            Policy.learn(self, context, arm, reward)
        else:
            with self._convert_atomically(accepts_new_names=features is not None) as policy:
                policy._learn_action(context, arm, reward, features, position)

    def _learn_action(
        self, context: Any, arm: Any, reward: Any, features: Any, position: Any
    ) -> None:
        reward, position, locks = validate_reward(reward), validate_position(position), self._locks
        with locks.writer, locks.state if self.rounds else locks.exclude_readers():
            catalog = self._catalog
            (name,) = catalog.normalize_names([arm])
            arm_schema = catalog.schema
            if features is None:
                arm_values = catalog.get_values(name)[None]
            else:
                with prefix_errors("features"):
                    if catalog.has_columns(features):  # saves a copy of the schema
                        arm_values = catalog.encode_arms([name], [features])
                    else:
                        arm_schema, arm_values = catalog.learn_features([name], [features])
            if not self.rounds:
                self._share_salt()
                densify(self.schema.encode_row(context), "contexts")  # refuse before any change
            row = self.schema.encode_row(context, learn=True)
            if features is not None and arm_schema is catalog.schema:
                catalog.learn_levels(features)
            if arm_schema is not catalog.schema or not catalog.is_declared(name):
                self._register_arms(arm_schema, [name], arm_values)
            self._learn_encoded_row(row, arm_values[0], reward, position)
            self.fingerprints.add_row(row, hash_arm_values(arm_values).item(), reward)
            self.rounds += 1

    def learn_many(
        self, contexts: Any, arms: Any, rewards: Any, *, features: Any = None, positions: Any = None
    ) -> None:
        """Learn from a batch of outcomes, or a whole log as a warm start.

        `features` is a table, or a list of rows as `learn` takes them, and `positions` has one
        integer per row. With a Dask data frame of contexts, all the others are Dask collections.
        """
        is_plain = self._catalog_learner is None and features is None
        if is_plain and positions is None:
            super().learn_many(contexts, arms, rewards)
        elif is_instance_of(contexts, "dask.dataframe", "DataFrame"):
            from kernelbandits.policies.distributed import read_partitions

            columns = {
                "arms": arms,
                "rewards": rewards,
                "features": features,
                "positions": positions,
            }
            self.learn_batches(lambda: read_partitions(contexts, columns))
        elif self._catalog_learner is None:
            self.learn_batches(lambda: [(contexts, arms, rewards, features, positions)])
        else:
            self._learn_actions(contexts, arms, rewards, features, positions)

    def learn_batches(self, read: Callable[[], Iterable[tuple[Any, ...]]]) -> None:
        """`Policy.learn_batches`. A batch may go on with `features`, and then with `positions`."""
        accepts_new_names = False
        if self._catalog_learner is None:
            try:
                return super().learn_batches(lambda: map(_require_plain_batch, read()))
            except _CatalogRequiredError as error:
                accepts_new_names = error.args[0]
        with self._convert_atomically(accepts_new_names) as policy:
            for batch in read():
                policy._learn_actions(*batch)
        return None

    def _learn_actions(
        self, contexts: Any, arms: Any, rewards: Any, features: Any = None, positions: Any = None
    ) -> None:
        with self._locks.writer, self._locks.state:
            contexts, arms, rewards, features, positions = align_rows(
                contexts=contexts,
                arms=arms,
                rewards=rewards,
                features=features,
                positions=positions,
            )
            self._share_salt()
            catalog, schema, rewards = self._catalog, self.schema.copy(), validate_rewards(rewards)
            names = catalog.normalize_names(as_list(arms, "arms"))
            values = schema.encode_table(contexts, learn=len(rewards) > 0)
            if not values.shape[0] == len(names) == len(rewards):
                raise ValueError(
                    f"got {values.shape[0]} contexts, {len(names)} arms and {len(rewards)} "
                    "rewards; each row needs one of each"
                )
            densify(values[:0], "contexts")
            positions = validate_positions(positions, len(names))
            arm_schema, arm_values = catalog.learn_features(names, as_rows(features))
            if len(rewards):
                with self._locks.exclude_readers():
                    self.schema = schema
                    self._register_arms(arm_schema, names, arm_values)
                self._learn_encoded_rows(values, arm_values, rewards, positions)
                self.fingerprints.add_rows(values, hash_arm_values(arm_values), rewards)
                self.rounds += len(rewards)

    def hash_arms(self, arms: Any) -> IntArray:
        """The integers by which `fingerprints` knows these arms."""
        if self._catalog_learner is None:
            return self._arms.get_indices(arms)
        names = self._catalog.normalize_names(as_list(arms, "arms"))
        return hash_arm_values(self._catalog.encode_arms(names, [{}] * len(names)))

    # Interpretation

    def predict(
        self, contexts: Any, *, candidates: Any = None, positions: Any = None
    ) -> FloatArray:
        """Expected rewards, (rows, arms); zeros before the first reward.

        `candidates` is as in `choose_many`. `positions` is one slate position, or one per row.
        """
        if candidates is None and (positions is None or self._catalog_learner is None):
            return super().predict(contexts)
        contexts, candidates, positions = align_rows(
            contexts=contexts, candidates=mark_shared_candidates(candidates), positions=positions
        )
        policy = self._get_reader()
        with policy._locks.reader:
            values = policy._encode_with_positions(contexts, positions)
            arm_sets = encode_candidate_sets(policy._catalog, candidates, len(values))
            rewards = np.zeros((len(arm_sets), get_max_count(arm_sets)))
            if (model := policy._get_catalog_learner().model) is None or not len(values):
                return rewards
            if isinstance(candidates, SharedCandidates):
                return effects.predict_table(model, values, arm_sets[0].table)
            for out, row, arms in zip(rewards, values, arm_sets, strict=True):
                out[: len(arms.names)] = effects.predict_table(model, row[None], arms.table)
            return rewards

    def predict_rewards(
        self, contexts: Any, arms: Any, *, features: Any = None, positions: Any = None
    ) -> FloatArray:
        """The expected reward of each row's own arm. The arguments are those of `learn_many`."""
        contexts, arms, features, positions = align_rows(
            contexts=contexts, arms=arms, features=features, positions=positions
        )
        names = as_list(arms, "arms")
        if self._catalog_learner is None and features is None:
            table, indices = self.predict(contexts), self._arms.get_indices(names)
            _require_one_arm_per_row(len(indices), len(table))
            return table[np.arange(len(table)), indices]
        policy = self._get_reader()
        with policy._locks.reader:
            values, catalog = policy._encode_with_positions(contexts, positions), policy._catalog
            _require_one_arm_per_row(len(names), len(values))
            arm_values = catalog.encode_arms(catalog.normalize_names(names), as_rows(features))
            model = policy._get_catalog_learner().model
            return (
                np.zeros(len(names)) if model is None else model.predict_rewards(values, arm_values)
            )

    def _encode_with_positions(self, contexts: Any, positions: Any) -> FloatArray:
        values = densify(self.schema.encode_table(contexts), "contexts")
        return np.column_stack([validate_positions(positions, len(values)), values])

    def explain(self, context: Any, *, candidates: Any = None) -> dict[Arm, dict[Any, float]]:
        """`Policy.explain`, with `candidates` as in `choose`. An arm column is `"arm.NAME"`."""
        if candidates is None:
            return super().explain(context)
        policy = self._get_reader()
        with policy._locks.state:
            row, arms = (
                policy.schema.encode_row(context),
                policy._catalog.encode_candidates(candidates),
            )
            baseline, terms = catalog_effects.explain_arms(policy._get_view(), row, arms.table)
            return format_explanations(arms.names, baseline, terms)

    def compute_arm_importance(self) -> dict[Any, float]:
        """`importance` for the arm columns. A numeric arm's column is `"arm"`."""
        with self._locks.state:
            is_plain = self._catalog_learner is None
            return {} if is_plain else catalog_effects.compute_arm_importance(self._get_view())

    def compute_arm_curve(
        self, column: Any = None, values: Any = None, level: float = 0.95, *, contexts: Any = None
    ) -> Curve:
        """The expected reward along a numeric arm, or along an arm column. It has one series.

        It is averaged over the catalogue and over `contexts`, by default those that were learnt.
        """
        with self._locks.state:
            if self._catalog_learner is None:
                raise ValueError("the arms are plain names, so they have no column to draw")
            rows = None if contexts is None else self._encode_with_positions(contexts, None)
            return catalog_effects.compute_arm_curve(self._get_view(), column, values, level, rows)


def _require_plain_batch(batch: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    contexts, arms, rewards, features, positions = [*batch, None, None][:5]
    has_features = features is not None
    if has_features or (
        positions is not None and validate_positions(positions, len(batch[2])).any()
    ):
        raise _CatalogRequiredError(has_features)
    return contexts, arms, rewards


def _require_one_arm_per_row(arm_count: int, row_count: int) -> None:
    if arm_count != row_count:
        raise ValueError(f"got {row_count} contexts and {arm_count} arms; each row needs one arm")
