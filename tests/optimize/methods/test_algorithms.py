"""The properties on which each algorithm's proof rests."""

import numpy as np
import pytest
from scipy.optimize import brentq

import kernelbandits as kb
from kernelbandits.kernels import Matern, SquaredExponential
from kernelbandits.optimize.grids import create_low_discrepancy_grid
from kernelbandits.optimize.methods.bpe import Bpe
from kernelbandits.optimize.methods.gp_threds import GpThreds
from kernelbandits.optimize.methods.gp_ucb import GpUcb
from kernelbandits.optimize.methods.lp_gp_ucb import LpGpUcb
from kernelbandits.optimize.methods.polynomials import compute_reproducing_weights
from kernelbandits.optimize.methods.rips import compute_catoni_mean, compute_optimal_design
from kernelbandits.optimize.methods.rule import Setting
from kernelbandits.optimize.methods.sup_kernel_ucb import SupKernelUcb
from kernelbandits.optimize.methods.ucb_meta import UcbMeta

KERNEL = Matern(2.5, lengthscale=0.2)


def create_rule(rule, dim=1, n=1000, R=0.1, c=1.0, kernel=KERNEL):
    return rule(
        Setting(kernel, create_low_discrepancy_grid(64, dim), n, B=1.0, R=R, c=c),
        np.random.default_rng(0),
    )


def create_unit_norm_function(seed, dim=1):
    rng = np.random.default_rng(seed)
    centers, weights = rng.random((8, dim)), rng.normal(size=8)
    weights /= np.sqrt(weights @ KERNEL(centers) @ weights)
    return lambda points: KERNEL(np.atleast_2d(points), centers) @ weights


def run_steps(rule, f, count, seed=0):
    """Run the rule, yielding each point and its metadata after `observe`."""
    for error in np.random.default_rng(seed).normal(0, rule.setting.R, count):
        point, proposal_metadata = rule.propose(rule.setting.grid[:0])
        rule.observe(point, f(point).item() + error, proposal_metadata)
        yield point, proposal_metadata


def test_gp_ucb_bounds_hold_uniformly_and_scaled_bounds_fail():
    worst = []
    for seed in range(20):
        rule, f = create_rule(GpUcb), create_unit_norm_function(seed)
        posterior, truth = rule.posterior, f(rule.setting.grid)
        ratios = [
            np.abs(truth - posterior.grid_mean)
            / (rule.setting.compute_anytime_beta(posterior) * posterior.grid_sd)
            for _ in run_steps(rule, f, 60, seed)
        ]
        worst.append(np.max(ratios))
    assert np.mean(np.array(worst) <= 1) >= 0.95
    assert np.mean(np.array(worst) <= 0.2) < 0.95


def test_gp_ucb_information_gain_matches_cholesky_pivots():
    rule = create_rule(GpUcb)
    points = np.array([point for point, _ in run_steps(rule, create_unit_norm_function(0), 40)])
    # The Cholesky factor's squared diagonal is each step's predictive variance plus the ridge.
    pivots = np.linalg.cholesky(KERNEL(points) + 0.01 * np.eye(40)).diagonal()
    assert rule.posterior.information_gain == pytest.approx(np.log(pivots**2 / 0.01).sum() / 2)


def test_sup_kernel_ucb_levels_have_disjoint_data():
    rule, levels = create_rule(SupKernelUcb, c=0.3), []
    for _, level in run_steps(rule, create_unit_norm_function(0), 300):
        levels.append(level)
        rule.observe(np.array([0.5]), 9.0, None)
        assert rule.posterior.counts.sum() == levels.count(rule.level)
    assert rule.level >= 3


@pytest.mark.parametrize(("rule", "first"), [(SupKernelUcb, 1), (Bpe, 0)])
def test_design_within_phase_is_independent_of_results(rule, first):
    one, other = (
        list(run_steps(create_rule(rule, c=0.3), create_unit_norm_function(seed), 150))
        for seed in (0, 1)
    )
    within = sum(proposal_metadata == first for _, proposal_metadata in one)
    assert 5 < within < 150
    assert np.array_equal([x for x, _ in one[:within]], [x for x, _ in other[:within]])
    assert not np.array_equal([x for x, _ in one], [x for x, _ in other])


