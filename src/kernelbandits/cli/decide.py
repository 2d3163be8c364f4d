"""`kernelbandits decide`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from kernelbandits.cli import options, targeting


def decide(
    policy_file: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")],
    path: options.Table,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy this column to the output. Repeatable."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Repeat the draws of another run with this seed."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Choose a slate of this many arms for each row."),
    ] = None,
    arm_features: options.ArmFeatures = None,
    scores: Annotated[
        bool, typer.Option("--scores", help="Add each arm's expected reward, and its lift.")
    ] = False,
    greedy: Annotated[
        bool, typer.Option("--greedy", help="Choose the best arm of each row; do not explore.")
    ] = False,
    control: targeting.Control = None,
    costs: targeting.Costs = None,
    max_share: targeting.MaxShare = None,
    budget: targeting.Budget = None,
    types: options.Types = None,
) -> None:
    """Choose an arm for each row; print CSV with its probability."""
    from kernelbandits.cli.decision_table import DecisionTable
    from kernelbandits.evaluation.arm_spaces import index_arms
    from kernelbandits.policies.budget import Targeting
    from kernelbandits.tables.files.writer import write_frames
    from kernelbandits.tables.requests import RequestFile

    policy = options.load_policy(policy_file, arm_features, types)
    arguments = {}
    if any(value is not None for value in (control, costs or None, max_share, budget)):
        arguments = targeting.parse_targeting(policy.arms, control, costs, max_share, budget)
    has_costs_or_limits = bool(arguments.keys() - {"control"})
    if count and has_costs_or_limits:
        raise ValueError("--count cannot be combined with --cost, --max-share or --budget")
    is_greedy = greedy or has_costs_or_limits
    if seed is not None:
        policy.reseed(seed)
    elif policy.seed is not None and not is_greedy:
        message = f"{policy_file} has a seed, so its draws repeat; give each run its own --seed"
        warnings.warn(message, stacklevel=1)

    requests = RequestFile(
        path,
        policy.schema,
        policy.arms,
        keep or (),
        options.parse_types(types),
        accepts_candidates=getattr(policy, "arm_schema", None) is not None,
    )
    table = DecisionTable(
        policy=policy,
        requests=requests,
        targeting=Targeting(index_arms(policy.arms), **arguments) if arguments else None,
        is_greedy=is_greedy,
        has_scores=scores,
        slate_size=count,
    )
    write_frames(table.generate_frames(), None)
