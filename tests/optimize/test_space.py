import numpy as np
import pytest

from kernelbandits.optimize.spaces.space import Space
from kernelbandits.parameters import Choice, Integer, Log, Real


def sample_values(space, count=3000):
    return [space.decode(point) for point in space.sample(np.random.default_rng(0), count)]


def test_encoding_round_trip():
    space = Space(
        {
            "real": (-3, 1e6),
            "stepped": Real(0.1, 0.75, step=0.1),
            "log": Log(1e-8, 3),
            "integer log": Log(1, 1000, step=1),
            "integer": range(10, 0, -3),
            "choice": Choice([1, "1", None]),
        }
    )
    for point in space.snap(np.random.default_rng(0).normal(0.5, 0.5, (200, space.dim))):
        x = space.decode(point)
        assert space.encode(x) == pytest.approx(point, abs=1e-12)
        assert x["stepped"] in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
        assert x["integer"] in (1, 4, 7, 10)


def test_sampling_is_uniform_in_integers_and_decades():
    integers, logs = np.transpose(sample_values(Space([Integer(0, 2), Log(1, 1000)])))
    assert np.bincount(integers.astype(int)) == pytest.approx([1000] * 3, rel=0.1)
    assert np.bincount(np.log10(logs).astype(int)) == pytest.approx([1000] * 3, rel=0.1)


def test_integers_are_rounded_and_options_equidistant():
    space = Space({"k": Integer(0, 3), "c": ["x", "y", "z"]})
    near = space.snap(np.array([[0.26, 0.9, 0.1, 0.3], [0.49, 0.5, 0.4, 0.2]]))
    assert np.array_equal(near[0], near[1])
    x, y, z = (space.encode({"k": 0, "c": option}) for option in "xyz")
    assert np.linalg.norm(x - y) == np.linalg.norm(y - z) == np.linalg.norm(x - z)


@pytest.mark.parametrize("step", [None, 0.5, 1])
def test_samples_satisfy_total_and_bounds(step):
    bounds = np.array([(10, 90), (0, 5), (0, 70), (2, 2)])
    space = Space([*(Real(*pair, step) for pair in bounds), (0, 1)], {(0, 1, 2, 3): 100})
    shares = np.array(sample_values(space, 300))[:, :4]
    assert shares.sum(axis=1) == pytest.approx(100, abs=1e-9)
    assert ((bounds[:, 0] <= shares) & (shares <= bounds[:, 1])).all()
    assert np.ptp(shares[:, 0]) > 50
    assert step is None or not (shares % step).any()


def test_enumeration_respects_total():
    space = Space([Integer(0, 4)] * 3, {(0, 1, 2): 4})
    assert len(space.points) == 15
