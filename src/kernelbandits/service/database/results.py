"""An experiment's results, read from its running totals and never from the log."""

from collections.abc import Iterable
from itertools import islice

import sqlalchemy as sql
from pydantic import BaseModel, Field

from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.tables import arm_totals, checkpoints, experiments
from kernelbandits.service.results.totals import Totals

MAX_ARM_COUNT = 1_000  # the most frequent are listed


class ArmResult(BaseModel):
    share: float = Field(default=0.0, description="Of all impressions, the holdout's included.")
    mean_reward: float | None = Field(
        default=None, description="In the contexts where it was chosen."
    )
    impression_count: int = 0
    reward_count: int = 0


class LiftResult(BaseModel):
    """The policy's mean reward minus the holdout's. A bound is null until the data give one."""

    value: float | None
    low: float | None = Field(description="Of a 95% confidence sequence, valid at any time.")
    high: float | None
    control: str
    holdout_share: float
    policy_mean_reward: float | None
    holdout_mean_reward: float | None
    policy_reward_count: int
    holdout_reward_count: int


class Results(BaseModel):
    arms: dict[str, ArmResult]
    lift_over_control: LiftResult | None = Field(description="Null without a holdout.")
    impression_count: int = Field(description="Arms shown: decisions, or positions of slates.")
    reward_count: int = Field(description="Impressions whose reward is settled.")
    mean_reward: float | None
    late_count: int
    late_share: float | None = Field(description="Of the posted rewards among those settled.")
    missing_count: int = Field(description="Settled rewards that are the default.")
    missing_share: float | None
    unsettled_count: int = Field(description="Before their deadline, or ignored as missing.")


def read_results(database: Database, experiment_id: int, arm_names: Iterable[str] = ()) -> Results:
    """`arm_names` are listed even if they have never been chosen."""
    top_arms = (
        sql.select(arm_totals)
        .where(arm_totals.c.experiment == experiment_id, arm_totals.c.impression_count > 0)
        .order_by(arm_totals.c.impression_count.desc())
        .limit(MAX_ARM_COUNT)
        .subquery()
    )
    query = (
        sql.select(experiments.c.totals, top_arms)
        .outerjoin_from(experiments, top_arms, sql.true())
        .where(experiments.c.id == experiment_id)
        .order_by(top_arms.c.impression_count.desc(), top_arms.c.arm)
    )
    with database.read() as connection:
        rows = connection.execute(query).all()
    totals = Totals.parse_json(rows[0].totals)
    arms = {
        row.arm: ArmResult(
            share=row.impression_count / totals.impression_count,
            mean_reward=divide(row.reward_sum, row.outcome_count),
            impression_count=row.impression_count,
            reward_count=row.outcome_count,
        )
        for row in rows
        if row.arm is not None
    }
    unchosen = [name for name in islice(arm_names, MAX_ARM_COUNT) if name not in arms]
    arms |= dict.fromkeys(unchosen[: MAX_ARM_COUNT - len(arms)], ArmResult())
    return Results(
        arms=arms,
        lift_over_control=_summarize_lift(totals),
        impression_count=totals.impression_count,
        reward_count=totals.outcome_count,
        mean_reward=divide(totals.reward_sum, totals.outcome_count),
        late_count=totals.late_count,
        late_share=divide(totals.late_count, totals.outcome_count - totals.missing_count),
        missing_count=totals.missing_count,
        missing_share=divide(totals.missing_count, totals.outcome_count),
        unsettled_count=totals.impression_count - totals.outcome_count,
    )


def read_checkpoints(database: Database, experiment_id: int, now: float) -> dict[float, Totals]:
    """The totals by time, oldest first, ending with the current ones."""
    query = sql.select(*checkpoints.c["time", "totals"]).filter_by(experiment=experiment_id)
    with database.read() as connection:
        texts = {time: text for time, text in connection.execute(query) if time < now}
        texts[now] = connection.scalar(sql.select(experiments.c.totals).filter_by(id=experiment_id))
    return {time: Totals.parse_json(texts[time]) for time in sorted(texts)}


def divide(numerator: float, count: int) -> float | None:
    return numerator / count if count > 0 else None


def _summarize_lift(totals: Totals) -> LiftResult | None:
    if (comparison := totals.comparison) is None:
        return None
    return LiftResult(
        **comparison.compute_lift()._asdict(),
        control=comparison.control,
        holdout_share=comparison.holdout_share,
        policy_mean_reward=comparison.compute_mean(is_holdout=False),
        holdout_mean_reward=comparison.compute_mean(is_holdout=True),
        policy_reward_count=comparison.policy.n,
        holdout_reward_count=comparison.holdout.n,
    )
