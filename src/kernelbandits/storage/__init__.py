"""The policy file: arrays in safetensors, and a JSON manifest of the objects that hold them.

A file refers to classes only by their `storable` names, so it cannot choose code to run.
"""

import os
from pathlib import Path
from typing import Any

from kernelbandits._internal.files import open_atomically
from kernelbandits.storage import container
from kernelbandits.storage.codec import Decoder, Encoder
from kernelbandits.storage.container import FORMAT
from kernelbandits.storage.fields import Range, Shape, check_state
from kernelbandits.storage.registry import storable

__all__ = ["FORMAT", "Range", "Shape", "check_state", "dumps", "load", "loads", "save", "storable"]


def save(value: object, path: str | os.PathLike[str]) -> None:
    """Write `value` to `path` atomically."""
    data = dumps(value)
    with open_atomically(path) as file:
        file.write(data)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. A truncated, foreign, altered or newer file raises ValueError."""
    try:
        return loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def dumps(value: object) -> bytes:
    """The bytes that `save` would write."""
    encoder = Encoder()
    return container.pack(encoder.encode(value), encoder.tensors)


def loads(data: bytes) -> Any:
    """The object in the bytes that `dumps` returned, in this release or an earlier one."""
    format_version, root, tensors = container.unpack(data)
    try:
        if format_version == 1:
            from kernelbandits.storage import format1

            root, tensors = format1.convert_file(root, tensors)
        return Decoder(tensors).decode(root)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        MemoryError,
        RecursionError,
        TypeError,
    ) as error:
        raise ValueError(f"its contents do not fit this version's classes: {error!r}") from error
