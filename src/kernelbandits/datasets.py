"""The SPARKLE paper's preprocessing of its two data sets. The files are not part of the package."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from kernelbandits.tables.reader import TableFile, read_table

WARFARIN_ARMS = ("low", "medium", "high")
KUAIREC_VIDEOS = (2333, 9582)

_DOSE = "Therapeutic Dose of Warfarin"
_INDICATION = "Indication for Warfarin Treatment"
_EXCLUDED_COLUMNS = (
    "PharmGKB Subject ID",
    "Comorbidities",  # free text, like the next
    "Medications",
    "Subject Reached Stable Dose of Warfarin",  # known only after dosing, like the next
    f"INR on Reported {_DOSE}",
)
_TAG_COUNT = 24  # with 30 of the profile, 1 of friends and 10 of viewing, the paper's 65 columns


class Dataset(NamedTuple):
    """Contexts, and each arm's reward in each row. Rows are in file order, so shuffle them."""

    contexts: pl.DataFrame
    rewards: np.ndarray


def warfarin(path: str | PathLike[str], *, encode: bool = True) -> Dataset:
    """Section 6.2.2, from the International Warfarin Pharmacogenetics Consortium's table.

    The arms are `WARFARIN_ARMS`: at most 21 mg a week, between, and at least 49. The correct arm
    has reward 0 and the others -1. Patients without a recorded dose are excluded.

    Args:
        path: The consortium's file.
        encode: Follow the paper: one-hot encoding, and median imputation with an indicator.
            Otherwise categories and missing values are unchanged, which every policy accepts.
    """
    # The "consensus" columns merge the laboratories' genotype calls with their quality controls.
    names = [
        name
        for name in TableFile(path).columns
        if not (name in _EXCLUDED_COLUMNS or "genotype" in name.lower() or "QC" in name)
    ]
    table = read_table(path, {_INDICATION: "category", _DOSE: "number"}, names).drop_nulls(_DOSE)
    dose = table[_DOSE].to_numpy()
    correct_arms = (dose > 21).astype(int) + (dose >= 49)

    indications = pl.col(_INDICATION).fill_null("")  # such as "3; 8"
    contexts = table.with_columns(
        indications.str.contains(code).alias(f"Indication {code}") for code in "12345678"
    ).drop(_INDICATION, _DOSE)
    contexts = _drop_constant_columns(_encode_columns(contexts) if encode else contexts)
    return Dataset(contexts, np.eye(len(WARFARIN_ARMS))[correct_arms] - 1)


def _encode_columns(table: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column in _drop_constant_columns(table):
        if column.dtype == pl.String:
            levels = column.drop_nulls().unique().sort()
            columns += [
                column.eq_missing(level).alias(f"{column.name}={level}") for level in levels
            ]
        else:
            numbers = column.cast(pl.Float64)
            columns.append(numbers.fill_null(numbers.median()))
        columns.append(column.is_null().alias(f"{column.name} is missing"))
    return pl.DataFrame(columns).cast(pl.Float64)


def _drop_constant_columns(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(column for column in table if column.n_unique() > 1)


def kuairec(folder: str | PathLike[str], *, videos: tuple[int, ...] = KUAIREC_VIDEOS) -> Dataset:
    """Section 6.2.1, from KuaiRec (Gao et al., 2022): which video should each user be shown?

    The arms are `videos` and the reward is the watch ratio. Users who did not see them all are
    excluded. The paper does not list its columns; these are of the kinds that it names, and are
    computed without the arms' videos. This function has not been run on the real files.

    Args:
        folder: The unpacked archive, or the `data` directory inside it.
        videos: The arms' identifiers.
    """
    directory = Path(folder) / "data" if (Path(folder) / "data").is_dir() else Path(folder)
    views = read_table(
        directory / "small_matrix.csv",
        columns=["user_id", "video_id", "play_duration", "video_duration", "watch_ratio"],
    )
    users = views.select(pl.col("user_id").unique().sort())
    for video in videos:
        video_views = views.filter(pl.col("video_id") == video)
        if video_views.is_empty():
            raise ValueError(f"small_matrix.csv holds no view of video {video}")
        ratios = video_views.group_by("user_id").agg(
            pl.col("watch_ratio").mean().alias(f"video {video}")
        )
        users = users.join(ratios.drop_nulls(), on="user_id", maintain_order="left")

    other_views = views.filter(~pl.col("video_id").cast(pl.Int64).is_in(videos))
    contexts = users.select("user_id")
    for part in (
        _read_profiles(directory),
        _count_friends(directory),
        _aggregate_views(other_views),
        _aggregate_tags(directory, other_views),
    ):
        contexts = contexts.join(part, on="user_id", how="left", maintain_order="left")
    contexts = contexts.with_columns(pl.col("friends").fill_null(0)).drop("user_id")
    return Dataset(contexts, users.drop("user_id").to_numpy())


def _read_profiles(directory: Path) -> pl.DataFrame:
    codes = [f"onehot_feat{number}" for number in range(18)]
    ranges = [f"{name}_user_num_range" for name in ("follow", "fans", "friend")]
    types = dict.fromkeys(codes, "number") | dict.fromkeys([*ranges, "register_days_range"], "text")
    profiles = read_table(directory / "user_features.csv", types=types)
    # The files write some codes as floats. The prefix marks all as levels, not as numeric text.
    return profiles.with_columns(
        pl.format("code {}", pl.col(name).cast(pl.Int64)).alias(name) for name in codes
    )


def _count_friends(directory: Path) -> pl.DataFrame:
    network = read_table(directory / "social_network.csv", types={"friend_list": "text"})
    return network.select("user_id", friends=pl.col("friend_list").str.count_matches(r"\d+"))


def _aggregate_views(views: pl.DataFrame) -> pl.DataFrame:
    ratio, is_short = pl.col("watch_ratio"), pl.col("video_duration") < 10_000
    return views.group_by("user_id").agg(
        views=pl.len(),
        mean_play_duration=pl.col("play_duration").mean(),
        mean_ratio=ratio.mean(),
        median_ratio=ratio.median(),
        ratio_spread=ratio.std(),
        share_skipped=(ratio < 0.2).mean(),
        share_finished=(ratio >= 1).mean(),
        share_replayed=(ratio >= 2).mean(),
        ratio_under_10_seconds=ratio.filter(is_short).mean(),
        ratio_over_10_seconds=ratio.filter(~is_short).mean(),
    )


def _aggregate_tags(directory: Path, views: pl.DataFrame) -> pl.DataFrame:
    """Each user's mean watch ratio under each of the most viewed tags."""
    videos = read_table(directory / "item_categories.csv", types={"feat": "text"})
    tags = videos.select("video_id", tag=pl.col("feat").str.extract_all(r"\d+"))
    tagged = views.select("user_id", "video_id", "watch_ratio").join(tags, on="video_id")
    tagged = tagged.filter(pl.col("tag").list.len() > 0).explode("tag")
    frequent_tags = (
        tagged.group_by("tag").len().sort("len", "tag", descending=True)["tag"][:_TAG_COUNT]
    )
    return tagged.group_by("user_id").agg(
        pl.col("watch_ratio").filter(pl.col("tag") == tag).mean().alias(f"ratio_for_tag_{tag}")
        for tag in frequent_tags
    )
