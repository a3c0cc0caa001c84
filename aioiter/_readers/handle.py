"""Open a reader's source once, and run work on it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import NEVER_CANCELLED, Cancelled, CancelToken, EventLoop
from aioiter._core.casts import check_layouts
from aioiter._core.errors import warn
from aioiter._processes import worker
from aioiter._readers.source import Source
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.cores import usable_cores
from aioiter._threads.executor import JobQueue, executor, in_background
from aioiter._threads.forks import Lazy
from aioiter._threads.future import Future

T = TypeVar("T")


class SourceHandle:
    """A reader's source, opened or not. Batchers, iterators and views use a reader through this."""

    def __init__(self, name: Hashable, open_source: Callable[[CancelToken], Source], *, is_async: bool) -> None:
        if name is None:
            name = object()
        elif isinstance(name, str):
            name = str(name)  # This drops a link's secret, which only `open_source` may keep.
        self.name = name
        self._open_source = open_source
        self.is_async = is_async  # Reading runs async code of the user's, so only awaited calls can read.
        self.maps: tuple[Any, ...] = ()  # The `Mapper` of each `map` that its samples go through.
        self._source: Lazy[Source] = Lazy()
        self._closing = CancelToken()
        self._warned: set[str] = set()

    @property
    def opened(self) -> Source | None:
        return self._source.value

    def usual_workers(self) -> int:
        """One for each core, unless a `map` has asked for more."""
        return max(usable_cores(), 1, *(each.function.workers or 1 for each in self.maps))

    def open(self, cancel: CancelToken) -> Source:
        """The first call blocks. Only closing cancels it, or a caller with short timeouts could never open it."""
        try:
            self._closing.raise_if_cancelled()
            source = self._source.get(lambda: self._open_and_check(cancel))
            self._closing.raise_if_cancelled()
        except Cancelled:
            if not self._closing.cancelled:
                raise
            self.close()
            raise ValueError("the reader is closed") from None
        return source

    def _open_and_check(self, cancel: CancelToken) -> Source:
        # Async code needs this caller's event loop.
        source = self._open_source(cancel if self.is_async else self._closing)
        check_layouts(source.read(NO_POSITIONS, cancel))
        return source

    def require_plain_reads(self) -> None:
        if self.is_async:
            raise TypeError("the source is async, so it cannot be used from plain code; use `await` or `async for`")

    def queue(self, limit: int = 1, event_loop: EventLoop | None = None) -> JobQueue:
        """A new queue for work on the source, in the pool that suits its storage."""
        has_latency = self.opened is not None and self.opened.describe().plan.has_latency
        return JobQueue(executor().waiting if has_latency else executor().reading, limit, self.name, event_loop)

    def call(self, work: Callable[[Source, CancelToken], T]) -> T:
        """The main thread hands `work` to a worker and waits, as Ctrl-C cannot interrupt a read from a hung mount."""
        if threading.current_thread() is not threading.main_thread() or worker.is_worker:
            return self._run(work, NEVER_CANCELLED)
        future: Future[T] = self.queue().submit(self._run, work)
        try:
            return future.result()
        finally:
            future.cancel()

    async def await_call(self, work: Callable[[Source, CancelToken], T]) -> T:
        loop = LoopCalls()
        future: Future[T] = self.queue(1, loop).submit(self._run, work)
        try:
            await loop.serve_until(future)
        finally:
            future.cancel()
        return future.result()

    def wait_until_open(self) -> Source:
        return self.opened or self.call(lambda source, cancel: source)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def count(self, *, allow_damage: bool) -> int:
        source = self.opened
        if source is not None and source.known_count is not None:
            return source.count(NEVER_CANCELLED, allow_damage=allow_damage)
        return self.call(lambda source, cancel: source.count(cancel, allow_damage=allow_damage))

    def close(self) -> Future[None] | None:
        self._closing.cancelled = True
        self._open_source = _closed
        source, self._source.value = self._source.value, None  # `open` checks for closing before it returns this.
        return None if source is None else in_background(source.close, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            partial(SourceHandle, is_async=self.is_async),
            (self.name, self._open_source),
            {"maps": self.maps},
        )

    def _run(self, work: Callable[[Source, CancelToken], T], cancel: CancelToken) -> T:
        return work(self.open(cancel), cancel)


def _closed(cancel: CancelToken) -> Source:
    raise ValueError("the reader is closed")