def test_bpe_batches():
    batches = [
        batch for _, batch in run_steps(create_rule(Bpe), create_unit_norm_function(0), 1000)
    ]
    assert np.bincount(batches).tolist() == [32, 179, 424, 365]


@pytest.mark.parametrize("dim", [1, 2])
def test_ucb_meta_samples_each_bin_and_bounds_polynomial(dim):
    def f(points):
        return 0.5 - ((np.atleast_2d(points) - 0.4) ** 2).sum(axis=1)

    rule = create_rule(UcbMeta, dim)
    rule.epsilon, bins = 0.0, len(rule.corners)
    truth = np.array([f((corner + rule.offsets) / rule.m) for corner in rule.corners])
    played = []
    for point, _ in run_steps(rule, f, 300):
        played.append(tuple(np.minimum(np.floor(point * rule.m), rule.m - 1)))
        assert (rule.upper_bounds >= truth).all()
    assert bins > 1 and len(set(played[:bins])) == bins
    assert (rule.upper_bounds - truth).min() < rule.setting.B  # the bound is not vacuous


def test_ucb_meta_assigns_unrequested_result_to_its_bin():
    rule = create_rule(UcbMeta, dim=2)
    rule.observe(np.array([1.0, 0.0]), 1.0, None)
    assert rule.corners[rule.counts.sum(axis=1) == 1].tolist() == [[rule.m - 1, 0]]


def test_weights_reproduce_polynomials_at_full_rank():
    def f(x):
        return 1 + x[:, 0] - 3 * x[:, 0] * x[:, 1] + x[:, 1] ** 2

    points, targets = np.split(np.random.default_rng(0).random((25, 2)), [20])
    assert compute_reproducing_weights(points, targets, alpha=2.5) @ f(points) == pytest.approx(
        f(targets)
    )
    assert compute_reproducing_weights(points, targets, alpha=2) @ f(points) != pytest.approx(
        f(targets)
    )
    assert compute_reproducing_weights(points[:, [0, 0]], targets, alpha=2.5) is None


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("rho0", [0.001, 2.0], ids=["halving", "polynomial"])
def test_lp_gp_ucb_cells_partition_domain_and_data(dim, rho0):
    rule = create_rule(LpGpUcb, dim, n=200, c=0.35)
    rule.rho0 = rho0
    list(run_steps(rule, create_unit_norm_function(0, dim), 150))
    probes = np.random.default_rng(0).random((500, dim))
    assert len(rule.cells) > 2**dim
    assert (sum(cell.contains(probes) for cell in rule.cells) == 1).all()
    assert sum(cell.side**dim for cell in rule.cells) == pytest.approx(1)
    assert sum(len(cell.results) for cell in rule.cells) == 150


@pytest.mark.parametrize("dim", [1, 2])
def test_gp_threds_cells_are_nested_and_contain_maximizer(dim):
    peak = np.array([0.3, 0.8])[:dim]
    rule = create_rule(GpThreds, dim, R=0.01)
    parents, side = np.array(rule.active_corners), rule.side
    for _ in run_steps(rule, lambda x: KERNEL(x[None], peak[None]), 500):
        corners = np.array(rule.active_corners)
        inside = (corners[:, None] >= parents) & (corners[:, None] + rule.side <= parents + side)
        assert inside.all(axis=2).any(axis=1).all()
        assert ((corners <= peak) & (peak <= corners + rule.side)).all(axis=1).any()
        parents, side = corners, rule.side
    assert rule.depth >= 3


