"""Sizes and indices that compiled code relies on are checked when a file is loaded."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

from kernelbandits import Sparkle, baselines
from kernelbandits.storage import dumps, loads

create_sparkle = partial(Sparkle, horizon=90)


def get_curves(policy):
    return policy._epochs[0].estimators[1].curves


def set_rows(window, values):
    window._set_buffers(values, window.arms, window.rewards)


@pytest.mark.parametrize(
    ("create_policy", "corrupt"),
    [
        (create_sparkle, lambda p: get_curves(p).knot_counts.fill(255)),
        (create_sparkle, lambda p: get_curves(p).columns.fill(3)),
        (create_sparkle, lambda p: p._epochs[0].estimators.pop()),
        (create_sparkle, lambda p: p._window.pad_columns(4, 0.0)),
        (create_sparkle, lambda p: setattr(p, "_epoch_start", 41)),
        (baselines.KnnUcb, lambda p: p._window.arms.fill(2)),
        (baselines.KnnUcb, lambda p: p._window.arms.fill(-1)),
        (baselines.KnnUcb, lambda p: set_rows(p._window, p._window.values[:, :2])),
        (baselines.KnnUcb, lambda p: set_rows(p._window, sparse.csr_array(p._window.values))),
        (baselines.KnnUcb, lambda p: p._encoder.columns.fill(3)),
        (baselines.LassoBandit, lambda p: p._all_fits[1].features.fill(3)),
        (baselines.LassoBandit, lambda p: p._all_fits[1].powers.fill(2)),
        (baselines.LinUcb, lambda p: setattr(p, "_inverses", p._inverses[:, 1:, 1:])),
        (baselines.Uniform, lambda p: p._means.add_arm()),
    ],
)
def test_inconsistent_state_is_rejected(create_policy, corrupt):
    policy, contexts = create_policy(2), np.random.default_rng(0).random((40, 3))
    policy.learn_many(contexts, [0, 1] * 20, contexts[:, 0])
    loads(dumps(policy))
    corrupt(policy)
    data = dumps(policy)
    with pytest.raises(ValueError, match="is invalid"):
        loads(data)
