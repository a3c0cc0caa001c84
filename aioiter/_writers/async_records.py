"""Write a .rec and its .idx without blocking the event loop."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from typing import Any, Self, TypeVar

import aiofiles.os
import aiofiles.threadpool
import anyio

from aioiter._core.arguments import StrPath
from aioiter._threads.bridge import settled
from aioiter._threads.lane import Lane
from aioiter._threads.pool import Pool
from aioiter._writers.records import ABORTED, CLOSED, FAILED, RecordDrafts

T = TypeVar("T")

_FLUSH_BYTES = 1 << 20
_CLEAN_UP_SECONDS = 0.5  # as long as an abort waits for a mount that may be hung


class _InOrder(Executor):
    """One daemon thread. So clean-up comes after a write that was cancelled, and a hung one cannot block the exit."""

    def __init__(self) -> None:
        self.lane = Lane(Pool(1), 1)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self.lane.submit(run)
        return future


class AsyncRecordWriter:
    """`RecordWriter` for asyncio, on aiofiles. Tasks may share one. Cancelling a call that is writing aborts it."""

    def __init__(self, path: StrPath, *, index: StrPath | bool | None = None, header: bool = True) -> None:
        self._files = RecordDrafts(path, index, header)
        self._executor = _InOrder()
        self._turn = asyncio.Lock()
        self._pending = bytearray(), bytearray()  # frames and index lines

    async def write(self, data: bytes, label: Any = None, key: int | None = None, *, id2: int = 0) -> int:
        """As `RecordWriter.write`."""
        await asyncio.sleep(0)
        async with self._turn:
            if isinstance(data, bytes | bytearray | memoryview) and len(data) >= _FLUSH_BYTES:  # too slow for the loop
                async with self._aborting(unless=(TypeError, ValueError)):
                    key, *pieces = await self._call(self._files.encode, data, label, key, id2)
                    await self._flush(pieces)
                return key
            key, *pieces = self._files.encode(data, label, key, id2)
            for pending, piece in zip(self._pending, pieces, strict=True):
                pending += piece
            if len(self._pending[0]) >= _FLUSH_BYTES:
                async with self._aborting():
                    await self._flush()
            return key

    async def aclose(self) -> None:
        """As `RecordWriter.close`."""
        async with self._aborting(), self._turn:
            await asyncio.sleep(0)
            if self._files.state != CLOSED:
                self._files.require_open()
                await self._flush()
                await self._call(self._files.finish)
                await self._call(self._files.publish)

    async def abort(self) -> None:
        """As `RecordWriter.abort`."""
        await self._stop(ABORTED)

    async def _stop(self, state: str) -> None:
        self._files.stop(state)
        discarded = self._executor.lane.submit(self._files.discard)
        with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
            await settled(discarded)

    async def __aenter__(self) -> Self:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError("AsyncRecordWriter needs asyncio; on Trio, use RecordWriter in a thread") from None
        async with self._aborting():
            await self._call(self._files.create)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        await (self.aclose() if kind is None and self._files.state != ABORTED else self.abort())

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        result: T = await aiofiles.os.wrap(function)(*args, executor=self._executor)
        return result

    async def _flush(self, more: list[bytes] | None = None) -> None:
        if not self._files.drafts:
            await self._call(self._files.create)
        held, self._pending = self._pending, (bytearray(), bytearray())
        for draft, *pieces in zip(self._files.drafts, held, more or [b"", b""], strict=False):
            file = aiofiles.threadpool.wrap(draft.file, executor=self._executor)
            await file.writelines(pieces)

    @contextlib.asynccontextmanager
    async def _aborting(self, unless: tuple[type[Exception], ...] = ()) -> AsyncIterator[None]:
        try:
            yield
        except unless:
            raise
        except BaseException:
            await self._stop(FAILED)
            raise
