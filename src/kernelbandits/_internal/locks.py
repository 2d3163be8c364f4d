"""Locks for objects that threads share. They are no part of an object's copied or stored state."""

import copy
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

# A fork waits this long for updates in other threads to end. The limit breaks the deadlock of an
# update that itself waits for the forking thread.
_FORK_TIMEOUT_SECONDS = 30.0


class _SharedLocks:
    def __init__(self, has_concurrent_reads: bool) -> None:
        self.has_concurrent_reads = has_concurrent_reads
        self.writer, self.state, self.registration = (threading.RLock() for _ in range(3))
        self.readers: weakref.WeakSet[threading.RLock] = weakref.WeakSet()


class Locks(threading.local):
    """One thread's view of an object's reentrant locks. Acquire them in this order:

    writer: Serializes updates. An update that works on a copy holds only this one.
    state: Held while the object changes in place, and while it is copied or inspected.
    reader: Held by the frequent reads. If they are safe during an update, each thread has its
        own, so they wait only for `exclude_readers`. Otherwise it is `state`.
    """

    def __init__(self, shared: _SharedLocks) -> None:
        self._shared = shared
        self.writer, self.state, self.reader = shared.writer, shared.state, shared.state
        if shared.has_concurrent_reads:
            self.reader = threading.RLock()
            with shared.registration:
                shared.readers.add(self.reader)

    @contextmanager
    def exclude_readers(self) -> Iterator[None]:
        """Hold every lock, for a change that no read may overlap, such as adding a column."""
        with self.writer, self.state, self._shared.registration, ExitStack() as stack:
            for reader in list(self._shared.readers):
                stack.enter_context(reader)
            yield


class Synchronized:
    """Gives each instance `_locks`, and makes its copies and pickles consistent snapshots.

    `_locks` is a slot, so `vars(self)` remains a valid state for a subclass's `__getstate__`.
    """

    __slots__ = ("__dict__", "__weakref__", "_locks")
    _has_concurrent_reads: ClassVar[bool] = False  # see `Locks.reader`

    if TYPE_CHECKING:
        _locks: Locks

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        instance = super().__new__(cls)
        _create_locks(instance)
        _instances[id(instance)] = instance
        return instance

    def __setstate__(self, state: Any) -> None:
        for attributes in state if isinstance(state, tuple) else (state,):
            for name, value in (attributes or {}).items():
                object.__setattr__(self, name, value)

    def __copy__(self) -> Self:
        duplicate = Synchronized.__new__(type(self))
        with self._locks.state:
            duplicate.__setstate__(self.__getstate__())
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = Synchronized.__new__(type(self))
        with self._locks.state:
            duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return duplicate

    def __reduce__(self) -> Any:
        # Copied, because the pickler reads the state after the lock is released.
        with self._locks.state:
            state = copy.deepcopy(self.__getstate__(), {id(self): self})
        return create_blank_instance, (type(self),), state


del Synchronized.__slots__  # keeps the slot, but hides it from `object.__getstate__`


def create_blank_instance(cls: Any) -> Any:
    """An instance of any class without its state, but with its locks if it has any."""
    return Synchronized.__new__(cls) if issubclass(cls, Synchronized) else object.__new__(cls)


def _create_locks(instance: Synchronized) -> None:
    object.__setattr__(instance, "_locks", Locks(_SharedLocks(instance._has_concurrent_reads)))


def _acquire_before_fork() -> None:
    """Wait for updates in other threads, so that the child inherits no half-changed object."""
    _fork.held_locks, deadline = [], time.monotonic() + _FORK_TIMEOUT_SECONDS
    for instance in list(_instances.values()):
        if instance._locks.state.acquire(timeout=max(deadline - time.monotonic(), 0)):
            _fork.held_locks.append(instance._locks.state)


def _release_in_parent() -> None:
    while _fork.held_locks:
        _fork.held_locks.pop().release()


def _replace_in_child() -> None:
    for instance in list(_instances.values()):
        _create_locks(instance)


_instances: weakref.WeakValueDictionary[int, Synchronized] = weakref.WeakValueDictionary()
_fork = threading.local()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_before_fork,
        after_in_parent=_release_in_parent,
        after_in_child=_replace_in_child,
    )
