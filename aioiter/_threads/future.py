"""The result of work on another thread."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar, cast

from aioiter._core.cancel import NEVER_CANCELLED, Cancelled, CancelToken, EventLoop

T = TypeVar("T")

_SIGNAL_SECONDS = 0.1  # Not every platform interrupts a wait on a lock for Ctrl-C.


class Future(Generic[T]):
    """Like `concurrent.futures.Future`, but it takes no lock, so neither Ctrl-C nor a finaliser can leave it stuck.

    Cancelling it ends every wait at once, and tells the work through `token`.
    """

    __slots__ = ("_callbacks", "_outcomes", "token")

    def __init__(self, event_loop: EventLoop | None = None) -> None:
        self.token = CancelToken(event_loop)
        self._outcomes: list[tuple[T | None, BaseException | None]] = []  # Only the first one counts.
        self._callbacks: OrderedDict[Callable[[], object], None] = OrderedDict()

    def done(self) -> bool:
        return bool(self._outcomes)

    def failed(self) -> bool:
        return bool(self._outcomes) and self._outcomes[0][1] is not None

    def set_result(self, value: T) -> None:
        self._finish(value, None)

    def set_exception(self, error: BaseException) -> None:
        self._finish(None, error)

    def cancel(self) -> None:
        if not self._outcomes:
            self.token.cancelled = True
            self._finish(None, Cancelled())

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        """It is called once, by the thread that finishes the future, or now if that has happened."""
        self._callbacks[callback] = None
        if self._outcomes:
            self._run_callbacks()

    def remove_done_callback(self, callback: Callable[[], object]) -> None:
        self._callbacks.pop(callback, None)

    def wait(self, seconds: float = float("inf")) -> None:
        gate, deadline = threading.Lock(), time.monotonic() + seconds
        gate.acquire()
        try:
            self.add_done_callback(gate.release)
            while not self._outcomes and (left := deadline - time.monotonic()) > 0:
                gate.acquire(timeout=min(left, _SIGNAL_SECONDS))
        finally:
            self.remove_done_callback(gate.release)

    def wait_unless(self, cancel: CancelToken) -> None:
        while not self._outcomes:
            self.wait(_SIGNAL_SECONDS)
            cancel.raise_if_cancelled()

    def result(self, cancel: CancelToken = NEVER_CANCELLED) -> T:
        """Wait for the result. A job that waits for another one passes its own token."""
        if not self._outcomes:
            self.wait_unless(cancel)
        value, error = self._outcomes[0]
        if error is not None:
            raise error
        return cast(T, value)

    def _finish(self, value: T | None, error: BaseException | None) -> None:
        if not self._outcomes:
            self._outcomes.append((value, error))
        self._run_callbacks()

    def _run_callbacks(self) -> None:
        with contextlib.suppress(KeyError):  # Another thread took the last one.
            while self._callbacks:
                self._callbacks.popitem(last=False)[0]()
