"""Between objects and the manifest's JSON nodes.

A JSON scalar stands for itself. Any other value is a list that starts with a tag. A mutable value
has a reference number after its tag, and each later occurrence of it is `["same", number]`.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from importlib import import_module
from typing import Any

import numpy as np

from kernelbandits._internal.locks import create_blank_instance
from kernelbandits._internal.randomness import UnseededGenerator
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.storage.container import Tensors
from kernelbandits.storage.fields import get_fields, validate_fields
from kernelbandits.storage.registry import (
    REGISTRATIONS_BY_CLASS,
    Registration,
    find_declared_base,
    find_registration,
)

_JSON_SCALARS = frozenset([type(None), bool, int, float, str])
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


@dataclass(eq=False)
class Instance:
    """An object as plain data, which is encoded as the object would be. Converters return these.

    `state` is a dict of fields for a class that declares them, and a member's name for an enum.
    """

    name: str
    state: Any


class Encoder:
    def __init__(self) -> None:
        self.tensors: Tensors = {}
        # Each value is kept alive, so that its id is not reused.
        self._references: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in _JSON_SCALARS:
            return value
        if isinstance(value, np.generic):
            return ["scalar", self._encode_array(np.asarray(value))]
        if value_type is bytes:
            return ["bytes", value.hex()]
        if value_type is tuple:
            return ["tuple", self._encode_items(value)]
        if id(value) in self._references:
            return ["same", self._references[id(value)][0]]
        number = len(self._references)
        self._references[id(value)] = number, value
        tag, *content = self._encode_shared(value)
        return [tag, number, *content]

    def _encode_shared(self, value: Any) -> list[Any]:
        value_type = type(value)
        if registration := REGISTRATIONS_BY_CLASS.get(value_type):
            return self._encode_object(registration, _get_state(registration, value))
        if value_type is Instance:
            return self._encode_object(find_registration(value.name), value.state)
        if value_type is list:
            return ["list", self._encode_items(value)]
        if value_type is set:
            return ["set", self._encode_items(sorted(value, key=repr))]
        if value_type is dict:
            return ["dict", self._encode_items(value), self._encode_items(value.values())]
        if isinstance(value, np.ndarray):
            return ["array", self._encode_array(value)]
        if value_type is np.random.Generator:
            return ["generator", self.encode(value.bit_generator.state)]
        if value_type is UnseededGenerator:
            return ["generator", None]
        sparse = sys.modules.get("scipy.sparse")
        if sparse and value_type in (sparse.csr_array, sparse.csr_matrix):
            parts = self._encode_items([value.data, value.indices, value.indptr])
            return [value_type.__name__, parts, value.shape]
        raise TypeError(
            f"cannot save a {value_type.__module__}.{value_type.__qualname__}: it is not storable"
        )

    def _encode_object(self, registration: Registration, state: Any) -> list[Any]:
        name, cls, version, state_class = registration
        if issubclass(cls, Enum):
            return ["member", name, state]
        if version is None:
            base = find_declared_base(cls)
            return ["object", name, base and base.version, self.encode(state)]
        declared = get_fields(state_class)
        fields = {key: self.encode(item) for key, item in state.items() if key in declared}
        extras = {key: self.encode(item) for key, item in state.items() if key not in declared}
        return ["state", name, version, fields, extras]

    def _encode_items(self, values: Iterable[Any]) -> list[Any]:
        return [self.encode(value) for value in values]

    def _encode_array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind in "OU":
            items = self._encode_items(array.ravel().tolist())
            return {"items": items, "dtype": array.dtype.str, "shape": array.shape}
        if array.dtype.kind not in "biuf":
            raise TypeError(f"cannot save an array of {array.dtype}")
        is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        name = str(len(self.tensors))
        self.tensors[name] = np.asarray(
            array.T if is_fortran else array, array.dtype.newbyteorder("<"), order="C"
        )
        return {"tensor": name, "transposed": is_fortran}


def _get_state(registration: Registration, value: Any) -> Any:
    _, cls, version, state_class = registration
    if hasattr(value, "prepare_state"):
        value.prepare_state()
    if isinstance(value, Enum):
        return value.name
    if version is None:
        return tuple(value) if isinstance(value, tuple) else value.__getstate__()
    state = value if state_class is cls else value.to_state()
    # Attributes that a user has set are kept. One that overrides a class attribute is a cache.
    attributes = getattr(state, "__dict__", {}).items()
    extras = {name: item for name, item in attributes if not hasattr(state_class, name)}
    return {name: getattr(state, name) for name in get_fields(state_class)} | extras


class ValueDecoder:
    """Decodes the nodes that all formats share. A subclass decodes instances of classes."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._references: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        if type(node) in _JSON_SCALARS:
            return node
        references = self._references
        match node:
            case ["same", number]:
                pass
            case ["array", number, array]:
                references[number] = self._decode_array(array)
            case ["tuple", items]:
                return tuple(self._decode_items(items))
            case ["scalar", array]:
                return self._decode_array(array)[()]
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["list", number, items]:
                references[number] = []  # registered first, as its items may refer to it
                references[number].extend(self._decode_items(items))
            case ["set", number, items]:
                references[number] = set(self._decode_items(items))
            case ["dict", number, keys, items]:
                references[number] = {}
                pairs = zip(self._decode_items(keys), self._decode_items(items), strict=True)
                references[number].update(pairs)
            case ["generator", number, state]:
                references[number] = _create_generator(self.decode(state))
            case ["csr_array" | "csr_matrix" as class_name, number, parts, shape]:
                matrix_class = getattr(import_module("scipy.sparse"), class_name)
                matrix = matrix_class(tuple(self._decode_items(parts)), shape=tuple(shape))
                matrix.check_format(full_check=True)
                references[number] = matrix
            case _:
                return self._decode_instance(node)
        return references[number]

    def _decode_instance(self, node: Any) -> Any:
        raise ValueError(f"it holds an unknown kind of value: {node!r:.60}")

    def _decode_items(self, nodes: list[Any]) -> list[Any]:
        return [self.decode(node) for node in nodes]

    def _decode_array(self, node: dict[str, Any]) -> np.ndarray:
        if "items" in node:
            return np.fromiter(self._decode_items(node["items"]), node["dtype"]).reshape(
                node["shape"]
            )
        array = self._tensors[node["tensor"]].copy()
        return array.T if node["transposed"] else array


