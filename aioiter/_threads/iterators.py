"""Take items from an iterator that cannot be rewound. It runs apart from its caller, so a timeout cannot reach it."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar, cast

from anyio.lowlevel import checkpoint

from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._threads.bridge import wait_for
from aioiter._threads.executor import JobQueue, OneThread
from aioiter._threads.forks import generation
from aioiter._threads.future import Future

T = TypeVar("T")

_PULLS_A_TURN = 64  # An async source may never suspend, so other tasks get a turn after so many items.


def refuse_after_fork(began_in: int | None) -> None:
    if began_in not in (None, generation()):
        raise RuntimeError(
            "this one-pass source was being read before the process forked or began to exit, so it cannot go on here. "
            "Make the stream in the process that reads it"
        )


class Items(Protocol[T]):
    """Wait for what `request` gives, and then `take`. Asking again is harmless, and a failure is final."""

    is_async: bool

    def request(self, event_loop: EventLoop | None, count: int = 1) -> Future[None]:
        """A future that is done once `take` can answer. Up to `count` items may be fetched for that."""

    def take(self) -> list[T]:
        """The items that have arrived. There are none only at the end."""

    def close(self) -> None:
        """Stop a read that is under way, where that is possible. The source stays open."""


class BlockingItems(Generic[T]):
    """Reads a plain iterator, always on the same thread."""

    is_async = False

    def __init__(self, open_items: Callable[[CancelToken], Iterator[T]]) -> None:
        self._closing = CancelToken()
        self._items = open_items(self._closing)
        self._thread: JobQueue | threading.Thread | None = None
        self._arrived: list[T] = []
        self._reading: Future[None] | None = None
        self._began_in: int | None = None
        self._cancel = weakref.finalize(self, setattr, self._closing, "cancelled", True)

    def close(self) -> None:
        self._cancel()
        if isinstance(self._thread, OneThread):
            self._thread.retire()

    def adopt(self) -> None:
        """Read on the calling thread, which is a worker that does nothing else, unless reading has begun."""
        self._thread = self._thread or threading.current_thread()

    def request(self, event_loop: EventLoop | None, count: int = 1) -> Future[None]:
        refuse_after_fork(self._began_in)
        self._began_in = generation()
        if self._reading is None and self._thread is threading.current_thread():
            self._reading = Future()
            try:
                _advance(self._items, self._arrived, self._closing)
                self._reading.set_result(None)
            except Exception as error:
                self._reading.set_exception(error)
        elif self._reading is None:
            self._thread = self._thread if isinstance(self._thread, JobQueue) else OneThread()
            self._reading = self._thread.submit(_advance, self._items, self._arrived)
        return self._reading

    def take(self) -> list[T]:
        self.request(None).result()
        items, self._arrived, self._reading = self._arrived, [], None
        return items


def _advance(items: Iterator[T], arrived: list[T], cancel: CancelToken) -> None:
    arrived.extend(itertools.islice(items, 1))


def closing_generator(items: AsyncIterator[T]) -> contextlib.AbstractAsyncContextManager[AsyncIterator[T]]:
    """A generator must be closed by the task that entered its scopes. Other iterators belong to their owners."""
    if inspect.isasyncgen(items):
        return contextlib.aclosing(cast(Any, items))
    return contextlib.nullcontext(items)


class AsyncItems(Generic[T]):
    """Reads an async iterator in one task, which lasts as long as the iterator, so that may use cancel scopes."""

    is_async = True

    def __init__(self, open_items: Callable[[], AsyncIterator[T]]) -> None:
        self._pump = _Pump(open_items)
        self._began_in: int | None = None
        self.close = weakref.finalize(self, self._pump.stop)

    def request(self, event_loop: EventLoop | None, count: int = 1) -> Future[None]:
        refuse_after_fork(self._began_in)
        self._began_in = generation()
        pump = self._pump
        if pump.task is None and not pump.is_draining:
            assert event_loop is not None
            pump.task = event_loop.start(pump.run)
            pump.task.add_done_callback(pump.announce)
        if pump.arrival.done():
            pump.arrival = Future()
        arrival = pump.arrival
        pump.allowed = max(pump.allowed, pump.taken + count)
        pump.demand.set_result(None)
        if pump.arrived or pump.has_ended:
            arrival.set_result(None)
        return arrival

    def take(self) -> list[T]:
        pump = self._pump
        if not pump.arrived and pump.task is not None and not (pump.is_draining and pump.task.token.cancelled):
            pump.task.result()
        items = [pump.arrived.popleft() for _ in range(len(pump.arrived))]
        pump.taken += len(items)
        return items

    def drain(self) -> None:
        """Take nothing more. The items end with those that the task has got by the time that it stops."""
        self._pump.is_draining = True
        self._pump.stop()
        self._pump.announce()


class _Pump(Generic[T]):
    """What the task shares with its reader. Each side replaces a future before it looks, and so misses no signal."""

    def __init__(self, open_items: Callable[[], AsyncIterator[T]]) -> None:
        self._open_items = open_items
        self.task: Future[None] | None = None
        self.arrived: deque[T] = deque()
        self.taken = self.allowed = 0
        self.is_draining = self._is_running = False
        self.arrival: Future[None] = Future()
        self.demand: Future[None] = Future()

    @property
    def has_ended(self) -> bool:
        if self.is_draining:  # A task that has been cancelled may still be about to get an item.
            return not self._is_running
        return self.task is not None and self.task.done()

    def announce(self) -> None:
        if self.arrived or self.has_ended:
            self.arrival.set_result(None)

    def stop(self) -> None:
        if self.task is not None:
            self.task.cancel()

    async def run(self) -> None:
        self._is_running = True
        try:
            if not self.is_draining:
                await self._pull()
        finally:
            self._is_running = False
            self.announce()

    async def _pull(self) -> None:
        async with closing_generator(self._open_items()) as items:
            pulled = 0
            async for item in items:
                self.arrived.append(item)
                self.announce()
                if self.is_draining:
                    return
                pulled += 1
                await self._until_allowed(pulled)

    async def _until_allowed(self, pulled: int) -> None:
        if not pulled % _PULLS_A_TURN:
            await checkpoint()
        while pulled >= self.allowed:
            self.demand = Future()
            if pulled >= self.allowed:
                await wait_for(self.demand)
