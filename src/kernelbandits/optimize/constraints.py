"""Linear constraints and their text form. Text is parsed into coefficients and never evaluated."""

import ast
import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.storage import storable

MAX_TEXT_LENGTH = 10_000

_COMPARATOR = re.compile(r"(<=|>=|==|<|>|=)")
_ASCII_OPERATORS = str.maketrans({"≤": "<=", "≥": ">=", "\u2212": "-", "\u00d7": "*"})
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RELATIVE_TOLERANCE = 1e-12  # covers the rounding error of a sum such as 0.1 + 0.2

type _Expression = dict[int | None, float]  # coefficients by variable index; None is the constant


@storable("linear-constraint", version=1)
class LinearConstraint(NamedTuple):
    """`low <= sum(coefficient * value) <= high`, without equality if `is_strict`."""

    text: str
    coefficients: dict[Any, float]
    low: float
    high: float
    is_strict: bool = False

    def is_satisfied(self, values: Mapping[Any, Any]) -> Any:
        """Test a mapping of names to numbers, or to arrays. NaN satisfies no constraint."""
        terms = [coefficient * values[name] for name, coefficient in self.coefficients.items()]
        total, tolerance = sum(terms), _RELATIVE_TOLERANCE * sum(map(abs, terms))
        if self.is_strict:
            return (self.low + tolerance < total) & (total < self.high - tolerance)
        return (self.low - tolerance <= total) & (total <= self.high + tolerance)


def parse_constraint(text: str, names: Mapping[str, Any]) -> list[LinearConstraint]:
    """One constraint for each comparison in `text`.

    `names` maps known spellings, which may hold any characters, to variables. Any other run of
    words, and any text in backquotes, is a variable of that name.

    >>> parse_constraint("flow-rate <= 2 * (base + 1)", {"flow-rate": "flow"})[0][1:4]
    ({'flow': 1.0, 'base': -2.0}, -inf, 2.0)
    """
    if not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH:
        raise ValueError(
            f"a constraint is a string of at most {MAX_TEXT_LENGTH:,} characters, not {text!r:.60}"
        )
    with prefix_errors(f"constraint {text!r:.200}"):
        source, variables = _replace_names(text, names)
        parts = _COMPARATOR.split(source.translate(_ASCII_OPERATORS))
        if len(parts) < 3:
            raise ValueError("expected a comparison with <=, >=, <, > or =")
        constraints = []
        sides = pairwise(map(_parse_expression, parts[::2]))
        for comparator, (left, right) in zip(parts[1::2], sides, strict=True):
            difference = _add_scaled(left, right, -1)
            if not all(map(math.isfinite, difference.values())):
                raise ValueError("its numbers must be finite")
            bound = 0.0 - difference.get(None, 0.0)
            coefficients = {variables[i]: c for i, c in difference.items() if i is not None and c}
            if not coefficients:
                raise ValueError("a comparison must depend on a setting or an outcome")
            low = -math.inf if "<" in comparator else bound
            high = math.inf if ">" in comparator else bound
            constraints.append(
                LinearConstraint(text, coefficients, low, high, comparator in ("<", ">"))
            )
        return constraints


def _replace_names(text: str, names: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Replace each variable with an identifier that holds its index in the returned list."""
    spellings = sorted((name for name in names if not re.fullmatch(f"{_NUMBER}|", name)), key=len)
    known = "|".join(map(re.escape, reversed(spellings))) or "(?!)"
    token = rf"`([^`]+)`|(?<!\w)({known})(?!\w)|({_NUMBER})|([^\W\d]\w*(?: +\w+)*)"
    variables: list[Any] = []

    def replace_token(match: re.Match[str]) -> str:
        if match[3]:
            return f" {min(float(match[3]), 1e308)!r} "
        name = match[1] or match[2] or match[4]
        if (variable := names.get(name, name)) not in variables:
            variables.append(variable)
        return f" v{variables.index(variable)} "

    return re.sub(token, replace_token, text), variables


def _parse_expression(source: str) -> _Expression:
    try:
        return _collect_terms(ast.parse(source.strip(), mode="eval").body)
    except SyntaxError, RecursionError, MemoryError:
        raise ValueError("expected a linear expression, such as a + 2 * b, on each side") from None


def _collect_terms(node: ast.expr) -> _Expression:
    match node:
        case ast.Constant(value=float(value)):
            return {None: value}
        case ast.Name(id=identifier):
            return {int(identifier[1:]): 1.0}
        case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
            return _add_scaled({}, _collect_terms(operand), -1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=operator):
            left, right = _collect_terms(node.left), _collect_terms(node.right)
            if isinstance(operator, ast.Add | ast.Sub):
                return _add_scaled(left, right, -1 if isinstance(operator, ast.Sub) else 1)
            if isinstance(operator, ast.Mult) and left.keys() == {None}:
                return _add_scaled({}, right, left[None])
            if isinstance(operator, ast.Mult) and right.keys() == {None}:
                return _add_scaled({}, left, right[None])
            if isinstance(operator, ast.Div) and right.keys() == {None} and right[None]:
                return _add_scaled({}, left, 1 / right[None])
    raise ValueError("it is not linear: use +, -, and * or / with a nonzero number")


def _add_scaled(left: _Expression, right: _Expression, factor: float) -> _Expression:
    return left | {key: left.get(key, 0.0) + factor * value for key, value in right.items()}
