"""One pass over a stream, a reader or a user's iterable, in numbered blocks of samples."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from typing import Any

from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._items.samples import SampleOrError, kept, samples_or_errors
from aioiter._readers.iteration import async_samples, pieces_of
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.source import find_types
from aioiter._streams.stream import Stream
from aioiter._threads.future import Future
from aioiter._threads.iterators import AsyncItems, BlockingItems


def is_async(source: object) -> bool:
    if isinstance(source, Reader):
        return handle_of(source).is_async
    return source._is_async if isinstance(source, Stream) else not isinstance(source, Iterable)


def check_one_pass(source: object) -> None:
    if not isinstance(source, Iterable | AsyncIterable | asyncio.Queue) or isinstance(
        source, str | bytes | PathLike | Mapping
    ):
        raise TypeError(
            "source must be a reader (such as RecordReader, IdxReader or ArrayReader), a sequence, or an iterable of "
            f"samples, not {type(source).__name__}"
        )


def spent() -> RuntimeError:
    return RuntimeError(
        "the source is spent: a one-pass source has only one epoch. For more, make a new stream and batcher, or use "
        "a reader, such as RecordReader, IdxReader or ArrayReader"
    )


class Pass:
    """An empty block marks the end, and an error is final. Until `stop_keeping`, the blocks can be asked for again."""

    def __init__(self, source: Any, event_loop: EventLoop, *, must_have_samples: bool, is_timed: bool) -> None:
        """If it `is_timed`, a plain source gets a thread of its own, so that the driver can stop waiting for it."""
        self._must_have_samples = must_have_samples
        self.can_start_again = not isinstance(source, Iterator | AsyncIterator | asyncio.Queue)
        self.like: Columns | None = None  # Rows of the source's own, which show the names and layouts of its fields.
        self._closing = CancelToken(event_loop)
        self._async_items: AsyncItems[SampleOrError] | None = None
        if is_async(source) and not isinstance(source, Reader | Stream):
            self._async_items = AsyncItems(partial(_async_samples, source))
        self._blocks = _blocks_of(source, self._closing)
        self._blocks_apart = (
            BlockingItems(partial(_same, self._blocks)) if is_timed and self._async_items is None else None
        )
        self._is_asking = self._is_draining = False
        self._kept: list[list[SampleOrError]] | None = []
        self._failure: Exception | None = None

    def stop_keeping(self) -> None:
        self._kept = None

    def arrival(self, number: int, wanted: int) -> Future[None] | None:
        """In a timed pass, the future after which `block` answers at once. None if there is nothing to wait for."""
        is_kept = self._kept is not None and number < len(self._kept)
        items = self._async_items or self._blocks_apart
        if (
            is_kept
            or self._failure
            or items is None
            or (self._is_draining and not (self._is_asking or self._async_items))
        ):
            return None
        self._is_asking = True
        return items.request(self._closing.event_loop, wanted)

    def block(self, number: int, wanted: int) -> list[SampleOrError]:
        """Call this from one thread only. An async source is asked for no more than `wanted` samples."""
        blocks = self._kept
        if blocks is not None and number < len(blocks):
            return blocks[number]
        if self._failure is not None:
            raise self._failure
        try:
            block = self._next_block(wanted)
            if self._must_have_samples and not (block or self._is_draining):
                raise spent()
        except Exception as error:
            self._failure = error
            raise
        self._must_have_samples = False
        if blocks is not None:
            blocks.append(block)
        return block

    def _next_block(self, wanted: int) -> list[SampleOrError]:
        if self._async_items is not None:
            self._async_items.request(self._closing.event_loop, wanted).wait_unless(self._closing)
            return self._async_items.take()
        if self._is_draining and not self._is_asking:
            return []
        found = self._blocks_apart.take() if self._blocks_apart else itertools.islice(self._blocks, 1)
        block, rows = next(iter(found), ([], None))
        self._is_asking = False
        # A stream's later rows may know more of the types of its columns.
        if rows is not None and len(rows.errors) < len(rows) and (self.like is None or rows.roles.types is not None):
            self.like = rows.take(NO_POSITIONS)
        return block

    def drain(self) -> None:
        self._is_draining = True
        if self._async_items is not None:
            self._async_items.drain()

    def stop(self) -> None:
        """This never blocks."""
        self._closing.cancelled = True
        if self._async_items is not None:
            self._async_items.close()

    def finish(self, cancel: CancelToken) -> None:
        """End the pass on the thread that drove it, since the source's clean-up may need that thread."""
        if self._blocks_apart is None:
            self._blocks.close()


def _same(blocks: Iterator[Any], cancel: CancelToken) -> Iterator[Any]:
    return blocks


def _blocks_of(source: Any, closing: CancelToken) -> Generator[tuple[list[SampleOrError], Columns | None], None, None]:
    if isinstance(source, Reader):
        find_types(handle_of(source).open(closing), closing)
        for rows in pieces_of(handle_of(source), closing):
            yield samples_or_errors(rows), rows
    elif isinstance(source, Stream):
        yield from source._blocks(closing)
    else:
        for position, item in enumerate(source):
            yield [kept(item, position)], None


def _async_samples(source: Any) -> AsyncIterator[SampleOrError]:
    return async_samples(_from_queue(source) if isinstance(source, asyncio.Queue) else source)


async def _from_queue(queue: asyncio.Queue[Any]) -> AsyncIterator[Any]:
    """An item counts as done once it is taken, so `join()` and then `drain()` leave none unanswered."""
    shut_down = [asyncio.QueueShutDown] if hasattr(asyncio, "QueueShutDown") else []  # Python 3.13 added it.
    with contextlib.suppress(*shut_down):
        while True:
            item = await queue.get()
            queue.task_done()
            yield item
