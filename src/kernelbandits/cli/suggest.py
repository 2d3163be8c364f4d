"""`kernelbandits suggest`."""

import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelbandits.cli import options
from kernelbandits.cli.printing import escape_control_codes

if TYPE_CHECKING:
    from kernelbandits.optimize.spreadsheet.campaign import Campaign

_MAX_PRINTED_FRONT_SIZE = 20


def _create_repeatable_option(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{description} Repeatable.")


def suggest(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="EXPERIMENTS",
            help='A table with a row for each. A blank result is pending; "failed" is a failure.',
        ),
    ],
    maximize: Annotated[
        list[str] | None, _create_repeatable_option("--maximize", "COLUMN", "An outcome to raise.")
    ] = None,
    minimize: Annotated[
        list[str] | None, _create_repeatable_option("--minimize", "COLUMN", "An outcome to lower.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        _create_repeatable_option("--target", "COLUMN=VALUE", "An outcome to bring to a value."),
    ] = None,
    constraints: Annotated[
        list[str] | None,
        _create_repeatable_option(
            "--constraint", "TEXT", 'Such as "acid + 2 * base <= 10" or "purity >= 95".'
        ),
    ] = None,
    count: Annotated[
        int,
        typer.Option("--count", "-n", metavar="COUNT", min=1, max=1000, help="The batch size."),
    ] = 1,
    remaining: Annotated[
        int | None,
        typer.Option(
            metavar="COUNT",
            min=1,
            help="The number of experiments still planned, these included. More explores more.",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        _create_repeatable_option(
            "--range",
            "NAME=LOW:HIGH[:STEP]",
            "Search this range, not the observed one. A decimal point allows fractions.",
        ),
    ] = None,
    levels: Annotated[
        list[str] | None,
        _create_repeatable_option("--levels", "NAME=A,B,C", "Search only these values."),
    ] = None,
    fixed: Annotated[
        list[str] | None,
        _create_repeatable_option("--fix", "NAME=VALUE", "Hold a setting constant in this batch."),
    ] = None,
    candidates: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Choose among this table's rows.")
    ] = None,
    blends: Annotated[
        bool, typer.Option(help="Whether columns with a constant sum are constrained to keep it.")
    ] = True,
    report: Annotated[
        Path | None,
        typer.Option(metavar="PAGE.html", help="Write progress, effects and the Pareto front."),
    ] = None,
    seed: options.Seed = 0,
    drop: options.Drop = None,
    features: options.Features = None,
    types: options.Types = None,
) -> None:
    """Print the next experiments as CSV, and the space and predictions on standard error."""
    objectives: list[tuple[str, str | float]] = [(name, "max") for name in maximize or ()]
    objectives += [(name, "min") for name in minimize or ()]
    objectives += map(_parse_target, targets or ())
    if not objectives:
        raise ValueError("name an outcome's column with either --maximize, --minimize or --target")
    if (ranges or levels) and candidates:
        raise ValueError("give --range and --levels, or --candidates, not both")
    if report:
        options.validate_output_path(report, [path, candidates])
        from kernelbandits.report.campaign import write_campaign_page

    import polars as pl

    from kernelbandits.optimize.spreadsheet.campaign import CampaignOptions, load_campaign
    from kernelbandits.tables.files.writer import write_csv

    campaign = load_campaign(
        path,
        CampaignOptions(
            objectives=objectives,
            constraints=constraints or (),
            ranges=dict(map(_parse_range, ranges or ())),
            levels={
                name: [level.strip() for level in text.split(",")]
                for name, text in _split_assignments("--levels", levels).items()
            },
            fixed=_split_assignments("--fix", fixed),
            candidates=candidates,
            detects_totals=blends,
            drop=drop or (),
            features=features or (),
            types=options.parse_types(types),
            remaining_count=remaining or 3 * count + 10,
            seed=seed,
        ),
    )
    optimizer = campaign.optimizer
    _print_space(campaign, has_candidates=bool(candidates))
    if optimizer.has_results:
        _print_best(campaign)

    points: list[dict[str, Any]] = []
    while len(points) < count and not optimizer.is_exhausted(campaign.fixed):
        points.append(optimizer.ask(fixed=campaign.fixed))
    if report:
        write_campaign_page(optimizer, report, suggestions=points, title=f"Campaign: {path.name}")
    if not points:
        raise ValueError("every setting has been tried; widen a --range or add candidates")
    if len(points) < count:
        warnings.warn(f"only {len(points)} untried settings remain", stacklevel=1)
    if optimizer.has_results:
        _print_line("Predicted outcomes of the suggestions:")
        for number, x in enumerate(points, 1):
            _print_line(f"  {number}: {_format_predictions(optimizer.predict(x))}")
    write_csv(pl.DataFrame([_format_cells(campaign, x) for x in points]), sys.stdout)


