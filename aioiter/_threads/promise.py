"""The result of work on another thread.

Unlike `concurrent.futures.Future` it takes no lock, so neither Ctrl-C nor a finaliser can leave it stuck, and a
waiter that gives up leaves nothing behind.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar, cast

T = TypeVar("T")

_SIGNAL_SECONDS = 0.1  # not every platform interrupts a wait on a lock for Ctrl-C


class Abandoned(Exception):
    """Nobody wants this work's result any more."""


class Promise(Generic[T]):
    def __init__(self) -> None:
        self._outcomes: list[tuple[T | None, BaseException | None]] = []  # the first one counts
        self.wakers: set[Callable[[], None]] = set()  # each is called at most once; add one, then check `done`

    @property
    def done(self) -> bool:
        return bool(self._outcomes)

    @property
    def failed(self) -> bool:
        return self.done and self._outcomes[0][1] is not None

    def fulfil(self, work: Callable[[], T]) -> None:
        try:
            self._settle(work(), None)
        except BaseException as error:
            self._settle(None, error)
            del self  # the traceback keeps this frame, which must not keep the error

    def cancel(self) -> None:
        if not self.done:
            self._settle(None, Abandoned())

    def _settle(self, value: T | None, error: BaseException | None) -> None:
        self._outcomes.append((value, error))
        with contextlib.suppress(KeyError):
            while self.wakers:
                self.wakers.pop()()

    def wait(self, seconds: float = float("inf")) -> None:
        gate, deadline = threading.Lock(), time.monotonic() + seconds
        gate.acquire()
        try:
            self.wakers.add(gate.release)
            while not self.done and (left := deadline - time.monotonic()) > 0:
                gate.acquire(timeout=min(left, _SIGNAL_SECONDS))
        finally:
            self.wakers.discard(gate.release)

    def result(self) -> T:
        if not self.done:
            self.wait()
        value, error = self._outcomes[0]
        if error is not None:
            raise error
        return cast(T, value)
