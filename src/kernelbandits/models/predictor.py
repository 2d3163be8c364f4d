"""A consistent view of the default model, which stays usable while another thread refits it."""

import copy

import numpy as np

from kernelbandits._internal.typing import FloatArray, Matrix
from kernelbandits.models import online
from kernelbandits.models.additive import effects
from kernelbandits.models.additive.learner import AdditiveLearner
from kernelbandits.models.drift.detector import DriftDetector
from kernelbandits.models.events import EventModel
from kernelbandits.models.experts.ensemble import Ensemble
from kernelbandits.models.experts.stacking import Expert
from kernelbandits.models.protocols import ActionBatch, Moments


class Predictor:
    """Shares the model's arrays: it follows their updates in place, but not their replacement.

    Methods that take `values` expect the columns of `additive.select_dense_columns`.
    """

    def __init__(
        self,
        additive: AdditiveLearner,
        events: EventModel,
        ensemble: Ensemble,
        detector: DriftDetector,
    ) -> None:
        self.additive, self.sizes = copy.copy(additive), copy.copy(events.sizes)
        self.ensemble, self.detector = copy.copy(ensemble), detector
        self.baseline_rewards, self._event_counts = events.baseline_rewards, events.event_counts
        likelihood = additive.model.likelihood
        is_unit_reward = likelihood.is_binary and likelihood.center + likelihood.scale == 1.0
        self.has_unknown_sizes = bool(events.sizes) or not is_unit_reward
        self.state_ref = online.create_ensemble_ref(self._build_state())

    def _build_state(self) -> online.EnsembleState:
        """Each call allocates new workspaces."""
        experts, additive_state = self.ensemble.experts, self.additive.build_state()
        input_count, axis_count = experts.projection.shape
        return online.EnsembleState(
            additive=additive_state,
            sizes=self.sizes.build_state() if self.sizes else additive_state,
            experts=experts,
            stack=self.ensemble.stack,
            detector=self.detector,
            baseline_rewards=self.baseline_rewards,
            event_counts=self._event_counts,
            has_size_model=bool(self.sizes),
            has_unknown_sizes=self.has_unknown_sizes,
            features=np.empty(input_count),
            feature_workspace=experts.input_map.allocate_workspace(),
            inputs=np.empty(input_count, np.float32),
            point=np.empty(axis_count, np.float32),
            process_workspace=experts.processes.allocate_workspace(),
            process_scores=np.empty((3, len(experts.processes.points))),
            errors=np.empty(len(Expert)),
            arm_workspace=np.empty((5, len(self.baseline_rewards))),
            arm_indices=np.empty(len(self.baseline_rewards), np.int64),
        )

    def predict_moments(self, contexts: Matrix, actions: ActionBatch) -> Moments:
        values = self.additive.select_dense_columns(contexts)
        moments = Moments(*np.empty((2, len(actions.arm_indices))))
        online.write_batch_moments(self._build_state(), values, actions, moments)
        return moments

    def predict_targets(self, values: FloatArray) -> FloatArray:
        """(rows, arms): an event's probability under a binary likelihood, else the reward."""
        model = self.additive.model
        targets = np.ascontiguousarray(effects.predict_targets(model, values))
        if self.ensemble.has_experts:
            arms = np.arange(model.arm_count)
            online.add_batch_experts(self._build_state(), values, arms, targets)
        return targets.clip(0, 1) if model.likelihood.is_binary else targets

    def predict_gains(self, values: FloatArray) -> FloatArray:
        """(rows, arms): the change of the reward per unit of the target."""
        if self.sizes:
            return effects.predict_targets(self.sizes.model, values) - self.baseline_rewards
        likelihood, shape = (
            self.additive.model.likelihood,
            (len(values), len(self.baseline_rewards)),
        )
        return np.full(shape, likelihood.scale if likelihood.is_binary else 1.0)

    def predict_rewards(self, values: FloatArray) -> FloatArray:
        return self.baseline_rewards + self.predict_gains(values) * self.predict_targets(values)
