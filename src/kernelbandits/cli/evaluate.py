"""`kernelbandits evaluate`."""

import json
import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelbandits.cli import options, targeting
from kernelbandits.cli.printing import escape_control_codes, print_table

if TYPE_CHECKING:
    from kernelbandits.evaluation.results import Evaluation
    from kernelbandits.policies.base import Policy
    from kernelbandits.tables.logs import LogFile


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="LOG", help="A table of past decisions.")],
    arm: options.ArmColumn,
    reward: options.RewardColumn,
    propensity: Annotated[
        str,
        typer.Option(
            metavar="COLUMN_OR_NUMBER",
            help="The logged arm's probability: a column, a number such as 1/3, or 'estimate'.",
        ),
    ],
    policy_file: Annotated[
        Path | None,
        typer.Option(
            "--policy",
            metavar="FILE",
            help="A trained policy. Without one, the default policy is cross-fitted on the log.",
        ),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Each row's unit, such as a customer. By default it is detected."
        ),
    ] = None,
    arm_features: options.ArmFeatures = None,
    arm_range: options.ArmRange = None,
    position: options.Position = None,
    control: targeting.Control = None,
    costs: targeting.Costs = None,
    max_share: targeting.MaxShare = None,
    budget: targeting.Budget = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="dr, ips, snips or dm.")] = "dr",
    page_path: Annotated[
        Path | None,
        typer.Option("--report", metavar="PAGE", help="Also write the HTML report to this file."),
    ] = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    drop: options.Drop = None,
    features: options.Features = None,
    types: options.Types = None,
) -> None:
    """Estimate a policy's mean reward from a log, and its lift over the alternatives."""
    from kernelbandits.evaluation import estimators, off_policy

    estimators.validate_method(method)
    if page_path:
        options.validate_output_path(page_path, [path, policy_file])
        from kernelbandits.report.page import write_page  # a missing extra fails before the work

    trained = options.load_policy(policy_file, arm_features, types) if policy_file else None
    log = options.open_log(
        path,
        arm,
        reward,
        propensity,
        group=group,
        position=position,
        arm_features=arm_features,
        arm_range=arm_range,
        drop=drop,
        features=features,
        types=types,
        policy=trained,
    )
    policy = trained or options.create_log_policy(options.DEFAULT_POLICY, log, seed)
    arguments = targeting.parse_targeting(policy.arms, control, costs, max_share, budget)
    arguments |= {"pre_treatment": log.feature_columns, "method": method, "seed": seed}

    def evaluate_log(cross_fit: bool) -> Evaluation:
        return off_policy.evaluate_batches(
            policy, log.read_batches, cross_fit=cross_fit, **arguments
        )

    # The conclusion on standard output says the same as this warning.
    with warnings.catch_warnings(action="ignore", category=off_policy.UnsupportedEstimateWarning):
        try:
            result = evaluate_log(cross_fit=trained is None)
        except off_policy.TrainingRowsError:
            result = evaluate_log(cross_fit=True)
    if trained and result.cross_fitted:
        warnings.warn(
            f"{policy_file} has learnt from rows of this log, so untrained copies of it were "
            "cross-fitted instead; to score the file itself, give it a held-out log",
            stacklevel=1,
        )
    if as_json:
        print(json.dumps(_convert_to_json(asdict(result)), indent=2))
    else:
        _print_evaluation(result)
    if page_path:
        title = (policy_file or path).name
        write_page(trained or _train_policy(policy, log), page_path, evaluation=result, title=title)


def _train_policy(policy: Policy, log: LogFile) -> Policy:
    def read_pass() -> Iterator[Any]:
        for batch in log.read_batches():
            yield batch.contexts, batch.arms, batch.rewards, batch.features, batch.positions

    policy.learn_batches(read_pass)
    return policy


def _print_evaluation(result: Evaluation) -> None:
    from kernelbandits.evaluation import formatting

    fitting = "cross-fitted" if result.cross_fitted else "on rows that the policy has not seen"
    print(f"{result.method} estimate, {fitting}")
    print(f"{result.rows:,} rows, effective sample size {result.effective_sample_size:,.0f}\n")
    header = formatting.format_header(result)
    print_table(header, formatting.format_table(result), numeric=[header[1]])
    print()
    lines = [
        *result.notes,
        formatting.format_targeting(result),
        formatting.format_conclusion(result),
    ]
    for line in filter(None, lines):
        print(escape_control_codes(line))


def _convert_to_json(value: Any) -> Any:
    """Replace NaN, which strict JSON lacks, and add the flag `supported` to each estimate."""
    if isinstance(value, dict):
        flag = {"supported": value["warning"] is None} if {"low", "warning"} <= set(value) else {}
        return {key: _convert_to_json(item) for key, item in value.items()} | flag
    if isinstance(value, tuple):
        return list(map(_convert_to_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
