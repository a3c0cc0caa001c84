"""A value that is made by whichever thread needs it first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from aioiter._threads.forks import process_lock

T = TypeVar("T")


class Lazy(Generic[T]):
    """A failure is not remembered, so the next call tries again. A pickled copy starts empty."""

    def __init__(self) -> None:
        self.value: T | None = None
        self._lock = process_lock()

    def get(self, make: Callable[[], T]) -> T:
        if (value := self.value) is None:
            with self._lock():
                if (value := self.value) is None:
                    value = self.value = make()
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, ()
