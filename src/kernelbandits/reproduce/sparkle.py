"""`kernelbandits reproduce sparkle`: runs the paper's experiments and writes their results."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernelbandits.datasets import Dataset
from kernelbandits.reproduce import sparkle_claims as claims
from kernelbandits.reproduce import sparkle_examples as examples
from kernelbandits.reproduce import sparkle_figures as figures
from kernelbandits.reproduce import sparkle_runs as runs
from kernelbandits.reproduce.sparkle_runs import READINGS, SPARKLE, Run, Setting

_CURVE_POINT_COUNT = 60  # retained per regret curve
_GAP_DRAW_COUNT = 200


def plan_runs(
    datasets: Mapping[str, Dataset],
) -> tuple[list[tuple[str, Run]], list[tuple[str, Run]]]:
    """The runs of the sweeps, keyed by parameter, and of the comparisons, keyed by problem."""
    sweeps = [
        (parameter, Run(setting, SPARKLE, reading, setting.s, runs.SCALING_C1))
        for parameter, settings in runs.SWEEPS.items()
        for reading in READINGS
        for setting in settings
    ]
    variants: list[tuple[str, str | None]] = [(p, r) for p in runs.EPOCH_POLICIES for r in READINGS]
    variants += [(policy, None) for policy in runs.OTHER_POLICIES]
    problems: dict[str, Setting | Dataset] = {**{str(s): s for s in runs.COMPARISONS}, **datasets}
    comparison_runs = [
        (name, Run(p, *variant)) for name, p in problems.items() for variant in variants
    ]
    return sweeps, comparison_runs


def run(
    output_directory: Path,
    seeds: int = 10,
    datasets: Mapping[str, Dataset] = {},
    executor: Any = None,
    progress: Callable[[int], object] = lambda completed_count: None,
) -> str:
    """Write the figures, and their data as CSV. Return the result tables as Markdown.

    Args:
        out: It is created if it does not exist.
        seeds: Repeats of each simulation; a band needs at least 2.
        datasets: Real problems by name, to compare on in addition to the simulated ones.
        executor: A `concurrent.futures.Executor` or a Dask client; None runs in this process.
        progress: Called with the count of finished simulations, `seeds` for each planned run.
    """
    if seeds < 2:
        raise ValueError(f"a confidence band needs at least 2 seeds, not {seeds}")
    output_directory.mkdir(parents=True, exist_ok=True)
    sweeps, comparison_runs = plan_runs(datasets)
    curves = runs.simulate_runs(
        [run for _, run in sweeps + comparison_runs], seeds, executor, progress
    )
    scaling = pl.concat(map(_summarize_final_regret, sweeps, curves, strict=False))
    comparisons = pl.concat(
        map(_summarize_curve, comparison_runs, curves[len(sweeps) :], strict=True)
    )
    lines = claims.fit_scaling_laws(scaling.filter(pl.col("value") > 1))  # s = 1 is an outlier
    regions = examples.compute_regions()
    gap_fits, gap_samples = examples.fit_support_gaps(_GAP_DRAW_COUNT)
    simulated = comparisons.filter(~pl.col("problem").is_in(list(datasets)))

    results = [
        ("scaling", scaling, figures.plot_scaling(scaling)),
        ("log-log", lines, figures.plot_log_log(scaling, lines)),
        ("comparisons", simulated, figures.plot_comparisons(simulated)),
        ("regions", regions, figures.plot_regions(regions)),
        ("support-gap", gap_fits, figures.plot_support_gaps(gap_fits, gap_samples)),
    ]
    for name in datasets:
        table = comparisons.filter(problem=name)
        results.append(
            (name, table, figures.plot_real_problem(table, per_round=name == "warfarin"))
        )
    for name, table, figure in results:
        table.write_csv(output_directory / f"sparkle-{name}.csv", float_precision=4)
        figure.savefig(output_directory / f"sparkle-{name}.png")

    verdicts = claims.tabulate_regret_claims(scaling, comparisons)
    verdicts.write_csv(output_directory / "sparkle-claims.csv")
    tables = [
        verdicts,
        claims.tabulate_other_claims(gap_fits, regions),
        claims.tabulate_final_regrets(comparisons),
    ]
    if "warfarin" in datasets:
        tables.append(claims.tabulate_warfarin_bound(datasets["warfarin"], comparisons))
    report = "\n\n".join(map(claims.format_markdown, tables))
    (output_directory / "sparkle.md").write_text(report + "\n", encoding="utf-8")
    return report


def _summarize_final_regret(planned: tuple[str, Run], curves: np.ndarray) -> pl.DataFrame:
    parameter, run = planned
    keys = {
        "parameter": parameter,
        "reading": run.reading,
        "value": getattr(run.problem, parameter),
    }
    return pl.DataFrame(keys | claims.compute_interval(curves[:, -1:]))


def _summarize_curve(planned: tuple[str, Run], curves: np.ndarray) -> pl.DataFrame:
    problem, run = planned
    rounds = np.unique(
        np.linspace(0, curves.shape[1], _CURVE_POINT_COUNT + 1)[1:].clip(1).astype(int)
    )
    keys = {"problem": problem, "policy": run.policy, "reading": run.reading, "round": rounds}
    return pl.DataFrame(keys | claims.compute_interval(curves[:, rounds - 1])).cast(
        {"reading": pl.String}
    )
