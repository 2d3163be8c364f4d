import matplotlib
import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.report import plots


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_numeric_curve_is_in_original_units(policy):
    top, bottom = plots.plot_curves(policy, "age").axes
    nothing, call = (line.get_xydata() for line in top.lines[:2])
    ages = call[:, 0]
    assert (ages[0], ages[-1]) == pytest.approx((20, 80), abs=1)
    np.testing.assert_allclose(call[:, 1] - nothing[:, 1], (ages - 50) / 5, atol=0.5)
    assert len(top.collections) == 3  # a band for each arm
    assert bottom.get_xlabel() == "age"


def test_levels_align_with_their_labels(policy):
    figure = plots.plot_curves(policy, "region")
    top, bottom = figure.axes
    nothing, _, letter = (line.get_ydata() for line in top.lines[:3])
    lifts = dict(zip(get_tick_labels(bottom.xaxis), letter - nothing, strict=True))
    assert lifts == pytest.approx({"north": 10, "south": -3, "east": -3}, abs=0.4)
    assert [text.get_text() for text in figure.legends[0].texts] == list(policy.arms)


def test_heavy_tailed_column_has_a_log_axis(policy):
    assert plots.plot_curves(policy, "income").axes[0].get_xscale() == "log"


def test_bars_are_labelled_and_rc_params_are_restored(policy):
    settings = dict(matplotlib.rcParams.copy())
    assert get_tick_labels(plots.plot_influence(policy).axes[0].yaxis) == ["region", "age"]
    (axes,) = plots.plot_shares(policy).axes
    assert sum(bar.get_width() for bar in axes.patches) == pytest.approx(1)
    assert dict(matplotlib.rcParams.copy()) == settings


def test_arms_beyond_the_palette_are_pooled():
    policy = kb.baselines.Uniform(20)
    policy.learn(np.zeros(1), 0, 1.0)
    (axes,) = plots.plot_shares(policy, np.zeros((5, 1))).axes
    assert get_tick_labels(axes.yaxis)[-1] == "12 more"
    assert axes.patches[-1].get_width() == pytest.approx(0.6)
    with pytest.raises(ValueError, match="Uniform has no curves"):
        plots.plot_curves(policy, 0, np.zeros((5, 1)))


def test_evaluation_plot_marks_each_estimate(customers):
    policy = kb.baselines.Uniform(["nothing", "call", "letter"])
    result = kb.evaluate(policy, *customers, 1 / 3, "snips")
    (axes,) = plots.plot_evaluation(result).axes
    markers = [line.get_xdata()[0] for line in axes.lines]
    labels_drawn = dict(zip(get_tick_labels(axes.yaxis), markers, strict=True))
    assert labels_drawn["Policy"] == result.value
    assert labels_drawn["Always call"] == result.arms["call"].value
