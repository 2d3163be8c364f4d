"""From the arguments of `Optimizer` to a constrained space and a list of outcomes."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from kernelbandits.optimize.constraints import LinearConstraint, parse_constraint
from kernelbandits.optimize.outcomes import Outcome, create_outcomes
from kernelbandits.optimize.spaces.candidates import Candidates
from kernelbandits.optimize.spaces.space import Space, Totals
from kernelbandits.tables.names import format_names


def define_problem(
    parameters: Any,
    candidates: Any,
    totals: Totals | None,
    objectives: Any,
    constraints: Iterable[str | LinearConstraint] | None,
    minimize: bool,
) -> tuple[Space, list[Outcome]]:
    if (parameters is None) == (candidates is None) or (totals and parameters is None):
        raise ValueError("give either a space, with any totals, or a table of candidates")
    if minimize and objectives is not None:
        raise ValueError("give either minimize or objectives, where 'min' has that effect")
    space = Candidates(candidates) if parameters is None else Space(parameters, totals)
    objective_names = list(objectives) if isinstance(objectives, Mapping) else []
    if shared_names := [name for name in objective_names if name in space.names]:
        raise ValueError(f"{format_names(shared_names)} cannot be both a setting and an objective")

    spellings = {str(name): name for name in [*space.names, *objective_names]}
    if not space.is_named:
        spellings = {
            form.format(i): i for i in space.names for form in ("x{}", "x[{}]")
        } | spellings
    texts = [constraints] if isinstance(constraints, str) else constraints or ()
    setting_constraints: list[LinearConstraint] = []
    outcome_bounds: list[LinearConstraint] = []
    parsed = (
        [t] if isinstance(t, LinearConstraint) else parse_constraint(t, spellings) for t in texts
    )
    for constraint in chain.from_iterable(parsed):
        other_names = [name for name in constraint.coefficients if name not in space.names]
        if other_names and (objectives is None or len(constraint.coefficients) > 1):
            raise ValueError(
                f"constraint {constraint.text!r}: {other_names[0]!r} is not among the settings "
                f"{format_names(space.names)}; an outcome is bounded alone, and needs objectives"
            )
        (outcome_bounds if other_names else setting_constraints).append(constraint)
    if setting_constraints:
        space.add_constraints(setting_constraints)
    if objectives is None:
        return space, [Outcome(None, -1.0 if minimize else 1.0)]
    return space, create_outcomes(objectives, outcome_bounds)
