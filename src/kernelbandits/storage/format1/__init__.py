"""Converts a format 1 file to the current format.

Format 1 stored each object as its private attributes, and each named tuple by position. The
converters work on plain data and import no model class. Inner objects are converted first.
"""

from typing import Any

from kernelbandits.storage.codec import Encoder, Instance, ValueDecoder
from kernelbandits.storage.container import Tensors
from kernelbandits.storage.format1 import (
    additive,
    baselines,
    optimizer,
    policies,
    service,
    tables,
)
from kernelbandits.storage.registry import find_declared_base, find_registration

_CONVERTERS = {
    name: converter
    for module in (additive, baselines, optimizer, policies, service, tables)
    for name, converter in module.CONVERTERS.items()
}


def convert_file(root: Any, tensors: Tensors) -> tuple[Any, Tensors]:
    encoder = Encoder()
    return encoder.encode(_Format1Decoder(tensors).decode(root)), encoder.tensors


class _Format1Decoder(ValueDecoder):
    def _decode_instance(self, node: Any) -> Any:
        match node:
            case ["record", name, items]:
                return _convert_instance(Instance(name, None), tuple(self._decode_items(items)))
            case ["object", number, name, state]:
                instance = self._references[number] = Instance(name, None)
                return _convert_instance(instance, self.decode(state))
        return super()._decode_instance(node)


def _convert_instance(instance: Instance, state: Any) -> Instance:
    """Fill `instance`. A user's class is converted like the library class that it derives from."""
    state = policies.convert_default_seed(state)
    convert = _CONVERTERS.get(instance.name)
    if not convert and isinstance(state, dict):
        base = find_declared_base(find_registration(instance.name).cls)
        convert = _CONVERTERS.get(base.name) if base else None
    state = convert(state) if convert else state
    if isinstance(state, Instance):
        instance.name, instance.state = state.name, state.state
    else:
        instance.state = state
    return instance