def test_rips_design_lowers_variance_and_scores_match_expectation():
    grid, rng = np.r_[0, 0.3, np.linspace(0.7, 1, 10)][:, None], np.random.default_rng(0)
    K, f = KERNEL(grid), create_unit_norm_function(0)(grid)
    p, G = compute_optimal_design(K, rho=0.001)
    assert np.allclose(G, K @ np.linalg.inv(p[:, None] * K + 0.001 * np.eye(12)))
    assert G.diagonal().max() < 0.7 * (K @ np.linalg.inv(K / 12 + 0.001 * np.eye(12))).max()

    def mean_score(design):
        drawn = rng.choice(12, 100_000, p=design)
        return (G[:, drawn] * (f[drawn] + rng.normal(0, 0.1, len(drawn)))).mean(axis=1)

    assert mean_score(p) == pytest.approx(G @ (p * f), abs=0.02)
    assert mean_score(np.full(12, 1 / 12)) != pytest.approx(G @ (p * f), abs=0.02)


def test_catoni_mean_has_logarithmic_influence():
    z = np.tile(np.random.default_rng(0).normal(size=100), (3, 1))
    z[:, 0] = 0, 1e4, 1e8
    clean, far, farther = compute_catoni_mean(z, scale=0.5)
    assert 0 < farther - far < 2 * (far - clean) < 1

    def total(W):
        u = 0.5 * (z[1] - W)
        return np.sum(np.sign(u) * np.log(1 + np.abs(u) + u**2 / 2))

    assert far == pytest.approx(brentq(total, -5, 5))


@pytest.mark.parametrize(
    ("kernel", "alpha"), [(Matern(0.5), 0.5), (Matern(1), 0.95), (SquaredExponential(), 3)]
)
def test_holder_order_is_derived_from_kernel(kernel, alpha):
    assert create_rule(UcbMeta, kernel=kernel).alpha == alpha


def test_theoretical_width_explores_more_than_default():
    def reward(**settings):
        f, known = create_unit_norm_function(0), {"kernel": KERNEL, "norm": 1, "noise": 0.1}
        result = kb.maximize(f, [(0, 1)], 150, seed=0, method="bpe", **known, **settings)
        return sum(trial.value for trial in result.history)

    assert reward(width=1) < reward() - 5


@pytest.mark.parametrize("known", [{}, {"norm": 1, "noise": 0.1}], ids=["pilot", "stated"])
@pytest.mark.parametrize("batch_count", [2, 3, 7])
def test_bpe_runs_fixed_number_of_batches(batch_count, known):
    optimizer = kb.Optimizer([(0, 1)], "bpe", 60, 0, batch_count=batch_count, **known)
    sizes, f = optimizer.batch_sizes, create_unit_norm_function(0)
    assert (len(sizes), sum(sizes)) == (batch_count, 60) and min(sizes) >= 1
    for index, size in enumerate(sizes, int(bool(known))):
        for x in [optimizer.ask() for _ in range(size)]:
            optimizer.tell(x, f(x).item())
        assert optimizer._method.rule.batch_index == index


@pytest.mark.parametrize("dim", [1, 4])
def test_ucb_meta_bias_bounds_variation_within_bin(dim):
    kernel = Matern(0.5, lengthscale=0.4)
    rule = create_rule(UcbMeta, dim, kernel=kernel)
    # The largest difference of a unit-norm function between a bin's center and its corner.
    variation = np.sqrt(2 - 2 * kernel.profile(np.sqrt(dim) / (2 * rule.m)))
    assert variation <= rule.epsilon < 1.3 * variation


def test_lp_gp_ucb_takes_stated_smoothness_and_confidence():
    stated = {"holder_order": 4.5, "holder_constant": 6, "delta": 0.01, "norm": 2, "noise": 0.1}
    rule = kb.Optimizer([(0, 1)], "lp-gp-ucb", 20, 0, **stated)._method.rule
    assert (rule.alpha, rule.alpha1, rule.L, rule.setting.delta) == (4.5, 1, 3, 0.01)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("lp-gp-ucb", {"holder_order": 4}, "needs a holder_constant"),
        ("lp-gp-ucb", {"delta": 2}, "delta"),
        ("gp-ucb", {"batch_count": 3}, "takes no batch_count"),
        ("bpe", {"batch_count": 1}, "pilot study"),
        ("bpe", {"objectives": {"a": "max", "b": "min"}}, "one objective"),
    ],
)
def test_invalid_rule_options_raise(method, options, message):
    with pytest.raises(ValueError, match=message):
        kb.Optimizer([(0, 1)], method, 50, **options)
