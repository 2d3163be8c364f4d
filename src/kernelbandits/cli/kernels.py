"""`kernelbandits kernels`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kernelbandits.cli.printing import print_table

if TYPE_CHECKING:
    from kernelbandits.kernels import Regularity

# The other algorithms share SupKernelUCB's exponent.
_METHODS = ("gp-ucb", "sup-kernel-ucb", "ucb-meta", "lp-gp-ucb")


def kernels(
    dim: Annotated[
        int, typer.Option(metavar="D", min=1, max=1000, help="The number of variables.")
    ] = 1,
) -> None:
    """Print each kernel's smoothness, information gain and regret rates."""
    from kernelbandits import kernels as k
    from kernelbandits.kernels.regularity import MAX_ORDER

    families = {
        **{f"Matern nu={nu}": k.Matern(nu) for nu in (0.5, 1, 1.5, 2.5)},
        "Squared exponential": k.SquaredExponential(),
        "Rational quadratic": k.RationalQuadratic(),
        **{f"Gamma-exponential gamma={g}": k.GammaExponential(g) for g in (0.5, 1.5)},
        **{f"Piecewise polynomial q={q}": k.PiecewisePolynomial(q, dim) for q in (0, 1, 2)},
        "Dirichlet": k.Dirichlet(),
    }
    rates = {name: kernel.regularity(dim) for name, kernel in families.items()}

    print(f"Regularity in dimension {dim}: the spectrum falls as w^-decay\n")
    print_table(
        ["kernel", "decay", "Holder", "Besov", "information gain"],
        (
            [name, *map(_format_number, (r.decay, r.holder, r.besov)), _format_gain(r)]
            for name, r in rates.items()
        ),
    )
    print("\nRegret after n trials grows as n to this power, up to logarithms\n")
    print_table(
        ["kernel", "lower bound", *_METHODS],
        (
            [
                name,
                _format_number(r.lower_bound),
                *(_format_number(r.default_regret[method]) for method in _METHODS),
            ]
            for name, r in rates.items()
        ),
    )
    print("\nbpe, gp-threds and rips have the rate of sup-kernel-ucb.")
    print(f"By default the Holder order is at most {MAX_ORDER}. For smoother kernels, the rate of")
    print("ucb-meta approaches the paper's 0.5 only as holder_order is raised.")
    print("An exponent of 1 is vacuous, - means no known result, and inf is superpolynomial.")


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{round(value, 3):g}"


def _format_gain(rates: Regularity) -> str:
    powers = {"n": rates.information_gain, "log(n)": rates.information_gain_log}
    return " ".join(
        base if power == 1 else f"{base}^{_format_number(power)}"
        for base, power in powers.items()
        if power
    )
