"""Take items from an iterator that cannot be rewound, so that an interruption never passes unnoticed."""

from __future__ import annotations

import asyncio
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

import anyio.abc
from anyio.streams.memory import MemoryObjectReceiveStream

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import AioiterError
from aioiter._threads.bridge import wait_for
from aioiter._threads.executor import JobQueue, OneThread
from aioiter._threads.forks import generation
from aioiter._threads.future import Future

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Interrupted(AioiterError, RuntimeError):
    """A source that can be read only once cannot go on."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "an earlier read from this source was cancelled or interrupted, which may have ended the source or "
            "lost data, so it cannot go on. Start again from a new source, or put the timeout around the whole loop"
        )


def refuse_after_fork(began_in: int | None) -> None:
    if began_in not in (None, generation()):
        raise Interrupted(
            "this one-pass source was being read before the process forked or began to exit, so it cannot go on here. "
            "Make the stream in the process that reads it"
        )


class ItemReader(Protocol[T_co]):
    """Wait until an item has arrived, and then `pop` it. Items end in a marker, and a failure is final."""

    is_async: bool

    def wait(self) -> None: ...

    async def await_item(self) -> None: ...

    def pop(self) -> T_co: ...

    def close(self) -> None:
        """Stop a read that is under way, where that is possible. The source stays open."""


class BlockingItems(Generic[T]):
    """Reads a plain iterator, always on the same thread. If the caller gives up, the next call gets that item."""

    is_async = False

    def __init__(self, open_items: Callable[[CancelToken], Iterator[T]], end: T) -> None:
        self._closing = CancelToken()
        self._items, self._end = open_items(self._closing), end
        self._thread: JobQueue | threading.Thread | None = None
        self._next: Future[T] | None = None
        self._began_in: int | None = None
        self.close = weakref.finalize(self, setattr, self._closing, "cancelled", True)

    def adopt(self) -> None:
        """Read on the calling thread, which is a worker that does nothing else, unless reading has begun."""
        self._thread = self._thread or threading.current_thread()

    def wait(self) -> None:
        self._started().wait()

    async def await_item(self) -> None:
        await wait_for(self._started())

    def pop(self) -> T:
        item, self._next = self._started().result(), None
        return item

    def _started(self) -> Future[T]:
        refuse_after_fork(self._began_in)
        self._began_in = generation()
        if self._next is None:
            if self._thread is threading.current_thread():
                future: Future[T] = Future()
                try:
                    future.set_result(next(self._items, self._end))
                except Exception as error:
                    future.set_exception(error)
            else:
                self._thread = self._thread if isinstance(self._thread, JobQueue) else OneThread()
                future = self._thread.submit(_advance, self._items, self._end)
            self._next = future
        return self._next


def _advance(items: Iterator[T], end: T, cancel: CancelToken) -> T:
    return next(items, end)


class AsyncItems(Generic[T]):
    """Reads an async source. `survives_cancel` says whether it can go on after a read was cancelled."""

    is_async = True

    def __init__(self, receive: Callable[[], Awaitable[T]], end: T, *, survives_cancel: bool) -> None:
        self._receive, self._end, self._survives_cancel = receive, end, survives_cancel
        self._arrived: list[T] = []
        self._failure: BaseException | None = None

    @classmethod
    def over(cls, source: Any, end: T) -> AsyncItems[T]:
        items: AsyncIterator[T] = aiter(source)
        return cls(items.__anext__, end, survives_cancel=survives_cancel(source))

    def wait(self) -> None:
        raise TypeError("the source is async, so it cannot be used from plain code; use `async for`")

    async def await_item(self) -> None:
        if self._failure is not None:
            raise self._failure
        try:
            if not self._arrived:
                self._arrived.append(await self._receive())
        except StopAsyncIteration:
            self._arrived.append(self._end)
        except Exception as error:
            self._failure = error  # A generator that has raised would look finished.
            raise
        except BaseException:
            self._failure = None if self._survives_cancel else Interrupted()
            raise

    def pop(self) -> T:
        return self._arrived.pop()

    def close(self) -> None:
        pass


def survives_cancel(source: object) -> bool:
    """Whether the source is of a kind that loses nothing when a read from it is cancelled."""
    kinds: tuple[type, ...] = (asyncio.StreamReader, MemoryObjectReceiveStream, anyio.abc.SocketStream)
    if trio := sys.modules.get("trio"):
        kinds += (trio.MemoryReceiveChannel, trio.abc.ReceiveStream)
    return isinstance(source, kinds)
