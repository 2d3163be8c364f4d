import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernelbandits import Sparkle, datasets, simulate


def test_warfarin_matches_independent_loader(data_dir, shared):
    contexts, rewards = datasets.warfarin(data_dir / "warfarin.csv")
    expected_contexts, expected_rewards = shared("data/load.py").load("warfarin")
    np.testing.assert_array_equal(rewards, expected_rewards - 1)
    assert {*map(tuple, contexts.to_numpy().T)} == {*map(tuple, expected_contexts.T)}
    assert datasets.warfarin(data_dir / "warfarin.csv", encode=False).contexts["Race"][0] == "White"


def test_warfarin_example_beats_constant_dose(data_dir, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["warfarin.py", str(data_dir / "warfarin.csv")])
    run = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "warfarin.py"))["run"]
    assert "always medium: 45.9%" in capsys.readouterr().out
    assert run.mistake_rate < 0.43


def test_missing_warfarin_column_raises(tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="Warfarin"):
        datasets.warfarin(tmp_path / "other.csv")


USER_COUNT = 150
RANGES = {
    "follow_user_num": ["0", "(0,10]", "(10,50]", "(50,100]", "(100,150]", "(250,500]", "500+"],
    "fans_user_num": ["0", "0", "[1,10)", "[10,100)", "[100,1k)", "[1k,5k)", "[5k,1w)", "[1w,10w)"],
    "friend_user_num": ["0", "[1,5)", "[5,30)", "[30,60)", "[60,120)", "[120,250)", "250+"],
    "register_days": ["15-30", "31-60", "61-90", "91-180", "181-365", "366-730", "730+"],
}


@pytest.fixture
def archive(tmp_path):
    """Generated files in KuaiRec's published schema. Codes with missing values are floats."""
    rng, directory = np.random.default_rng(0), tmp_path / "data"
    directory.mkdir()
    users, videos = np.arange(USER_COUNT), [*range(28), *datasets.KUAIREC_VIDEOS]
    index = pd.MultiIndex.from_product([users, videos], names=["user_id", "video_id"])
    views = index.to_frame(index=False)
    views["play_duration"] = rng.integers(100, 30_000, len(views))
    views["video_duration"] = 4000 + views["video_id"] % 20 * 500
    views[["time", "date", "timestamp"]] = "2020-07-05 05:27:48.378", 20200705.0, 1593898068.378
    views["watch_ratio"] = views["play_duration"] / views["video_duration"]
    views = views.query("user_id != 7 or video_id != 9582")
    views.to_csv(directory / "small_matrix.csv", index=False)

    profiles = pd.DataFrame({"user_id": users})
    profiles["user_active_degree"] = rng.choice(["high_active", "UNKNOWN"], USER_COUNT)
    for flag in "is_lowactive_period", "is_live_streamer", "is_video_author":
        profiles[flag] = rng.integers(2, size=USER_COUNT)
    for name, ranges in RANGES.items():
        profiles[name] = rng.integers(500, size=USER_COUNT)
        profiles[f"{name}_range"] = rng.choice(ranges, USER_COUNT)
    for number in range(18):
        codes = pd.Series(rng.integers({3: 1076, 4: 12, 8: 340}.get(number, 2), size=USER_COUNT))
        has_missing = number == 4 or number >= 12
        profiles[f"onehot_feat{number}"] = codes.mask(has_missing & (users % 20 == 5))
    profiles[::-1].to_csv(directory / "user_features.csv", index=False)
    friends = {"user_id": [0, 2, 3], "friend_list": ["[4202,7126]", "[27]", "[2,7]"]}
    pd.DataFrame(friends).to_csv(directory / "social_network.csv", index=False)
    tags = {"video_id": videos, "feat": [f"[{video % 28},30]" for video in videos]}
    pd.DataFrame(tags).to_csv(directory / "item_categories.csv", index=False)
    return tmp_path


@pytest.mark.filterwarnings("error")
def test_kuairec_has_one_row_per_complete_user_without_warnings(archive):
    contexts, rewards = datasets.kuairec(archive)
    views = pd.read_csv(archive / "data" / "small_matrix.csv")
    ratios = views.pivot(index="user_id", columns="video_id", values="watch_ratio").dropna()
    assert contexts.shape == (USER_COUNT - 1, 65)
    np.testing.assert_allclose(rewards, ratios[[2333, 9582]])
    np.testing.assert_allclose(contexts["mean_ratio"], ratios.iloc[:, :28].mean(axis=1))
    np.testing.assert_allclose(contexts["ratio_for_tag_9"], ratios[9])
    assert contexts["friends"][:4].to_list() == [2, 0, 1, 2]
    assert contexts["onehot_feat12"].n_unique() == 3
    assert contexts["fans_user_num_range"].n_unique() == 7
    policy = Sparkle(2, len(rewards), seed=0)
    simulate(policy, contexts, rewards)
    assert policy.schema.categorical.sum() == 1 + len(RANGES) + 18


def test_kuairec_contexts_do_not_leak_the_rewards(archive):
    before, path = datasets.kuairec(archive), archive / "data" / "small_matrix.csv"
    views = pd.read_csv(path)
    views.loc[views["video_id"] > 100, ["watch_ratio", "play_duration"]] *= 2
    views.to_csv(path, index=False)
    after = datasets.kuairec(archive / "data")
    np.testing.assert_allclose(after.rewards, 2 * before.rewards)
    pd.testing.assert_frame_equal(after.contexts.to_pandas(), before.contexts.to_pandas())


def test_unknown_kuairec_video_raises(archive):
    with pytest.raises(ValueError, match="video 99"):
        datasets.kuairec(archive, videos=(1, 99))
