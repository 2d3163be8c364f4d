"""`kernelbandits train`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelbandits.cli import options
from kernelbandits.cli.printing import show_progress


def train(
    path: Annotated[Path, typer.Argument(metavar="LOG", help="A table of past decisions.")],
    arm: options.ArmColumn,
    reward: options.RewardColumn,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="POLICY", help="The policy file to write.")
    ],
    propensity: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The logged probabilities: a column or a number."),
    ] = None,
    policy: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(options.POLICIES)}.")
    ] = options.DEFAULT_POLICY,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Makes the draws of the policy file repeat on each load."
        ),
    ] = None,
    half_life: Annotated[
        float | None,
        typer.Option(metavar="ROWS", help="Halve the weight of a row after this many later rows."),
    ] = None,
    arm_features: options.ArmFeatures = None,
    arm_range: options.ArmRange = None,
    position: options.Position = None,
    drop: options.Drop = None,
    features: options.Features = None,
    types: options.Types = None,
) -> None:
    """Learn a policy from a log, which may be larger than memory."""
    name = options.resolve_policy_name(policy)
    options.validate_output_path(output, inputs=[path, arm_features])

    from kernelbandits.cli.training_passes import TrainingPasses
    from kernelbandits.tables.names import format_names

    log = options.open_log(
        path,
        arm,
        reward,
        propensity,
        position=position,
        arm_features=arm_features,
        arm_range=arm_range,
        drop=drop,
        features=features,
        types=types,
    )
    learner = options.create_log_policy(name, log, seed, half_life=half_life)
    with show_progress("a pass over the log", log.row_count) as update_progress:
        learner.learn_batches(TrainingPasses(log, learner, update_progress).read_pass)
    learner.save(output)
    print(f"Learnt from {log.row_count:,} rows and wrote {output}")
    print(f"Arms: {log.arm_range or format_names(learner.arms)}")
    print(f"Top columns: {format_names(learner.selected_features()) or 'none'}")
