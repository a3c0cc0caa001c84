"""State that a forked child must not inherit: locks, threads and whatever waits on them.

Such state belongs to a generation. A new one begins in a forked child, and also when the interpreter starts to exit,
since from then on a daemon thread may stop for good with a lock in its hand.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

_generation = 0


def generation() -> int:
    return _generation


def begin_generation() -> None:
    global _generation
    _generation += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=begin_generation)


class ProcessLocal(Generic[T]):
    """Calling it gives this generation's own result of `make()`."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}  # A parent's value is kept, since cleaning it up could need its locks.

    def __call__(self) -> T:
        try:
            return self._values[_generation]
        except KeyError:
            return self._values.setdefault(_generation, self._make())  # This is atomic, so racing threads agree.

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLocal, (self._make,)


def _new_lock() -> threading.Lock:
    return threading.Lock()


def process_lock() -> ProcessLocal[threading.Lock]:
    return ProcessLocal(_new_lock)


class Lazy(Generic[T]):
    """A value that is made by the first thread to need it. A failure is not kept, and a pickled copy starts empty."""

    def __init__(self) -> None:
        self.value: T | None = None
        self._is_made = False
        self._lock = process_lock()

    def get(self, make: Callable[[], T]) -> T:
        if not self._is_made:
            with self._lock():
                if not self._is_made:
                    self.value, self._is_made = make(), True
        return cast(T, self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, ()
