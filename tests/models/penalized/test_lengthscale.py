import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.kernels import Matern
from kernelbandits.models.penalized.lengthscale import PRIOR_MEDIAN
from tests.format1.archives import FILES

FORMAT_1_KERNEL = Matern(nu=2.0, lengthscale=0.3)


def make_sine(frequency, row_count=150, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 30))
    return X, np.sin(frequency * X[:, 20]) + rng.normal(0, 0.1, row_count)


def learn_lengthscale(X, y, **settings):
    return kb.SparseAdditiveRegressor(rho=0.1, lam=0.1, **settings).fit(X, y).kernel_.lengthscale


def test_lengthscale_decreases_with_frequency():
    low, medium, high = (learn_lengthscale(*make_sine(frequency)) for frequency in (1, 10, 40))
    assert low > 2 * medium > 4 * high


@pytest.mark.parametrize("y", [np.ones(150), np.random.default_rng(1).normal(size=150)])
def test_uninformative_response_gives_prior_median(y):
    assert learn_lengthscale(make_sine(1)[0], y) == PRIOR_MEDIAN


def test_unscaled_lengthscale_has_units_of_selected_column():
    X, y = make_sine(10)
    X[:, 20] *= 50
    expected = 50 * learn_lengthscale(X, y)
    assert learn_lengthscale(X, y, scale=False) == pytest.approx(expected, rel=0.05)


def test_learned_lengthscale_lowers_test_error():
    training, test = make_sine(30, row_count=80), make_sine(30, seed=1)
    assert kb.SparseAdditiveRegressor().fit(*training).score(*test) > 0.9
    explicit = kb.SparseAdditiveRegressor(FORMAT_1_KERNEL).fit(*training)
    assert explicit.kernel_ is FORMAT_1_KERNEL
    assert explicit.score(*test) < 0.5


@pytest.mark.parametrize("kernel", [None, FORMAT_1_KERNEL])
def test_sparkle_learns_one_lengthscale_per_arm_unless_kernel_is_given(kernel):
    X, y = make_sine(30, row_count=200)
    policy, arms = kb.Sparkle(2, 600, kernel=kernel), np.arange(200) % 2
    assert policy.get_kernels() == {0: kernel, 1: kernel}
    policy.learn_many(X, arms, np.where(arms, X[:, 3], y))
    rough, smooth = policy.get_kernels().values()
    assert rough == smooth == kernel if kernel else rough.lengthscale < smooth.lengthscale / 4
    assert policy.fresh().kernel == kernel


def test_format_1_files_keep_their_kernel():
    regressor = storage.loads(FILES["regressor-scale-true.kb"])
    assert regressor.kernel_ == regressor.fit(*make_sine(30)).kernel_ == FORMAT_1_KERNEL
    policy = storage.loads(FILES["sparkle-sparse.kb"])
    assert {policy.kernel, *policy.get_kernels().values()} == {FORMAT_1_KERNEL}
