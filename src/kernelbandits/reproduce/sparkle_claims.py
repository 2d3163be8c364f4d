"""Regret curves as tables, and each claim of the SPARKLE paper beside its measured value."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from scipy import stats
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelbandits.datasets import Dataset
from kernelbandits.evaluation import exponents
from kernelbandits.evaluation.problems import sines
from kernelbandits.policies.sparkle import Sparkle
from kernelbandits.reproduce.sparkle_examples import REGIONS
from kernelbandits.reproduce.sparkle_runs import (
    ADAPTIVE,
    LASSO,
    PRINTED,
    READINGS,
    SPARKLE,
    UNIFORM,
    Run,
    create_policy,
)

SMOOTHNESS = 2.5


def compute_interval(curves: np.ndarray) -> dict[str, np.ndarray]:
    """The mean of (seeds, points) regrets, with Student's 95% interval."""
    mean = curves.mean(axis=0)
    half_width = (
        stats.t.ppf(0.975, len(curves) - 1) * curves.std(axis=0, ddof=1) / np.sqrt(len(curves))
    )
    return {"mean": mean, "low": mean - half_width, "high": mean + half_width}


def fit_scaling_laws(scaling: pl.DataFrame) -> pl.DataFrame:
    """Regress log regret on the log of each swept parameter, and regret itself on log d."""
    rows = []
    for (parameter, reading), sweep in scaling.group_by(
        "parameter", "reading", maintain_order=True
    ):
        regret = sweep["mean"] if parameter == "d" else sweep["mean"].log()
        line = stats.linregress(sweep["value"].log(), regret)
        rows.append((parameter, reading, line.slope, line.intercept, line.stderr, line.rvalue**2))
    names = ["parameter", "reading", "slope", "intercept", "standard_error", "r_squared"]
    return pl.DataFrame(rows, schema=names, orient="row")


def tabulate_regret_claims(scaling: pl.DataFrame, comparisons: pl.DataFrame) -> pl.DataFrame:
    """One row per claim about regret, and one column per reading of the constants."""
    rows = []
    # The paper does not list its values of s, and the fitted exponent depends on them.
    for parameter, low, high, claim, paper in [
        ("d", 0, np.inf, "regret against log d: slope (R²)", "a line"),
        ("T", 0, np.inf, "exponent in T (standard error)", "0.35"),
        ("s", 1, 8, "exponent in s, from 1 to 8", "1.75"),
        ("s", 2, 8, "exponent in s, from 2 to 8", "1.75"),
        ("s", 1, 3, "exponent in s, from 1 to 3", "1.75"),
    ]:
        sweep = scaling.filter(pl.col("value").is_between(low, high), parameter=parameter)
        selected = fit_scaling_laws(sweep)
        spreads = selected["r_squared" if parameter == "d" else "standard_error"]
        cells = [
            f"{slope:.2f} ({e:.2f})" for slope, e in zip(selected["slope"], spreads, strict=True)
        ]
        rows.append([claim, paper, *cells])
    for (problem,), final in _filter_final_rounds(comparisons).group_by(
        "problem", maintain_order=True
    ):
        verdicts = [_count_beaten_baselines(final, reading) for reading in READINGS]
        rows.append([f"baselines that SPARKLE beats, {problem}", "4 of 4", *verdicts])
    return pl.DataFrame(rows, schema=["claim", "paper", *READINGS], orient="row")


def _count_beaten_baselines(final: pl.DataFrame, reading: str) -> str:
    """A baseline is beaten if its 95% interval lies wholly above SPARKLE's."""
    final = filter_reading(final, reading).filter(~pl.col("policy").is_in([ADAPTIVE, UNIFORM]))
    upper_limit = final.filter(policy=SPARKLE)["high"].item()
    return f"{(final['low'] > upper_limit).sum()} of {len(final) - 1}"


def filter_reading(comparisons: pl.DataFrame, reading: str) -> pl.DataFrame:
    """The rows of one reading, with those of the policies that do not depend on it."""
    return comparisons.filter(pl.col("reading").fill_null(reading) == reading)


