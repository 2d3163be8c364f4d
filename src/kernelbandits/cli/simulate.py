"""`kernelbandits simulate`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelbandits._internal import extras
from kernelbandits.cli import options
from kernelbandits.cli.printing import print_table, show_progress

if TYPE_CHECKING:
    from kernelbandits.evaluation.simulation import Simulation
    from kernelbandits.parameters import Real

_TOP_COLUMN_COUNT = 5


def simulate(
    table: options.Table,
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Each value is an arm with reward 1 in its own rows."),
    ] = None,
    reward: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Instead of --label: one arm's rewards. Repeat it."),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"Also play this, beside the default: {', '.join([*options.POLICIES][1:])}. "
            "Repeatable.",
        ),
    ] = None,
    seed: options.Seed = 0,
    in_order: Annotated[bool, typer.Option("--in-order", help="Do not shuffle the rows.")] = False,
    arm_features: options.ArmFeatures = None,
    arm_range: options.ArmRange = None,
    drop: options.Drop = None,
    features: options.Features = None,
    types: options.Types = None,
    as_json: options.Json = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the regret: .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Replay a labelled table as a bandit."""
    if (label is None) == (not reward):
        raise ValueError("give either --label COLUMN, or --reward COLUMN once for each arm")
    names = list(
        dict.fromkeys(map(options.resolve_policy_name, [options.DEFAULT_POLICY, *(policy or ())]))
    )
    if plot:
        extras.require_extra("plot")
        options.validate_output_path(plot)
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {plot}")

    from kernelbandits.tables.arm_features import read_arm_features
    from kernelbandits.tables.labelled import read_labelled

    contexts, arms, rewards = read_labelled(
        table,
        label=label,
        rewards=reward or (),
        drop=drop or (),
        features=features or (),
        types=options.parse_types(types),
    )
    if len(arms) < 2:
        raise ValueError(f"a simulation needs two arms, and the only arm is {arms[0]!r}")
    options.print_context_columns(contexts)
    default_settings: dict[str, Any] = {"arms": arms}
    if arm_features:
        default_settings["arm_features"] = read_arm_features(arm_features).select_features(arms)
    if arm_range:
        default_settings["arms"] = grid = options.parse_arm_range(arm_range)
        arms, rewards = _sort_by_grid(grid, arms, rewards)
    shuffle = None if in_order else seed
    runs = run_policies(names, arms, contexts, rewards, seed, default_settings, shuffle=shuffle)
    if as_json:
        print(
            json.dumps(summarize_runs(runs) | {"arms": arms, "columns": contexts.columns}, indent=2)
        )
    else:
        print(f"{len(rewards):,} rounds, {len(arms):,} arms, {contexts.width:,} columns")
        print_runs(runs)
    if plot:
        from kernelbandits.report.regret import plot_regret

        plot_regret(runs, table.name).savefig(plot, dpi=150)


def _sort_by_grid(grid: Real, arms: Sequence[Any], rewards: Any) -> tuple[list[Any], Any]:
    """The grid's values and their columns of `rewards`. The arms must be named by those values."""
    from kernelbandits.tables.arm_names import ArmMatcher
    from kernelbandits.tables.cells import format_level

    values = grid.list_values() if grid.size == len(arms) else []
    indices = list(map(ArmMatcher(arms).find_index, map(format_level, values)))
    if not indices or None in indices:
        raise ValueError(
            f"with --arm-range, the labels or the reward columns must be the numbers {grid}, "
            "and the range needs a step"
        )
    return values, rewards[:, indices]


def run_policies(
    names: Sequence[str],
    arms: Sequence[Any],
    contexts: Any,
    rewards: Any,
    seed: int,
    default_settings: dict[str, Any] | None = None,
    **simulation_options: Any,
) -> dict[str, Simulation]:
    """Replay the table with each named policy. `default_settings` are for the default one."""
    from kernelbandits.evaluation.simulation import simulate as simulate_policy

    runs = {}
    for name in names:
        settings = {"arms": arms} | (
            default_settings or {} if name == options.DEFAULT_POLICY else {}
        )
        policy = options.make_policy(name, rows=len(rewards), seed=seed, **settings)
        with show_progress(name, len(rewards)) as progress:
            runs[name] = simulate_policy(
                policy, contexts, rewards, progress=progress, **simulation_options
            )
    return runs


def summarize_runs(runs: dict[str, Simulation]) -> dict[str, Any]:
    first = next(iter(runs.values()))
    return {
        "policies": [
            {
                "name": name,
                "regret": float(run.regret[-1]),
                "mistake_rate": run.mistake_rate,
                "mean_reward": float(run.rewards.mean()),
                "seconds": run.seconds,
                "top_columns": run.selected_features[:_TOP_COLUMN_COUNT],
            }
            for name, run in runs.items()
        ],
        "best_constant": {
            "arm": first.constant_arm,
            "regret": float(first.constant_regret[-1]),
            "mistake_rate": first.constant_mistake_rate,
        },
        "rounds": len(first.regret),
    }


def print_runs(runs: dict[str, Simulation]) -> None:
    def format_scores(result: dict[str, Any]) -> list[str]:
        regret = result["regret"]
        return [
            f"{regret:,.0f}" if regret >= 100 else f"{regret:.3g}",
            f"{result['mistake_rate']:.1%}",
        ]

    results = summarize_runs(runs)
    rows = [
        [
            run["name"],
            *format_scores(run),
            f"{run['seconds']:.2f}",
            ", ".join(map(str, run["top_columns"])),
        ]
        for run in results["policies"]
    ]
    constant = results["best_constant"]
    rows.append([f"always {constant['arm']}", *format_scores(constant), "", ""])
    numeric = ["regret", "mistakes", "seconds"]
    print_table(["policy", *numeric, "top columns"], rows, numeric)