class Decoder(ValueDecoder):
    """The inverse of `Encoder`. It validates every declared state before any code uses it."""

    def _decode_instance(self, node: Any) -> Any:
        match node:
            case ["state", number, name, int(version), dict(fields), dict(extras)]:
                self._decode_declared(number, find_registration(name), version, fields, extras)
            case ["member", number, name, member]:
                self._references[number] = find_registration(name).cls.__members__[member]
            case ["object", number, name, base_version, state]:
                self._decode_undeclared(number, find_registration(name), base_version, state)
            case _:
                return super()._decode_instance(node)
        return self._references[number]

    def _decode_declared(
        self,
        number: int,
        registration: Registration,
        version: int,
        field_nodes: dict[str, Any],
        extra_nodes: dict[str, Any],
    ) -> None:
        name, cls, _, state_class = registration
        _check_version(registration, version)
        if not issubclass(cls, tuple):
            self._references[number] = create_blank_instance(cls)  # its state may refer to it
        fields = {key: self.decode(node) for key, node in field_nodes.items()}
        extras = {key: self.decode(node) for key, node in extra_nodes.items()}
        with prefix_errors(f"its {name!r} is invalid"):
            validate_fields(state_class, fields)
            if issubclass(cls, tuple) or state_class is not cls:
                state = state_class(**fields, **extras)
            else:
                if reserved := [key for key in extras if key in fields or hasattr(cls, key)]:
                    raise ValueError(f"unknown fields {reserved}")
                state = self._references[number]
                _set_attributes(state, fields | extras)
            _validate_state(state)
            if state_class is cls:
                self._references[number] = state
            else:
                self._references[number].restore_state(state)

    def _decode_undeclared(
        self, number: int, registration: Registration, base_version: int | None, node: Any
    ) -> None:
        name, cls, version, _ = registration
        if version is not None:
            raise ValueError(f"its {name!r} lacks the declared fields")
        if issubclass(cls, tuple):
            self._references[number] = cls._make(self.decode(node))
            return
        instance = self._references[number] = create_blank_instance(cls)
        state = self.decode(node)
        if hasattr(instance, "__setstate__"):
            instance.__setstate__(state)
        else:
            # The default state is a dict, None if that is empty, or with __slots__ a pair of those.
            for attributes in state if isinstance(state, tuple) else (state,):
                _set_attributes(instance, attributes or {})
        if base := find_declared_base(cls):
            _check_version(base, base_version)
            with prefix_errors(f"its {name!r} is invalid"):
                fields = {key: getattr(instance, key) for key in get_fields(base.cls)}
                validate_fields(base.cls, fields)
                _validate_state(instance)


def _check_version(registration: Registration, version: int | None) -> None:
    if version != registration.version:
        raise ValueError(
            f"it holds version {version} of {registration.name!r}, and this release reads version "
            f"{registration.version}: upgrade kernelbandits"
        )


def _validate_state(state: Any) -> None:
    if hasattr(state, "validate_state"):
        state.validate_state()


def _set_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)  # also on a frozen dataclass


def _create_generator(state: dict[str, Any] | None) -> np.random.Generator:
    if state is None:
        return UnseededGenerator()
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"it holds an unknown random generator: {state['bit_generator']!r}")
    # NumPy does not check these offsets into a generator's buffer.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("it holds a random generator whose position is out of range")
    bit_generator = getattr(np.random, state["bit_generator"])()
    bit_generator.state = state
    return np.random.Generator(bit_generator)
