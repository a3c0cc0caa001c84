"""Have the caller's event loop await one of the user's functions for many values, a few at a time."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from aioiter._core.cancel import CancelToken
from aioiter._threads.bridge import LoopEnded, wait_for
from aioiter._threads.future import Future

T = TypeVar("T")
R = TypeVar("R")


class Permits:
    """A semaphore for tasks of any event loop. Only a running task holds one, so an idle caller holds up no other."""

    def __init__(self, count: int) -> None:
        self.count, self._free = count, count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        turn: Future[None] = Future()
        with self._lock:
            self._waiting.append(turn)
            self._hand_out()
        try:
            await wait_for(turn)
            yield
        finally:
            with self._lock:
                if turn.done():
                    self._free += 1
                else:
                    self._waiting.remove(turn)
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            self._free -= 1
            self._waiting.popleft().set_result(None)


def await_each(
    function: Callable[[T], Awaitable[R]], values: Sequence[T], permits: Permits, cancel: CancelToken
) -> list[R]:
    """For a worker thread. If the loop ends first, the caller's next loop goes on with the values that are left."""
    if cancel.event_loop is None:
        raise TypeError("the source is async, so it cannot be used from plain code; use `await` or `async for`")
    results: dict[int, R] = {}

    async def work(rows: deque[int]) -> None:
        while rows:
            row = rows.popleft()
            async with permits.held():
                results[row] = await function(values[row])

    while len(results) < len(values):
        rows = deque(row for row in range(len(values)) if row not in results)
        tasks = [cancel.event_loop.start(partial(work, rows)) for _ in range(min(permits.count, len(rows)))]
        try:
            for task in tasks:
                task.result(cancel)
        except LoopEnded:
            cancel.raise_if_cancelled()
        finally:
            for task in tasks:
                task.cancel()
    return [results[row] for row in range(len(values))]
