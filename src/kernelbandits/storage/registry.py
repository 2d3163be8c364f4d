"""The classes that a file may hold, by their stable names."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from kernelbandits.storage.modules import MODULES_BY_NAME


class Registration(NamedTuple):
    name: str
    cls: Any
    version: int | None  # None for a class that does not declare its state
    state_class: Any  # the class whose annotations declare it: `cls` itself, or a dataclass


REGISTRATIONS_BY_CLASS: dict[type, Registration] = {}
_registrations_by_name: dict[str, Registration] = {}


def storable[Class: type](
    name: str, *, version: int | None = None, state: type | None = None
) -> Callable[[Class], Class]:
    """Let a class be saved under `name`, which must stay when the class is moved or renamed.

    Without `version`, the state is the instance's attributes, or what `__getstate__` returns.

    With `version`, the state is declared: it is the annotated fields of the class, which are
    checked on load. After that check `validate_state()` is called, if the class has it. An enum
    is stored by its members' names.

    With `state` too, the fields are those of that dataclass, and so is `validate_state`. The class
    then converts with `to_state()` and `restore_state(state)`, which fills a blank instance.

    In each case `prepare_state()` is called before saving, if the class has it.

    >>> from kernelbandits.storage import dumps, loads
    >>> @storable("example-counter")
    ... class Counter:
    ...     def __init__(self):
    ...         self.counts = {"a": 3}
    >>> loads(dumps(Counter())).counts
    {'a': 3}
    """

    def register(cls: Class) -> Class:
        # Compared by path and not by identity, so that a notebook can define a class again.
        if (existing := _registrations_by_name.get(name)) and repr(existing.cls) != repr(cls):
            raise ValueError(f"{name!r} already names {existing.cls}")
        registration = Registration(name, cls, version, state or cls)
        _registrations_by_name[name] = REGISTRATIONS_BY_CLASS[cls] = registration
        return cls

    return register


def find_registration(name: str) -> Registration:
    if name not in _registrations_by_name and name in MODULES_BY_NAME:
        import_module(f"kernelbandits.{MODULES_BY_NAME[name]}")
    if name not in _registrations_by_name:
        raise ValueError(f"it holds a {name!r}, a class that this version does not have")
    return _registrations_by_name[name]


def find_declared_base(cls: type) -> Registration | None:
    """The nearest base of a user's class that declares its state, such as `Policy`."""
    bases = filter(None, map(REGISTRATIONS_BY_CLASS.get, cls.__mro__))
    return next((base for base in bases if base.version is not None), None)
