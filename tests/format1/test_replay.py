"""Each format 1 file gives the answers that the release gave, also after saving it again."""

import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits import storage
from tests.format1.archives import ANSWERS, FILES
from tests.format1.replay import replay_object


def assert_matches(actual, expected, tolerance=1e-4):
    if isinstance(expected, dict | list):
        assert len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            # Later refits visit a category's levels in another order than the release did.
            assert_matches(
                actual[key], expected[key], 2e-3 if key == "later_probabilities" else tolerance
            )
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, atol=tolerance)
    else:
        assert actual == expected


@pytest.mark.parametrize("save_again", [False, True], ids=["loaded", "saved-again"])
@pytest.mark.parametrize("name", ANSWERS)
def test_file_gives_recorded_answers(name, save_again):
    loaded = storage.loads(FILES[name])
    if save_again:
        loaded = storage.loads(storage.dumps(loaded))
    actual, expected = replay_object(loaded), dict(ANSWERS[name])
    # The default policy, the default optimiser and the model behind `recommend` have changed.
    changed_keys = []
    if isinstance(loaded, kb.AdaptiveSparkle):
        assert np.mean(np.equal(actual["later_arms"], expected["later_arms"])) > 0.7
        changed_keys = ["later_arms", "later_probabilities"]
    elif method := getattr(loaded, "method", None):
        changed_keys = ["later_recommendation"] + ["later_points"] * (method == "auto")
    for key in changed_keys:
        del actual[key], expected[key]
    assert_matches(actual, expected)


def test_subclasses_keep_their_attributes():
    assert storage.loads(FILES["user-adaptive.kb"]).tag == "spring"
    assert storage.loads(FILES["user-state.kb"]).callback is len
