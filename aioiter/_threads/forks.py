"""State that a forked or spawned child must not inherit: locks, threads and whatever waits on them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_generation = 0


def _forked() -> None:
    global _generation
    _generation += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)


class ProcessLocal(Generic[T]):
    """Calling it gives this process's own result of `make()`."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}  # a parent's value is kept, since cleaning it up could need its locks

    def __call__(self) -> T:
        try:
            return self._values[_generation]
        except KeyError:
            return self._values.setdefault(_generation, self._make())  # atomic: racing threads agree

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLocal, (self._make,)


def _new_lock() -> threading.Lock:
    return threading.Lock()


def process_lock() -> ProcessLocal[threading.Lock]:
    return ProcessLocal(_new_lock)