def _filter_final_rounds(comparisons: pl.DataFrame) -> pl.DataFrame:
    return comparisons.filter(pl.col("round") == pl.col("round").max().over("problem"))


def tabulate_final_regrets(comparisons: pl.DataFrame) -> pl.DataFrame:
    """One row per policy and one column per problem: the mean and its interval's half-width."""
    final = _filter_final_rounds(comparisons)
    cells = [f"{m:.0f} ± {h - m:.0f}" for m, h in final.select("mean", "high").iter_rows()]
    named = final.select(
        "problem",
        policy=pl.concat_str("policy", "reading", separator=", ", ignore_nulls=True),
        cell=pl.Series(cells),
    )
    return named.pivot("problem", index="policy", values="cell")


def tabulate_other_claims(gap_fits: pl.DataFrame, regions: pl.DataFrame) -> pl.DataFrame:
    """The claims that do not depend on a reading of the constants."""
    means = sines(10_000).means
    margin = exponents.estimate_margin(means[:, 0] - means[:, 1])
    worst = gap_fits.group_by("gap", "draw", maintain_order=True).agg(pl.col("error").max())
    errors = worst.group_by("gap", maintain_order=True).agg(pl.col("error").mean())["error"]
    explored = regions.group_by("epoch", maintain_order=True).agg(
        (pl.col("region") == REGIONS[0]).mean()
    )["region"]
    rows = [
        ["margin exponent", "0.76", f"{margin:.2f}"],
        ["bound's exponent in T", "0.41", f"{exponents.upper_exponent(SMOOTHNESS, margin):.2f}"],
        ["bound's exponent in s", "1.8", f"{exponents.sparsity_exponent(SMOOTHNESS):.2f}"],
        ["largest error, wide and narrow gap", "rises", ", ".join(f"{e:.2f}" for e in errors)],
        ["exploration region, by epoch", "shrinks", ", ".join(f"{s:.0%}" for s in explored)],
    ]
    return pl.DataFrame(rows, schema=["claim", "paper", "measured"], orient="row")


def tabulate_warfarin_bound(dataset: Dataset, comparisons: pl.DataFrame) -> pl.DataFrame:
    """The errors of the printed first epoch, followed by those of a fully supervised classifier.

    The classifier is logistic regression with 5-fold cross-validation on all correct doses, which
    is far more information than a bandit has.
    """
    round_count, arm_count = dataset.rewards.shape
    policy = create_policy(Run(dataset, SPARKLE, PRINTED), arm_count, round_count, seed=0)
    assert isinstance(policy, Sparkle)
    values = policy.schema.encode_table(dataset.contexts, learn=True)
    epoch_length = min(policy.schedule.epoch_length(policy.epoch), round_count)
    classifier = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(tol=1e-3))
    folds = KFold(5, shuffle=True, random_state=0)
    accuracy = cross_val_score(classifier, values, dataset.rewards.argmax(axis=1), cv=folds).mean()
    uniform_errors = epoch_length * (1 - 1 / arm_count)
    supervised_errors = (round_count - epoch_length) * (1 - accuracy)
    lasso = _filter_final_rounds(comparisons).filter(problem="warfarin", policy=LASSO)
    rows = [
        ("first epoch as printed, uniform", epoch_length, uniform_errors),
        ("then a fully supervised classifier", round_count - epoch_length, supervised_errors),
        ("their total", round_count, uniform_errors + supervised_errors),
        (LASSO, round_count, lasso["mean"].item()),
    ]
    cells = [(name, f"{rounds:,}", f"{errors:,.0f}") for name, rounds, errors in rows]
    return pl.DataFrame(cells, schema=["warfarin", "rounds", "wrong doses"], orient="row")


def format_markdown(table: pl.DataFrame) -> str:
    rule = ["---"] + ["--:"] * (table.width - 1)
    lines: Iterable[Sequence[str]] = [table.columns, rule, *table.iter_rows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
