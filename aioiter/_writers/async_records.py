"""Write a .rec and its .idx without blocking the event loop."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, Self

from aioiter._core.arguments import StrPath
from aioiter._core.cancel import CancelToken
from aioiter._threads.bridge import wait_for, wait_shielded
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.future import Future
from aioiter._writers.records import RecordWriter
from aioiter._writers.shards import Record
from aioiter._writers.writer import ABORTED, CLOSED, OPEN

_FLUSH_BYTES, _RECORD_OVERHEAD = 1 << 20, 256
_CLEAN_UP_SECONDS = 0.5  # An abort waits this long for a mount that may be hung.


class AsyncRecordWriter:
    """`RecordWriter` for asyncio and Trio, with the same `path`, `index` and `header`. Tasks may share one.

    A `write` that is cancelled has not taken its record. A failure of the disk may show only at a later call.
    """

    def __init__(self, path: StrPath, *, index: StrPath | bool | None = None, header: bool = True) -> None:
        self._writer = RecordWriter(path, index=index, header=header)
        self._queue = JobQueue(executor().waiting, 1)
        self._pending: list[Record] = []
        self._pending_bytes = 0
        self._latest: Future[None] | None = None
        self._state = OPEN
        self._last_turn: Future[None] = Future()
        self._last_turn.set_result(None)

    async def write(self, data: bytes, label: Any = None, key: int | None = None, *, id2: int = 0) -> int:
        """As `RecordWriter.write`, with the same `data`, `label`, `key` and `id2`."""
        async with self._turn():
            self._require_open()
            if not (latest := self._latest or self._submit(_create)).done():
                await wait_for(latest)
                self._require_open()
            record = self._writer._records.accept(data, label, key, id2)
            self._pending.append(record)
            self._pending_bytes += len(record.content) + _RECORD_OVERHEAD
            if self._pending_bytes >= _FLUSH_BYTES:
                self._submit(_append)
        return int(record.key)

    async def aclose(self) -> None:
        """As `RecordWriter.close`. If this is cancelled, the files are either complete or as they were."""
        try:
            async with self._turn():
                if self._state != CLOSED:
                    self._require_open()
                    self._submit(_append_and_close)
                    self._state = CLOSED
            assert self._latest is not None
            await wait_for(self._latest)
            self._latest.result()
        except BaseException:
            await self.abort()
            raise

    async def abort(self) -> None:
        """As `RecordWriter.abort`."""
        self._state = ABORTED if self._state == OPEN else self._state
        if self._latest is not None:
            aborting = self._queue.submit(_abort, self._writer)
            await wait_shielded(aborting, _CLEAN_UP_SECONDS)

    async def __aenter__(self) -> Self:
        try:
            await wait_for(creating := self._submit(_create))
            creating.result()
        except BaseException:
            await self.abort()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        await (self.aclose() if kind is None and self._state != ABORTED else self.abort())

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Calls take turns, so that records are stored in the order in which they were given."""
        own: Future[None] = Future()
        previous, self._last_turn = self._last_turn, own
        try:
            await wait_for(previous)
            yield
        finally:
            previous.add_done_callback(partial(own.set_result, None))

    def _require_open(self) -> None:
        if self._latest is not None and self._latest.failed() and self._state == OPEN:
            self._state = self._writer._state
            self._latest.result()
        if self._state != OPEN:
            raise ValueError(f"the writer of {self._writer._path} is {self._state}")
        self._writer._require_open()

    def _submit(self, job: Callable[[RecordWriter, list[Record], CancelToken], None]) -> Future[None]:
        records, self._pending, self._pending_bytes = self._pending, [], 0
        self._latest = self._queue.submit(job, self._writer, records)
        return self._latest


def _create(writer: RecordWriter, records: list[Record], cancel: CancelToken) -> None:
    writer._guarded(writer._records.create)


def _append(writer: RecordWriter, records: list[Record], cancel: CancelToken) -> None:
    for record in records:
        writer._write(lambda: record)  # noqa: B023


def _append_and_close(writer: RecordWriter, records: list[Record], cancel: CancelToken) -> None:
    _append(writer, records, cancel)
    writer.close()


def _abort(writer: RecordWriter, cancel: CancelToken) -> None:
    writer.abort()
