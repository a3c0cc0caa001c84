"""Take items from an iterator that cannot be rewound, so that an interruption never passes unnoticed."""

from __future__ import annotations

import asyncio
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Generic, TypeVar

import anyio.abc
from anyio.streams.memory import MemoryObjectReceiveStream

from aioiter._core.errors import AioiterError
from aioiter._threads.bridge import settled
from aioiter._threads.lane import Lane
from aioiter._threads.pool import Pool
from aioiter._threads.promise import Promise

T = TypeVar("T")


class Interrupted(AioiterError, RuntimeError):
    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "an earlier read from this source was cancelled or interrupted, which may have ended the source or "
            "lost data, so it cannot go on. Start again from a new source, or put the timeout around the whole loop"
        )


class Inlet(Generic[T]):
    """`wait` or `settle` until an item has arrived, then `pop` it. Items end in `end`, and a failure is final."""

    is_async: bool

    def __init__(self, end: T) -> None:
        self._end = end

    def wait(self) -> None:
        raise NotImplementedError

    async def settle(self) -> None:
        raise NotImplementedError

    def pop(self) -> T:
        raise NotImplementedError

    def close(self) -> None:
        """Stop a read that is under way, where that is possible. The source stays open."""


class BlockingInlet(Inlet[T]):
    """A read that the caller gives up on goes on, and the next call gets its result."""

    is_async = False

    def __init__(self, items: Iterator[T], end: T) -> None:
        super().__init__(end)
        self._next = lambda: next(items, end)
        self._lane = Lane(Pool(1), 1)
        self._promise: Promise[T] | None = None
        weakref.finalize(self, self._lane.close)

    def wait(self) -> None:
        if self._promise is None and threading.current_thread() is not threading.main_thread():
            self._promise = Promise()
            self._promise.fulfil(self._next)
        self._started().wait()

    async def settle(self) -> None:
        await settled(self._started())

    def _started(self) -> Promise[T]:
        if self._promise is None:
            self._promise = self._lane.submit(self._next)
        return self._promise

    def pop(self) -> T:
        item, self._promise = self._started().result(), None
        return item

    def close(self) -> None:
        self._lane.close()


class AsyncInlet(Inlet[T]):
    is_async = True

    def __init__(self, receive: Callable[[], Awaitable[T]], end: T, *, survives_cancel: bool) -> None:
        super().__init__(end)
        self._receive, self._survives_cancel = receive, survives_cancel
        self._arrived: list[T] = []
        self._failure: BaseException | None = None

    @classmethod
    def over(cls, source: Any, end: T) -> AsyncInlet[T]:
        items: AsyncIterator[T] = aiter(source)
        return cls(items.__anext__, end, survives_cancel=survives_cancel(source))

    async def settle(self) -> None:
        if self._failure is not None:
            raise self._failure
        try:
            if not self._arrived:
                self._arrived.append(await self._receive())
        except StopAsyncIteration:
            self._arrived.append(self._end)
        except Exception as error:
            self._failure = error  # a generator that has raised would look finished
            raise
        except BaseException:
            self._failure = None if self._survives_cancel else Interrupted()
            raise

    def pop(self) -> T:
        return self._arrived.pop()


def survives_cancel(source: object) -> bool:
    """Whether the source is of a kind that loses nothing when a read from it is cancelled."""
    kinds: tuple[type, ...] = (asyncio.StreamReader, MemoryObjectReceiveStream, anyio.abc.SocketStream)
    if trio := sys.modules.get("trio"):
        kinds += (trio.MemoryReceiveChannel, trio.abc.ReceiveStream)
    return isinstance(source, kinds)
