"""Reconciles an experiment's settings with the model that the database already holds."""

import hashlib
import warnings

import numpy as np

from kernelbandits import storage
from kernelbandits.policies.adaptive import AdaptiveSparkle
from kernelbandits.policies.base import Policy
from kernelbandits.service.arm_sets import ArmResolver
from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.experiments import read_experiment
from kernelbandits.service.database.snapshots import (
    Snapshot,
    TrainingCursor,
    publish_snapshot,
    read_end_cursor,
    read_snapshot,
)
from kernelbandits.service.settings import Settings
from kernelbandits.service.training.model import ServedModel, load_model
from kernelbandits.tables.arm_features import read_arm_features


def prepare_initial_snapshot(
    database: Database, experiment_id: int, settings: Settings
) -> tuple[int, Snapshot]:
    """The version to serve first, which is published if the settings create or change the model."""
    while True:  # again if another replica publishes in between
        with database.read() as connection:
            experiment = read_experiment(connection, experiment_id)
            end_cursor = read_end_cursor(connection, experiment)
        current = read_snapshot(database, experiment_id)
        stored = current and _load_stored_model(database, current[1], settings)
        if current and stored and not _should_replace(stored, settings):
            model, cursor = stored, current[1].cursor
        else:
            # A file is assumed to cover the log so far, as it does if trained on an export.
            if stored and stored.list_declared_arms() and not settings.defines_arms:
                raise ValueError("--replace-model needs the new model's arms, or --policy")
            model = _create_model(settings)
            cursor = end_cursor if settings.policy else TrainingCursor()
        is_changed = _update_catalog(model.policy, settings)
        is_changed |= _add_arms(model, settings) | _set_half_life(model.policy, settings)
        _validate_arm_settings(model, settings)
        if current and model is stored and not is_changed:
            return current
        snapshot = model.create_snapshot(cursor)
        source = "settings" if model is stored else "policy file" if settings.policy else "new"
        version = publish_snapshot(database, experiment_id, experiment.generation, snapshot, source)
        if version:
            if current and model is not stored:
                warnings.warn(
                    f"--replace-model replaced version {current[0]} of {experiment.name!r}; omit "
                    "it at the next start to keep what is learnt from now on",
                    stacklevel=1,
                )
            return version, snapshot


def _load_stored_model(
    database: Database, snapshot: Snapshot, settings: Settings
) -> ServedModel | None:
    try:
        return load_model(snapshot)
    except ValueError as error:
        if settings.replace_model:
            return None
        raise ValueError(
            f"cannot load the model in {database.name}: {error}. `rollback` restores an earlier "
            "version, and --replace-model learns a new one from the log"
        ) from error


def _should_replace(model: ServedModel, settings: Settings) -> bool:
    if (
        settings.policy
        and not settings.replace_model
        and _hash_policy_file(settings) != model.origin
    ):
        raise ValueError(
            f"the database has a model that did not start from {settings.policy}: add "
            "--replace-model to serve the file, or omit --policy to continue with that model"
        )
    return settings.replace_model


def _hash_policy_file(settings: Settings) -> str | None:
    return hashlib.sha256(settings.policy.read_bytes()).hexdigest() if settings.policy else None


def _create_model(settings: Settings) -> ServedModel:
    if settings.policy:
        policy = storage.load(settings.policy)
        if not isinstance(policy, Policy):
            raise ValueError(f"{settings.policy} holds a {type(policy).__name__}, not a policy")
        return ServedModel(policy, _hash_policy_file(settings))
    arms, features = settings.arm_range or settings.arms, None
    if settings.arm_features:
        arms, features = read_arm_features(settings.arm_features)
    return ServedModel(AdaptiveSparkle(arms, arm_features=features, half_life=settings.half_life))


def _update_catalog(policy: Policy, settings: Settings) -> bool:
    """Give the policy the arms and features of the file. What it has learnt of an arm stays."""
    if settings.arm_features is None:
        return False
    schema = getattr(policy, "arm_schema", None)
    if not (isinstance(policy, AdaptiveSparkle) and schema and schema.width) or policy.arm_range:
        raise ValueError(
            "the model has no arm features: omit --arm-features, or use --replace-model"
        )
    items = read_arm_features(settings.arm_features, None, schema, policy.arms)
    catalog = policy._catalog
    arms = catalog.encode_candidates(dict(zip(items.names, items.list_rows(), strict=True)))
    if np.array_equal(arms.table.values, catalog.table.values, equal_nan=True):
        return False
    catalog.replace_arms(arms)
    return True


def _add_arms(model: ServedModel, settings: Settings) -> bool:
    """Arms that are no longer offered stay in the policy: their rewards may still arrive."""
    known = [str(arm) for arm in model.policy.arms]
    new_names = [name for name in settings.arms or () if name not in known]
    if settings.arms and len(new_names) == len(settings.arms):
        raise ValueError(f"the model's arms are {known!s:.400}, and --arms has none of them")
    for name in new_names:
        model.add_arm(name)
    return bool(new_names)


def _set_half_life(policy: Policy, settings: Settings) -> bool:
    if settings.half_life is None:
        return False
    if not isinstance(policy, AdaptiveSparkle):
        raise ValueError(f"--half-life applies to AdaptiveSparkle, not {type(policy).__name__}")
    is_changed = policy.half_life != settings.half_life
    policy.half_life = settings.half_life
    return is_changed


def _validate_arm_settings(model: ServedModel, settings: Settings) -> None:
    if settings.arm_range and settings.arm_range != model.arm_range:
        raise ValueError(
            f"--arm-range is {settings.arm_range}, but the model's is {model.arm_range}; "
            "--replace-model learns a new model from the log"
        )
    arm_count = len(model.list_declared_arms())
    if (settings.min_probability or 0.0) * max(arm_count, 1) > 1.0:
        raise ValueError(f"--min-probability must lie between 0 and 1/{max(arm_count, 1)}")
    arms = ArmResolver(model, settings.arms)
    offered = [*arms.default_set.allowed]
    # Without arms of its own, the service finds the control arm among each request's candidates.
    if (
        offered
        and settings.control is not None
        and arms.normalize_name(settings.control) not in offered
    ):
        raise ValueError(f"--control {settings.control!r} is not among the arms {offered!s:.400}")
