"""How blocking work learns that nobody wants its result any more."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_NAP_SECONDS = 0.05


class Cancelled(Exception):
    """The work was cancelled. Users never see this."""


class EventLoop(Protocol):
    """The event loop of a caller that is awaiting the work, as a worker thread sees it."""

    def start(self, function: Callable[[], Awaitable[T]]) -> Any:
        """Have `function()` awaited in a task of its own. Cancelling the future that this returns ends the task."""


class CancelToken:
    """Links work to its caller. Every function that can block for long takes one, and checks it between its steps."""

    __slots__ = ("cancelled", "event_loop")

    def __init__(self, event_loop: EventLoop | None = None) -> None:
        self.cancelled = False
        self.event_loop = event_loop

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.raise_if_cancelled()
            time.sleep(min(left, _NAP_SECONDS))

    @contextlib.contextmanager
    def holding(self, lock: threading.Lock | threading.RLock | threading.Semaphore) -> Iterator[None]:
        while not lock.acquire(timeout=_NAP_SECONDS):
            self.raise_if_cancelled()
        try:
            yield
        finally:
            lock.release()


NEVER_CANCELLED = CancelToken()
