"""The safetensors container: a manifest, the arrays that it refers to, and a checksum of both."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy

FORMAT = 2

type Tensors = dict[str, np.ndarray]

_MANIFEST = "kernelbandits"
_CHECKSUM = "sha256"


def pack(root: Any, tensors: Tensors, format_version: int = FORMAT) -> bytes:
    manifest = json.dumps({"format": format_version, "root": root}, separators=(",", ":"))
    tensors = tensors | {_MANIFEST: np.frombuffer(manifest.encode(), np.uint8)}
    return safetensors.numpy.save(tensors | {_CHECKSUM: _compute_checksum(tensors)})


def unpack(data: bytes) -> tuple[int, Any, Tensors]:
    """The format version, the manifest's root node and the arrays."""
    try:
        tensors = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:  # KeyError: a dtype NumPy lacks
        raise ValueError("it is not a kernelbandits file, or it was cut short") from error
    if _MANIFEST not in tensors:
        raise ValueError("it is a safetensors file, but not a kernelbandits file")
    try:
        manifest = json.loads(tensors[_MANIFEST].tobytes())
        version, root = int(manifest["format"]), manifest.get("root")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError("it is damaged: its manifest cannot be read") from error
    if version > FORMAT:
        raise ValueError(
            f"it has format {version}, newer than this version's {FORMAT}: upgrade kernelbandits"
        )
    recorded_checksum = tensors.pop(_CHECKSUM, np.empty(0))
    if not np.array_equal(recorded_checksum, _compute_checksum(tensors)):
        raise ValueError("it is damaged or was altered: its checksum does not match")
    del tensors[_MANIFEST]
    return version, root, tensors


def _compute_checksum(tensors: Tensors) -> np.ndarray:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