def _split_assignments(option: str, items: Sequence[str] | None) -> dict[str, str]:
    assignments = {}
    for item in items or ():
        name, _, value = item.partition("=")
        if not (name.strip() and value.strip()):
            raise ValueError(f"{option} takes NAME=VALUE, not {item!r}")
        assignments[name] = value.strip()
    return assignments


def _parse_target(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise ValueError(f"--target takes COLUMN=NUMBER, not {text!r}") from None


def _parse_range(text: str) -> tuple[str, tuple[float, ...]]:
    name, _, numbers = text.rpartition("=")
    try:
        low, high, *steps = (
            int(n) if n.strip().lstrip("+-").isdigit() else float(n) for n in numbers.split(":")
        )
    except ValueError:
        name = ""
    if not (name and -math.inf < low <= high < math.inf and len(steps) <= 1):
        raise ValueError(f"--range takes NAME=LOW:HIGH[:STEP] with LOW at most HIGH, not {text!r}")
    return name, (low, high, *steps)


def _print_space(campaign: Campaign, has_candidates: bool) -> None:
    optimizer, space = campaign.optimizer, campaign.optimizer.space
    _print_line(f"Space ({space.size:,} candidates):" if has_candidates else "Space:")
    for name, parameter in space.parameters.items():
        role = "" if name in campaign.sheet.settings.columns else " (descriptor)"
        _print_line(f"  {name}{role}: {parameter}")
    for text in dict.fromkeys(constraint.text for constraint in space.constraints):
        _print_line(f"  constraint: {text}")
    for outcome in optimizer.outcomes:
        _print_line(f"Outcome {outcome.name}: {outcome}")
    history = optimizer.history
    failed_count = sum(all(map(math.isnan, trial.value.values())) for trial in history)
    _print_line(
        f"Experiments: {len(history) - failed_count:,} done, {len(optimizer.pending)} pending, "
        f"{failed_count} failed"
    )


def _print_best(campaign: Campaign) -> None:
    optimizer, front = campaign.optimizer, campaign.optimizer.get_pareto_front()
    if not front:
        _print_line("No experiment has every outcome and satisfies every constraint yet")
    elif sum(outcome.is_objective for outcome in optimizer.outcomes) == 1:
        x = optimizer.recommend()
        predictions = _format_predictions(optimizer.predict(x))
        _print_line(f"Best by the model: {predictions} at {_format_point(campaign, x)}")
    else:
        _print_line(f"Pareto front ({len(front)} experiments):")
        for x, values in front[:: math.ceil(len(front) / _MAX_PRINTED_FRONT_SIZE)]:
            outcomes = ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
            _print_line(f"  {outcomes} at {_format_point(campaign, x)}")


def _format_predictions(predictions: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {p.mean:.4g} (sd {p.sd:.2g})" for name, p in predictions.items())


def _format_cells(campaign: Campaign, x: Mapping[str, Any]) -> dict[str, str]:
    from kernelbandits.tables.cells import format_level

    return {name: format_level(x[name]) for name in campaign.sheet.settings.columns}


def _format_point(campaign: Campaign, x: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {text}" for name, text in _format_cells(campaign, x).items())


def _print_line(line: str) -> None:
    print(escape_control_codes(line), file=sys.stderr)
