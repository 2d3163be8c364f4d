"""Numba's decorators as this package configures them, and all use of Numba's private interfaces."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.cgutils import unpack_tuple
from numba.experimental import structref
from numba.extending import intrinsic, is_jitted

REASSOCIATE = {"reassoc", "contract", "nsz", "arcp"}
"""Fast-math flags that let sums use vector instructions, while NaN and infinity stay exact."""

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# `storage` is skipped: it has no function or constant that compiled code can use.
_IMPORT = re.compile(rb"^from kernelbandits\.((?!storage)[\w.]+) import ([\w, ]*)", re.MULTILINE)


def jit_entry_point(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function that Python calls, and cache the result on disk."""
    if function is None:
        return partial(jit_entry_point, **options)
    defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**defaults | options)(function)
    if is_jitted(dispatcher):
        cast(Any, dispatcher)._cache = _DependencyKeyedCache(function)
    return dispatcher


def jit_inlined(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function that only compiled code calls. It is cached as part of its callers."""
    defaults: dict[str, Any] = {
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": True,
    }
    decorate: Any = numba.njit(**defaults | options)
    return decorate(function) if function else decorate


WITHOUT_ALLOCATION: dict[str, Any] = {"_nrt": False}
"""Options for a function that allocates nothing. They disable reference counting, which for a
tuple of arrays takes longer than the arithmetic of one row."""

jit_internal: Any = partial(jit_inlined, **WITHOUT_ALLOCATION)
"""`jit_inlined` for a function that allocates nothing."""


class StructProxy(structref.StructRefProxy):
    """A StructRef whose type the dispatcher reads from a slot, which is faster than a property."""

    _numba_type_ = vars(structref.StructRefProxy)["_type"]


def _borrow_arrays(_: Any, tuple_type: types.Type) -> Any:
    def strip(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
        if isinstance(value_type, types.Array):
            array = context.make_array(value_type)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        if isinstance(value_type, types.BaseTuple):
            items = zip(cast(Any, value_type), unpack_tuple(builder, value), strict=True)
            stripped = [strip(context, builder, *item) for item in items]
            return context.make_tuple(builder, value_type, stripped)
        return value

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return strip(context, builder, tuple_type, *arguments)

    return tuple_type(tuple_type), generate_code


borrow_arrays: Any = intrinsic(_borrow_arrays)
"""Copy a nested tuple so that its arrays count no references. The original must stay alive."""


class _DependencyKeyedCache(FunctionCache):
    """A disk cache that is valid only while no source that the function can inline has changed.

    Numba checks the function's own file alone, and pip leaves cache files behind on an upgrade.
    The digest replaces the version, which Numba compares before it unpickles any type.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        index_file: Any = self._cache_file
        digest = _hash_dependencies(Path(function.__code__.co_filename))
        index_file._version, index_file._source_stamp = f"{numba.__version__} {digest}", digest


@cache
def _hash_dependencies(source_path: Path) -> str:
    """The digest of a module and of every module of the package that it imports, transitively."""
    paths = [source_path]
    for path in paths:
        paths += [imported for imported in _scan_source(path)[1] if imported not in paths]
    return hashlib.sha256(b"".join(_scan_source(path)[0] for path in paths)).hexdigest()


@cache
def _scan_source(path: Path) -> tuple[bytes, list[Path]]:
    """The file's digest, and the files of the package that it imports at its top level."""
    source, imported = path.read_bytes(), []
    for module, names in _IMPORT.findall(source):
        stem = _PACKAGE_DIRECTORY.joinpath(*module.decode().split("."))
        submodules = ["__init__", *re.findall(r"\w+", names.decode())] if stem.is_dir() else []
        imported += [stem.with_suffix(".py"), *(stem / f"{name}.py" for name in submodules)]
    return hashlib.sha256(source).digest(), [*dict.fromkeys(filter(Path.is_file, imported))]


def _ensure_cache_directory() -> None:
    """Give Numba a temporary directory if neither the package's nor the user's is writable."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if os.environ.get("NUMBA_CACHE_DIR") or any(
        map(_is_creatable, (_PACKAGE_DIRECTORY, Path(user_cache)))
    ):
        return
    directory = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="kernelbandits-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    cast(Any, numba.config).reload_config()


def _is_creatable(directory: Path) -> bool:
    path = directory.absolute()
    nearest = next(parent for parent in (path, *path.parents) if os.access(parent, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


_ensure_cache_directory()
