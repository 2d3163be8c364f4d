"""Every name that the manual of a release has shown is still there."""

from pkgutil import resolve_name

import pytest

POLICY_MEMBERS = """add_arm add_columns arms choose choose_many explain fresh importance learn
    learn_batches learn_many predict probabilities remove_arm reseed save selected_features"""

NAMES_BY_PARENT = {
    "": """AdaptiveSparkle Choice Integer Log Optimizer OptunaSampler Policy Real Sparkle
        SparseAdditiveRegressor evaluate load maximize minimize simulate""",
    ".Policy": POLICY_MEMBERS,
    ".AdaptiveSparkle": "curve noise refit",
    ".baselines": "KernelRidgeBandit KnnUcb LassoBandit LinUcb Uniform",
    ".datasets": "kuairec warfarin",
    ".Optimizer": "ask cancel exhausted history noise pending predict recommend reserve save tell",
    ".Sparkle": "candidates schedule",
    ".SparseAdditiveRegressor": "curve fit importance predict selected_features",
    ".evaluation.off_policy": "TrainingRowsError UnsupportedEstimateWarning evaluate_batches",
    ".evaluation.problems": "sines",
    ".evaluation.simulation": "sweep",
    ".kernels": """Dirichlet GammaExponential Kernel Matern PiecewisePolynomial RationalQuadratic
        SquaredExponential""",
    ".kernels.Kernel": "_density _profile _spectrum check_dim profile regularity spectral_density",
    ".optimize.methods.calibrated": "RULES",
    ".optimize.methods.rule.Rule": "observe propose",
    ".report.plots": "plot_curves plot_evaluation plot_influence plot_shares",
    ".reproduce.sparkle": "run",
    ".report.page": "write_page",
    ".report.regret": "plot_regret",
    ".storage": "storable",
    ".tables.reader": "read_batches read_table",
    ".tables.schema": "Schema",
}


@pytest.mark.parametrize(
    "path",
    [
        f"kernelbandits{parent}.{name}"
        for parent, names in NAMES_BY_PARENT.items()
        for name in names.split()
    ],
)
def test_documented_name_resolves(path):
    assert resolve_name(path) is not None
