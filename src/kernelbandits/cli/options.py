"""Options that several commands share, and their parsers."""

import re
import sys
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from kernelbandits.parameters import Real
    from kernelbandits.policies.base import Policy
    from kernelbandits.tables.logs import LogFile

DEFAULT_POLICY = "adaptive"
POLICIES = {
    "adaptive": "AdaptiveSparkle",
    "sparkle": "Sparkle",
    "lasso": "baselines.LassoBandit",
    "lasso-nonlinear": "baselines.LassoBandit",
    "knn-ucb": "baselines.KnnUcb",
    "lin-ucb": "baselines.LinUcb",
    "kernel-ridge": "baselines.KernelRidgeBandit",
    "kernel-ridge-naive": "baselines.KernelRidgeBandit",
    "uniform": "baselines.Uniform",
}
_POLICY_SETTINGS: dict[str, dict[str, Any]] = {
    "lasso-nonlinear": {"degree": 10},
    "kernel-ridge-naive": {"additive": False},
}

Table = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, TSV, Parquet, JSON Lines or a workbook.")
]
ArmColumn = Annotated[str, typer.Option("--arm", metavar="COLUMN", help="The arm that was played.")]
RewardColumn = Annotated[
    str, typer.Option("--reward", metavar="COLUMN", help="Its reward; more is better.")
]
Drop = Annotated[
    list[str] | None,
    typer.Option("--drop", metavar="COLUMN", help="Leave this out of the context. Repeatable."),
]
Features = Annotated[
    list[str] | None,
    typer.Option("--features", metavar="COLUMN", help="Use only these as context. Repeatable."),
]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="COLUMN=TYPE",
        help="Read a column as number, flag, date, category, text, decimal-point, decimal-comma, "
        "day-first or month-first. Repeatable.",
    ),
]
ArmFeatures = Annotated[
    Path | None,
    typer.Option(
        "--arm-features", metavar="ITEMS", help="A table with a row for each arm, its name first."
    ),
]
ArmRange = Annotated[
    str | None,
    typer.Option(
        "--arm-range", metavar="LOW:HIGH[:STEP]", help="The arm is a number, such as a price."
    ),
]
Position = Annotated[
    str | None,
    typer.Option("--position", metavar="COLUMN", help="The arm's position in its slate."),
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="Seeds all random draws.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def parse_types(items: Sequence[str] | None) -> dict[str, str]:
    types = {}
    for item in items or ():
        column, equals, kind = item.rpartition("=")
        if not equals:
            raise ValueError(f"--type takes COLUMN=TYPE, not {item!r}")
        types[column] = kind.strip().lower()
    return types


def parse_arm_range(text: str) -> Real:
    from kernelbandits._internal.validation import prefix_errors
    from kernelbandits.parameters import Real

    try:
        bounds = [float(part) for part in text.split(":")]
    except ValueError:
        bounds = []
    if len(bounds) not in (2, 3):
        raise ValueError(f"--arm-range takes LOW:HIGH or LOW:HIGH:STEP, not {text!r}")
    with prefix_errors("--arm-range"):
        return Real(*bounds)


def resolve_policy_name(name: str) -> str:
    """The key in `POLICIES` for a key or a class name, regardless of case and punctuation."""
    letters = re.sub("[^a-z]", "", name.lower())
    for key, class_path in POLICIES.items():
        if letters in (key.replace("-", ""), class_path.rpartition(".")[2].lower()):
            return key
    raise ValueError(f"there is no policy {name!r}; choose from {', '.join(POLICIES)}")


def make_policy(name: str, arms: Any, rows: int, seed: int | None, **settings: Any) -> Policy:
    """Create a policy by name, with `rows` as any horizon. Settings that are None are omitted."""
    import inspect

    import kernelbandits

    name = resolve_policy_name(name)
    policy_class = attrgetter(POLICIES[name])(kernelbandits)
    parameters = inspect.signature(policy_class).parameters
    settings = {key: value for key, value in settings.items() if value is not None}
    if unsupported := sorted(settings.keys() - parameters.keys()):
        raise ValueError(f"policy {name!r} does not take --{unsupported[0].replace('_', '-')}")
    if "horizon" in parameters:
        settings["horizon"] = rows
    return policy_class(arms, seed=seed, **settings, **_POLICY_SETTINGS.get(name, {}))


def create_log_policy(name: str, log: LogFile, seed: int | None, **settings: Any) -> Policy:
    """An untrained policy with the arms of `log`: its range, its catalogue or its candidates."""
    if resolve_policy_name(name) != DEFAULT_POLICY and not log.lists_all_arms:
        raise ValueError(f"policy {name!r} needs a fixed list of arms; use {DEFAULT_POLICY!r}")
    arms = log.arm_range or log.arms or None
    return make_policy(name, arms, log.row_count, seed, arm_features=log.arm_features, **settings)


def load_policy(
    path: Path, arm_features: Path | None = None, types: Sequence[str] | None = None
) -> Policy:
    """With `arm_features`, the arms of that file replace the policy's, and it keeps no rows."""
    from kernelbandits.policies.base import Policy
    from kernelbandits.storage import load

    policy = load(path)
    if not isinstance(policy, Policy):
        raise ValueError(f"{path} is not a policy: it holds {type(policy).__name__}")
    if arm_features is None:
        return policy

    from kernelbandits.policies.catalog_policy import CatalogPolicy
    from kernelbandits.tables.arm_features import read_arm_features

    schema = policy.arm_schema if isinstance(policy, CatalogPolicy) else None
    if not (isinstance(policy, CatalogPolicy) and schema and schema.width) or policy.arm_range:
        raise ValueError(f"{path} was trained without arm features, so it takes no --arm-features")
    catalog = read_arm_features(arm_features, parse_types(types), schema, policy.arms)
    copy = policy._copy_with_arms(dict(zip(catalog.names, catalog.list_rows(), strict=True)))
    copy.fingerprints = policy.fingerprints  # `evaluate` detects training rows by them
    return copy


def open_log(
    path: Path,
    arm: str,
    reward: str,
    propensity: str | None,
    *,
    drop: Sequence[str] | None,
    features: Sequence[str] | None,
    types: Sequence[str] | None,
    group: str | None = None,
    position: str | None = None,
    arm_features: Path | None = None,
    arm_range: str | None = None,
    policy: Policy | None = None,
) -> LogFile:
    """Open a log with the command's options, and print its context columns.

    With a trained `policy`, the log is read with that policy's columns, levels and arms.
    `load_policy` must then have applied `arm_features`.
    """
    from kernelbandits.tables.logs import LogFile

    log = LogFile(
        path,
        arm=arm,
        reward=reward,
        propensity=None if propensity == "estimate" else propensity,
        group=group,
        position=position,
        arm_features=None if policy else arm_features,
        arm_range=parse_arm_range(arm_range) if arm_range else getattr(policy, "arm_range", None),
        drop=drop or (),
        features=features or (),
        types=parse_types(types),
        schema=policy.schema if policy else None,
        arms=policy.arms if policy else None,
    )
    print_context_columns(next(log.read_batches()).contexts)
    return log


def validate_output_path(output: Path, inputs: Sequence[Path | None] = ()) -> None:
    """Reject an output that cannot be written or would replace an input, before any work."""
    if output.is_dir():
        raise ValueError(f"{output} is a directory")
    if not output.parent.is_dir():
        raise ValueError(f"{output}: there is no directory {output.parent}")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input; give the output another name")


def print_context_columns(contexts: Any) -> None:
    """Print the names and kinds of the context columns to standard error."""
    from kernelbandits.tables.files.inference import get_dtype_kind
    from kernelbandits.tables.names import format_names

    names_by_kind: dict[str, list[Any]] = {}
    for name, column in (contexts if isinstance(contexts, dict) else contexts.to_dict()).items():
        kind = "empty" if column.null_count() == len(column) else get_dtype_kind(column.dtype)
        names_by_kind.setdefault(kind, []).append(name)
    lines = [f"{kind}: {format_names(names, 100)}" for kind, names in names_by_kind.items()]
    print(
        "Context columns (--drop, --features and --type change them):",
        *(lines or ["none, so this is a plain multi-armed bandit"]),
        sep="\n  ",
        file=sys.stderr,
    )
