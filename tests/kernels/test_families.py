import json

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import gamma, jv

from kernelbandits.kernels import (
    Dirichlet,
    GammaExponential,
    Matern,
    PiecewisePolynomial,
    RationalQuadratic,
    SquaredExponential,
)
from kernelbandits.storage import dumps, loads

RADIAL = [
    Matern(nu=0.5, lengthscale=0.3),
    Matern(nu=2.0, lengthscale=0.3),
    Matern(nu=4.2, lengthscale=0.3),
    SquaredExponential(lengthscale=0.3),
    RationalQuadratic(alpha=6.0, lengthscale=0.3),
    GammaExponential(gamma=1.3, lengthscale=0.3),
    PiecewisePolynomial(q=0, dim=12, lengthscale=2.0),
    PiecewisePolynomial(q=4, dim=12, lengthscale=2.0),
]
ALL = [*RADIAL, Dirichlet(order=3, lengthscale=0.5)]
REFERENCE_FAMILIES = {
    "matern": Matern,
    "squared_exponential": SquaredExponential,
    "rational_quadratic": RationalQuadratic,
    "gamma_exponential": GammaExponential,
    "piecewise_polynomial": PiecewisePolynomial,
    "dirichlet": Dirichlet,
}
REFERENCE_NAMES = {"l": "lengthscale", "a": "alpha", "d": "dim", "m": "order"}


def test_values_match_high_precision_reference(data_dir):
    reference = json.loads((data_dir.parent / "kernel_reference.json").read_text())
    for case in reference["cases"]:
        settings = {REFERENCE_NAMES.get(name, name): v for name, v in case["params"].items()}
        kernel = REFERENCE_FAMILIES[case["kernel"]](**settings)
        assert kernel.profile(reference["r"]) == pytest.approx(case["k"], abs=1e-12), kernel
        for dim, values in case.get("S", {}).items():
            expected = [np.inf if value is None else value for value in values]
            found = kernel.spectral_density(reference["omega"], dim=int(dim))
            assert found == pytest.approx(expected, rel=1e-10, abs=0), (kernel, dim)
        for product in case.get("product", []):
            lag = np.array([product["lag"]])
            assert kernel(lag, 0 * lag).item() == pytest.approx(product["k"], abs=1e-12)
        for dim, mass in case.get("atom_mass", {}).items():
            frequencies, found = kernel.spectral_atoms(int(dim))
            assert found == pytest.approx(mass)
            assert np.diff(frequencies) == pytest.approx(case["atom_spacing"])


@pytest.mark.parametrize("kernel", RADIAL, ids=repr)
@pytest.mark.parametrize(("dim", "w"), [(1, 3.0), (2, 19.0), (5, 19.0)])
def test_density_is_the_hankel_transform_of_the_profile(kernel, dim, w):
    def integrand(r):
        return kernel.profile(r) * r ** (dim / 2) * jv(dim / 2 - 1, w * r)

    integral = quad(integrand, 0, 12, points=[2], limit=400, epsabs=1e-13)[0]
    expected = (2 * np.pi) ** (dim / 2) * w ** (1 - dim / 2) * integral
    assert kernel.spectral_density(w, dim) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kernel", ALL, ids=repr)
@pytest.mark.parametrize("dim", [1, 2, 3, 6, 12])
def test_gram_matrices_are_positive_semi_definite(kernel, dim):
    gram = kernel(np.random.default_rng(dim).random((80, dim)))
    assert np.diag(gram) == pytest.approx(1)
    assert np.linalg.eigvalsh(gram).min() > -1e-10


@pytest.mark.parametrize(
    "kernel", [Matern(1.2), GammaExponential(0.7), PiecewisePolynomial(2, dim=3)], ids=repr
)
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_spectral_tail_matches_decay_exponent(kernel, dim):
    # Envelopes, since a piecewise polynomial's spectrum oscillates for ever.
    near, far = (kernel.spectral_density(w + np.arange(0, 7, 0.25), dim).max() for w in (1e4, 1e5))
    assert np.log10(near / far) == pytest.approx(kernel.regularity(dim).decay, abs=0.02)


def test_gamma_exponential_tail_has_the_known_constant():
    g, w = 1.5, 1e6
    expected = 2 * gamma(1 + g) * np.sin(np.pi * g / 2) * w ** -(g + 1)
    assert GammaExponential(g).spectral_density(w) == pytest.approx(expected, rel=1e-6, abs=0)


def test_high_orders_approach_the_squared_exponential():
    r = np.array([0, 1e-9, 0.01, 1, 3])
    limit = SquaredExponential()
    for kernel in Matern(nu=900), RationalQuadratic(alpha=900):
        assert kernel.profile(r) == pytest.approx(limit.profile(r), abs=1e-3)
        assert kernel.spectral_density(r) == pytest.approx(limit.spectral_density(r), abs=5e-3)


def test_dirichlet_density_vanishes_off_its_lattice():
    density = Dirichlet(order=2, lengthscale=0.5).spectral_density([0, 1, 4, 6])
    assert density.tolist() == [np.inf, 0, np.inf, 0]


@pytest.mark.parametrize("kernel", ALL, ids=repr)
def test_serialization_round_trip(kernel):
    assert loads(dumps(kernel)) == kernel


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: Matern(nu=0), "nu"),
        (lambda: Matern(nu=np.nan), "nu"),
        (lambda: Matern(lengthscale=-1), "lengthscale"),
        (lambda: SquaredExponential(lengthscale=np.inf), "lengthscale"),
        (lambda: RationalQuadratic(alpha="2"), "alpha"),
        (lambda: GammaExponential(gamma=2.1), "gamma"),
        (lambda: PiecewisePolynomial(q=1.5), "q"),
        (lambda: PiecewisePolynomial(dim=1)(np.zeros((3, 2))), "dim=2"),
        (lambda: PiecewisePolynomial(dim=2).regularity(3), "dim=3"),
        (lambda: Dirichlet(order=-1), "order"),
        (lambda: Matern().spectral_density(1.0, dim=0), "dim"),
        (lambda: Matern()(np.zeros((3, 2)), np.zeros((3, 1))), "columns"),
        (lambda: Matern()([np.nan]), "X"),
        (lambda: Matern(nu=0.5).holder_constant(1), "order"),
    ],
)
def test_invalid_argument_is_named_in_error(call, name):
    with pytest.raises(ValueError, match=name):
        call()
