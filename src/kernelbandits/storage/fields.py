"""Checking a loaded state against the annotations of its fields.

Compiled code has no bounds checks, so every size and index that reaches it is checked here, or in
the `validate_state` method of the class that declares the field.
"""

import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Literal, TypeAliasType, get_args, get_origin

import numpy as np

type _Sizes = dict[str, int]
type _Predicate = Callable[[Any, _Sizes], bool]

# Users may pass NumPy scalars, or an integer for a float, and constructors store them as given.
_SCALAR_TYPES: dict[Any, Any] = {
    bool: (int, np.bool_, Integral),
    int: (int, Integral),
    float: (float, Real),
    None: types.NoneType,
}


class Shape:
    """The shape of an array, or the length of a list.

    A dimension is a number, None for any size, or a name with an optional offset, such as
    `"column_count + 1"`. A name has one value throughout a state: that of the integer field with
    this name, or else that of its first use.
    """

    def __init__(self, *dimensions: int | str | None) -> None:
        self.dimensions = dimensions

    def __repr__(self) -> str:
        return f"Shape({', '.join(map(repr, self.dimensions))})"

    def __call__(self, value: Any, sizes: _Sizes) -> bool:
        shape = value.shape if hasattr(value, "shape") else (len(value),)
        if len(shape) != len(self.dimensions):
            return False
        for size, expected in zip(shape, self.dimensions, strict=True):
            if isinstance(expected, str):
                name, offset = _parse_size(expected)
                expected = sizes.setdefault(name, size - offset) + offset if size >= offset else -1
            if expected is not None and size != expected:
                return False
        return True


@dataclass(frozen=True)
class Range:
    """`start <= value < stop` for a number, or for each item of an array. NaN fails.

    `stop` may be a size that an earlier field defines; see `Shape`.
    """

    start: float = 0
    stop: float | str = np.inf

    def __call__(self, value: Any, sizes: _Sizes) -> bool:
        stop = self.stop
        if isinstance(stop, str):
            name, offset = _parse_size(stop)
            stop = sizes[name] + offset
        if isinstance(value, np.ndarray):
            return not value.size or bool(self.start <= value.min() and value.max() < stop)
        return bool(self.start <= value < stop)


def check_state(condition: object, requirement: str) -> None:
    """For `validate_state` methods: reject the file unless `condition` holds."""
    if not condition:
        raise ValueError(requirement)


@cache
def get_fields(state_class: type) -> dict[str, Any]:
    """The annotated attributes of a class and its bases, without class variables."""
    hints = typing.get_type_hints(state_class, include_extras=True)
    return {name: hint for name, hint in hints.items() if ClassVar not in (hint, get_origin(hint))}


def validate_fields(state_class: type, values: Mapping[str, Any]) -> None:
    predicates = _compile_fields(state_class)
    if values.keys() != predicates.keys():
        missing, unknown = predicates.keys() - values.keys(), values.keys() - predicates.keys()
        raise ValueError(f"missing fields {sorted(missing)}, unknown fields {sorted(unknown)}")
    sizes = {name: int(value) for name, value in values.items() if isinstance(value, int)}
    for name, predicate in predicates.items():
        if not predicate(value := values[name], sizes):
            actual = (
                f"{value.dtype} of shape {value.shape}"
                if isinstance(value, np.ndarray)
                else f"a {type(value).__name__}"
            )
            expected = get_fields(state_class)[name]
            raise ValueError(f"field {name!r} ({actual}) does not match {expected}")


@cache
def _parse_size(expression: str) -> tuple[str, int]:
    name, _, offset = expression.partition(" + ")
    return name, int(offset or 0)


@cache
def _compile_fields(state_class: type) -> dict[str, _Predicate]:
    return {name: _compile_hint(hint) for name, hint in get_fields(state_class).items()}


def _compile_hint(hint: Any) -> _Predicate:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value, sizes: True
    if isinstance(hint, TypeAliasType):
        return _compile_hint(hint.__value__)
    if isinstance(origin, TypeAliasType):  # such as `numpy.typing.NDArray[np.int64]`
        return _compile_hint(origin.__value__[arguments])
    if origin is Annotated:
        conditions = [_compile_hint(arguments[0]), *arguments[1:]]
        return lambda value, sizes: all(condition(value, sizes) for condition in conditions)
    if origin is types.UnionType:
        options = [*map(_compile_hint, arguments)]
        return lambda value, sizes: any(option(value, sizes) for option in options)
    if origin is Literal:
        return lambda value, sizes: isinstance(value, str | int) and value in arguments
    if origin is np.ndarray:
        (scalar_type,) = get_args(arguments[1])
        return lambda value, sizes: (
            isinstance(value, np.ndarray) and issubclass(value.dtype.type, scalar_type)
        )
    if origin is dict:
        return partial(_matches_dict, _compile_hint(arguments[0]), _compile_hint(arguments[1]))
    if origin in (list, set) or (origin is tuple and arguments[-1] is ...):
        return partial(_matches_collection, origin, _compile_hint(arguments[0]))
    if origin is tuple:
        return partial(_matches_tuple, [*map(_compile_hint, arguments)])
    accepted = _SCALAR_TYPES.get(hint, origin or hint)
    return lambda value, sizes: isinstance(value, accepted)


def _matches_dict(is_key: _Predicate, is_item: _Predicate, value: Any, sizes: _Sizes) -> bool:
    return isinstance(value, dict) and all(
        is_key(key, sizes) and is_item(item, sizes) for key, item in value.items()
    )


def _matches_collection(container: Any, is_item: _Predicate, value: Any, sizes: _Sizes) -> bool:
    return isinstance(value, container) and all(is_item(item, sizes) for item in value)


def _matches_tuple(predicates: list[_Predicate], value: Any, sizes: _Sizes) -> bool:
    return (
        isinstance(value, tuple)
        and len(value) == len(predicates)
        and all(is_item(item, sizes) for is_item, item in zip(predicates, value, strict=True))
    )
